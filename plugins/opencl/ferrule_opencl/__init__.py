"""Ferrule's OpenCL backend. See docs/opencl.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ferrule.plugin import Backend, Device, hookimpl

if TYPE_CHECKING:
    from ferrule.plugin import Settings


class OpenCLBackend(Backend):
    name = "opencl"

    def open(self, settings: Settings) -> Device:
        # Imported here so that listing backends loads neither cffi nor the generators.
        from ferrule_opencl.device import OpenCLDevice

        return OpenCLDevice(settings)


@hookimpl
def ferrule_backends() -> list[Backend]:
    return [OpenCLBackend()]
