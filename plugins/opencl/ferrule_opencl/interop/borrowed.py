"""Opens the device of the caller's pyopencl context, through the driver that made it."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import pyopencl

from ferrule.plugin import ConfigError, DeviceInfo
from ferrule_opencl.driver.binding import Handle, Library, ffi
from ferrule_opencl.driver.discovery import places


class DispatchedLibrary(Library):
    """pyopencl's wheel has a loader of its own, which no path names. Every object points to its driver's functions."""

    def __init__(self, handle: Handle) -> None:
        self.path, self.mode = "the driver of your pyopencl context", "icd"
        self._functions = {}
        self._table = ffi.cast("ptr **", handle)[0]

    def _from_table(self, slot: int) -> Handle:
        return self._table[slot]


def handle_of(wrapper: Any) -> Handle:
    return ffi.cast("ptr", wrapper.int_ptr)


@dataclass(frozen=True)
class Borrowed:
    """Holding the pyopencl objects keeps them retained."""

    context: Any
    device: Any
    queue: Any | None

    @classmethod
    def of(cls, context: Any, queue: Any) -> Borrowed:
        for name, given, wanted in (("context", context, pyopencl.Context), ("queue", queue, pyopencl.CommandQueue)):
            if given is not None and not isinstance(given, wanted):
                raise ConfigError(f"opencl.{name} must be a pyopencl.{wanted.__name__}, not {type(given).__name__}")
        if queue is None:
            gpus = [device for device in context.devices if device.type & pyopencl.device_type.GPU]
            return cls(context, (gpus or context.devices)[0], None)
        try:
            its_context = queue.context
        except pyopencl.Error as error:
            raise ConfigError(f"The context of opencl.queue is gone. Keep a reference to it: {error}") from None
        if context is not None and its_context != context:
            raise ConfigError("opencl.queue belongs to another context than opencl.context. Give the queue alone")
        return cls(its_context, queue.device, queue)

    @property
    def library(self) -> Library:
        if sys.platform == "darwin":  # Apple's objects have no table, and there is only one driver
            return Library(places.default_entries([])[0])
        return DispatchedLibrary(handle_of(self.context))

    @property
    def info(self) -> DeviceInfo:
        kinds = {"gpu": pyopencl.device_type.GPU, "cpu": pyopencl.device_type.CPU}
        kind = next((name for name, bit in kinds.items() if self.device.type & bit), "accelerator")
        return DeviceInfo(self.device.name.strip(), kind, kind == "cpu", self.device.version)

    @property
    def ordered_queue(self) -> Handle | None:
        """The caller's queue, if kernels may go straight into it. They rely on running in order."""
        out_of_order = pyopencl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        return None if self.queue is None or self.queue.properties & out_of_order else handle_of(self.queue)
