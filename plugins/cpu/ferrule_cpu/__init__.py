"""The `cpu` backend: Python plans a list of steps, and one C call replays it. See docs/cpu.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ferrule.plugin import Backend, Device

if TYPE_CHECKING:
    from ferrule.plugin import Settings


class CpuBackend(Backend):
    name = "cpu"
    declared_settings = ()

    def open(self, settings: Settings) -> Device:
        from ferrule_cpu.device import CpuDevice

        return CpuDevice(settings.threads, settings.memory, settings.power, settings.precision)


def ferrule_backends() -> list[Backend]:
    return [CpuBackend()]
