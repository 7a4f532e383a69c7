"""A context with its queue, and the OpenCL objects that belong to it."""

from __future__ import annotations

import time
import weakref
from typing import Any

import numpy as np

from ferrule.plugin import Settings
from ferrule_opencl.driver import cl, hints
from ferrule_opencl.driver.binding import NULL, Handle, Library, as_integer, ffi, fork_guard

NAP_SECONDS = 0.0005


class Owned:
    """An OpenCL object that is released when nothing refers to it, or when its context closes."""

    def __init__(self, context: Context, handle: Handle, release: str) -> None:
        self.handle = handle
        self.release = weakref.finalize(self, _release, context.library, release, handle)
        # At exit the driver may have shut down first.
        self.release.atexit = False
        context.owned.add(self)


def _release(library: Library, function: str, handle: Handle) -> None:
    if not fork_guard.inherited:
        library.function(function)(handle)


class Buffer(Owned):
    def __init__(self, context: Context, nbytes: int, flags: int = cl.MEM_READ_WRITE, data: Any = NULL) -> None:
        handle = context.library.create("clCreateBuffer", context.handle, flags, nbytes, data)
        super().__init__(context, handle, "clReleaseMemObject")
        self.nbytes = nbytes


class Image(Buffer):
    """Floats or halves in a 2-D image of RGBA texels."""

    def __init__(self, context: Context, width: int, rows: int, half: bool) -> None:
        form = ffi.new("u32[]", [cl.RGBA, cl.HALF_FLOAT if half else cl.FLOAT])
        # A cl_image_desc: its type, the width, the height, and zeros.
        description = ffi.new("size_t[12]", [cl.MEM_OBJECT_IMAGE2D, width, rows])
        handle = context.library.create("clCreateImage", context.handle, cl.MEM_READ_WRITE, form, description, NULL)
        Owned.__init__(self, context, handle, "clReleaseMemObject")
        self.nbytes = width * rows * (8 if half else 16)


class Context:
    """Everything runs in order on `queue`. The caller's own `context` and `queue`, if given, are retained."""

    def __init__(
        self,
        library: Library,
        device: Handle,
        settings: Settings,
        context: Handle | None = None,
        queue: Handle | None = None,
    ) -> None:
        self.library, self.device = library, device
        self.platform = library.number("ptr", "clGetDeviceInfo", device, cl.DEVICE_PLATFORM)
        self.extensions = library.text("clGetDeviceInfo", device, cl.DEVICE_EXTENSIONS).split()
        self.owned: weakref.WeakSet[Owned] = weakref.WeakSet()
        self.may_replay: bool = settings.section("opencl")["replay"]
        self.replays = 0
        self._sleeps = settings.power == "low"
        if context is None:
            platform = [cl.CONTEXT_PLATFORM, as_integer(self.platform)]
            properties = [*platform, *hints.context_properties(settings.power, self.extensions), 0]
            self.handle = library.create("clCreateContext", properties, 1, [device], NULL, NULL)
        else:
            library.call("clRetainContext", context)
            self.handle = context
        self._release = weakref.finalize(self, _release, library, "clReleaseContext", self.handle)
        self._release.atexit = False
        self._queue = self._main_queue(queue, hints.queue_properties(settings.power, self.extensions))
        self.queue = self._queue.handle
        self._timed_queue: Owned | None = None

    def _main_queue(self, given: Handle | None, hinted: list[int]) -> Owned:
        if given is not None:
            self.library.call("clRetainCommandQueue", given)
        elif hinted:
            given = self.library.create("clCreateCommandQueueWithProperties", self.handle, self.device, [*hinted, 0])
        else:
            return self.new_queue(0)
        return Owned(self, given, "clReleaseCommandQueue")

    def new_queue(self, properties: int) -> Owned:
        handle = self.library.create("clCreateCommandQueue", self.handle, self.device, properties)
        return Owned(self, handle, "clReleaseCommandQueue")

    @property
    def timed_queue(self) -> Handle:
        """A second queue, whose events have times. Recording them slows every launch, so runs do not use it."""
        if self._timed_queue is None:
            self._timed_queue = self.new_queue(cl.QUEUE_PROFILING_ENABLE)
        return self._timed_queue.handle

    def filled_buffer(self, data: np.ndarray, flags: int = cl.MEM_READ_WRITE) -> Buffer:
        data = np.ascontiguousarray(data)
        return Buffer(self, data.nbytes, flags | cl.MEM_COPY_HOST_PTR, address_of(data))

    def write(self, buffer: Buffer, source: np.ndarray) -> None:
        """Copy from the host, and wait."""
        self._copy("clEnqueueWriteBuffer", buffer, source)

    def read(self, buffer: Buffer, target: np.ndarray) -> None:
        """Copy to the host, and wait."""
        self._copy("clEnqueueReadBuffer", buffer, target)

    def _copy(self, function: str, buffer: Buffer, array: np.ndarray) -> None:
        self.library.call(function, self.queue, buffer.handle, True, 0, array.nbytes, address_of(array), 0, NULL, NULL)

    def finish(self) -> None:
        try:
            if self._sleeps:
                self._sleep_until_idle()
        finally:
            self.library.call("clFinish", self.queue)

    def _sleep_until_idle(self) -> None:
        """Many drivers spin in clFinish."""
        event = ffi.new("ptr *")
        self.library.call("clEnqueueMarkerWithWaitList", self.queue, 0, NULL, event)
        marker = Owned(self, event[0], "clReleaseEvent")
        self.library.call("clFlush", self.queue)
        while not self.is_done(marker):
            time.sleep(NAP_SECONDS)

    def is_done(self, event: Owned) -> bool:
        """Complete, or failed."""
        return self.library.number("int", "clGetEventInfo", event.handle, cl.EVENT_COMMAND_EXECUTION_STATUS) <= 0

    @property
    def memory_bytes(self) -> int:
        return sum(owned.nbytes for owned in list(self.owned) if isinstance(owned, Buffer) and owned.release.alive)

    def close(self) -> None:
        if self._release.alive and not fork_guard.inherited:
            self.library.function("clFinish")(self.queue)
        for owned in list(self.owned):
            owned.release()
        self._release()


def address_of(array: np.ndarray) -> Handle:
    """The start of a contiguous array, which the caller must keep alive."""
    return ffi.cast("ptr", array.__array_interface__["data"][0])
