"""A context with its queue, and the OpenCL objects that belong to it."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ferrule.plugin import Settings
from ferrule_opencl import cl, fork
from ferrule_opencl.binding import NULL, Handle, Library, ffi


class Owned:
    """An OpenCL object that is released when nothing refers to it, or when its context closes."""

    def __init__(self, context: Context, handle: Handle, release: str) -> None:
        self.handle = handle
        self.release = weakref.finalize(self, _release, context.library, release, handle)
        # At exit the driver may have shut down first.
        self.release.atexit = False
        context.owned.add(self)


def _release(library: Library, function: str, handle: Handle) -> None:
    if not fork.inherited():
        library.function(function)(handle)


class Buffer(Owned):
    def __init__(self, context: Context, nbytes: int, flags: int = cl.MEM_READ_WRITE, data: Any = NULL) -> None:
        handle = context.library.create("clCreateBuffer", context.handle, flags, nbytes, data)
        super().__init__(context, handle, "clReleaseMemObject")
        self.nbytes = nbytes


class Context:
    """Everything runs in order on `queue`."""

    def __init__(self, library: Library, platform: Handle, device: Handle, settings: Settings) -> None:
        self.library, self.device = library, device
        self.owned: weakref.WeakSet[Owned] = weakref.WeakSet()
        properties = ffi.new("intptr_t[]", [cl.CONTEXT_PLATFORM, int(ffi.cast("intptr_t", platform)), 0])
        self.handle = library.create("clCreateContext", properties, 1, [device], NULL, NULL)
        self._release = weakref.finalize(self, _release, library, "clReleaseContext", self.handle)
        self._release.atexit = False
        self._queue = self._new_queue(0)
        self.queue = self._queue.handle
        self._timed_queue: Owned | None = None

    def _new_queue(self, properties: int) -> Owned:
        handle = self.library.create("clCreateCommandQueue", self.handle, self.device, properties)
        return Owned(self, handle, "clReleaseCommandQueue")

    @property
    def timed_queue(self) -> Handle:
        """A second queue, whose events have times. Recording them slows every launch, so runs do not use it."""
        if self._timed_queue is None:
            self._timed_queue = self._new_queue(cl.QUEUE_PROFILING_ENABLE)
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
        self.library.call("clFinish", self.queue)

    @property
    def memory_bytes(self) -> int:
        return sum(owned.nbytes for owned in list(self.owned) if isinstance(owned, Buffer) and owned.release.alive)

    def close(self) -> None:
        if self._release.alive and not fork.inherited():
            self.library.function("clFinish")(self.queue)
        for owned in list(self.owned):
            owned.release()
        self._release()


def address_of(array: np.ndarray) -> Handle:
    """The start of a contiguous array, which the caller must keep alive."""
    return ffi.cast("ptr", array.__array_interface__["data"][0])
