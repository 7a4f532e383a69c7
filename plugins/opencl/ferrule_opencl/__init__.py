"""Ferrule's OpenCL backend. See docs/opencl.md."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ferrule.plugin import Backend, Device, hookimpl

if TYPE_CHECKING:
    from ferrule.plugin import Settings


def __getattr__(name: str) -> Any:
    """The two public names, imported when they are first used. See docs/gpu-interop.md."""
    homes = {"Texture": "texture", "gl_context": "gl_sharing"}
    if name not in homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"ferrule_opencl.interop.{homes[name]}"), name)


class OpenCLBackend(Backend):
    name = "opencl"

    def open(self, settings: Settings) -> Device:
        # Imported here so that listing backends loads neither cffi nor the generators.
        from ferrule_opencl.device import OpenCLDevice

        return OpenCLDevice(settings)


@hookimpl
def ferrule_backends() -> list[Backend]:
    return [OpenCLBackend()]
