"""Ferrule's backend for Android's Neural Networks API. See docs/nnapi.md."""

from __future__ import annotations

from ferrule.plugin import Backend, Device, Settings, hookimpl


class NnapiBackend(Backend):
    name = "nnapi"

    def open(self, settings: Settings) -> Device:
        from ferrule_nnapi.device import NnapiDevice

        return NnapiDevice(settings)


@hookimpl
def ferrule_backends() -> list[Backend]:
    return [NnapiBackend()]
