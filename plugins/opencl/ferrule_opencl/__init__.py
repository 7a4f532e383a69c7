"""Ferrule's OpenCL backend. See docs/opencl.md."""

from __future__ import annotations

import importlib
from typing import Any, Literal

from ferrule.plugin import Backend, Device, Libraries, Setting, Settings, hookimpl


def __getattr__(name: str) -> Any:
    """The two public names, imported when they are first used. See docs/gpu-interop.md."""
    homes = {"Texture": "texture", "gl_context": "gl_sharing"}
    if name not in homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"ferrule_opencl.interop.{homes[name]}"), name)


class OpenCLBackend(Backend):
    name = "opencl"
    declared_settings = (
        Setting("library_path", Libraries, (), "Loaders or drivers. When it is set, only these are tried"),
        Setting("device", int | str, None, "An index, gpu, cpu, accelerator, or part of a device's or platform's name"),
        Setting("tuning", Literal["off", "fast", "full"], "off", "Measure kernels to choose them: off, fast or full"),
        Setting("storage", Literal["auto", "buffer", "image"], "auto", "Where tensors are held: auto, buffer or image"),
        Setting("replay", bool, True, "Whether launches are recorded and replayed where the driver can"),
        Setting("context", object, None, "A pyopencl context to run in"),
        Setting("queue", object, None, "A pyopencl queue to run on"),
    )
    cache_files = (("OpenCL programs", "opencl/*.program"), ("OpenCL tunings", "opencl/*.tuning"))
    driver_variables = ("OCL_ICD_*", "OPENCL_VENDOR_PATH", "RUSTICL_ENABLE", "CUDA_VISIBLE_*")

    def open(self, settings: Settings) -> Device:
        # Imported here so that listing backends loads neither cffi nor the generators.
        from ferrule_opencl.device import OpenCLDevice

        return OpenCLDevice(settings)


@hookimpl
def ferrule_backends() -> list[Backend]:
    return [OpenCLBackend()]
