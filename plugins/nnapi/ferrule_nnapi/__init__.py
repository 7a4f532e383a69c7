"""Ferrule's backend for Android's Neural Networks API. See docs/nnapi.md."""

from __future__ import annotations

from ferrule.plugin import Backend, Device, Libraries, Setting, Settings, hookimpl


class NnapiBackend(Backend):
    name = "nnapi"
    declared_settings = (
        Setting("library_path", Libraries, (), "NNAPI's runtime. When it is set, only these are tried"),
        Setting("device", int | str, None, "An index, a part of a name, or a kind: accelerator, gpu, other or cpu"),
    )
    cache_files = (("NNAPI compilations", "nnapi/" + "[A-P]" * 64 + "[12]*"),)

    def open(self, settings: Settings) -> Device:
        from ferrule_nnapi.device import NnapiDevice

        return NnapiDevice(settings)


@hookimpl
def ferrule_backends() -> list[Backend]:
    return [NnapiBackend()]
