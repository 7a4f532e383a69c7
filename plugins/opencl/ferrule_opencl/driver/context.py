"""A context, and the OpenCL objects that belong to it. Any thread may make and release them."""

from __future__ import annotations

import itertools
import weakref
from collections import Counter
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ferrule_opencl.driver import cl, hints
from ferrule_opencl.driver.binding import NULL, Handle, Library, as_integer, ffi, fork_guard
from ferrule_opencl.driver.refusals import RefusedFeatures


class Purpose(Enum):
    """What an object's bytes are counted as."""

    WEIGHTS = auto()
    SCRATCH = auto()
    IMAGE = auto()
    PROGRAM = auto()


class _Entry(NamedTuple):
    handle: Handle
    release: str
    purpose: Purpose | None
    nbytes: int


class _Ledger:
    """The objects that have not been released. Each change is one operation on a dict, and so needs no lock."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._numbers = itertools.count()
        self.entries: dict[int, _Entry] = {}

    def add(self, entry: _Entry) -> int:
        number = next(self._numbers)
        self.entries[number] = entry
        return number

    def release(self, number: int) -> None:
        entry = self.entries.pop(number, None)
        if entry is not None and not fork_guard.inherited:
            self._library.function(entry.release)(entry.handle)


class Owned:
    """An OpenCL object that is released when nothing refers to it, or when its context closes."""

    def __init__(
        self, context: Context, handle: Handle, release: str, purpose: Purpose | None = None, nbytes: int = 0
    ) -> None:
        self.handle, self.nbytes = handle, nbytes
        self._ledger = context.ledger
        #: No other object of the context ever has it.
        self.number = context.ledger.add(_Entry(handle, release, purpose, nbytes))
        self.release = weakref.finalize(self, context.ledger.release, self.number)
        # At exit the driver may have shut down first.
        self.release.atexit = False

    def count_as(self, nbytes: int) -> None:
        """For an object whose size is known only after it is made."""
        self.nbytes = nbytes
        entries = self._ledger.entries
        entries[self.number] = entries[self.number]._replace(nbytes=nbytes)

    @property
    def is_alive(self) -> bool:
        return self.number in self._ledger.entries


class MemoryObject(Owned):
    """A buffer or an image."""

    def __init__(self, context: Context, handle: Handle, purpose: Purpose, nbytes: int) -> None:
        super().__init__(context, handle, "clReleaseMemObject", purpose, nbytes)
        #: What `clSetKernelArg` takes for it.
        self.argument = ffi.new("ptr[1]", [handle])


class Context:
    """The caller's own `context`, if one is given, is retained. `power` is the setting."""

    def __init__(self, library: Library, device: Handle, power: str, context: Handle | None = None) -> None:
        self.library, self.device, self.power = library, device, power
        self.platform = library.number("ptr", "clGetDeviceInfo", device, cl.DEVICE_PLATFORM)
        self.device_name = library.text("clGetDeviceInfo", device, cl.DEVICE_NAME)
        self.extensions = library.text("clGetDeviceInfo", device, cl.DEVICE_EXTENSIONS).split()
        self.ledger = _Ledger(library)
        self.refusals = RefusedFeatures()
        #: After this many launches a queue is flushed, or never if it is 0.
        self.flush_period = 0
        if context is None:
            self.handle = self._create()
        else:
            library.call("clRetainContext", context)
            self.handle = context
        self._owned = Owned(self, self.handle, "clReleaseContext")

    def _create(self) -> Handle:
        def create(*hinted: int) -> Handle:
            properties = [cl.CONTEXT_PLATFORM, as_integer(self.platform), *hinted, 0]
            return self.library.create("clCreateContext", properties, 1, [self.device], NULL, NULL)

        if hinted := hints.context_properties(self.power, self.extensions):
            with self.refusals.noting(hints.CONTEXT_HINTS):
                return create(*hinted)
        return create()

    def buffer(self, nbytes: int, purpose: Purpose, flags: int = cl.MEM_READ_WRITE, data: Any = NULL) -> MemoryObject:
        return MemoryObject(
            self, self.library.create("clCreateBuffer", self.handle, flags, nbytes, data), purpose, nbytes
        )

    def retained(self, buffer: Handle) -> MemoryObject:
        """Another's buffer, whose bytes are not counted as ours."""
        self.library.call("clRetainMemObject", buffer)
        return MemoryObject(self, buffer, Purpose.SCRATCH, 0)

    def filled_buffer(self, data: np.ndarray, purpose: Purpose, flags: int = cl.MEM_READ_WRITE) -> MemoryObject:
        data = np.ascontiguousarray(data)
        return self.buffer(data.nbytes, purpose, flags | cl.MEM_COPY_HOST_PTR, pointer_to(data))

    def image(self, width: int, rows: int, half: bool) -> MemoryObject:
        """Floats or halves in a 2-D image of RGBA texels."""
        form = ffi.new("u32[]", [cl.RGBA, cl.HALF_FLOAT if half else cl.FLOAT])
        # A cl_image_desc: its type, the width, the height, and zeros.
        description = ffi.new("size_t[12]", [cl.MEM_OBJECT_IMAGE2D, width, rows])
        handle = self.library.create("clCreateImage", self.handle, cl.MEM_READ_WRITE, form, description, NULL)
        return MemoryObject(self, handle, Purpose.IMAGE, width * rows * (8 if half else 16))

    def is_done(self, event: Owned) -> bool:
        """Complete, or failed."""
        return self.library.number("int", "clGetEventInfo", event.handle, cl.EVENT_COMMAND_EXECUTION_STATUS) <= 0

    def bytes_held(self) -> Counter[Purpose | None]:
        held: Counter[Purpose | None] = Counter()
        for entry in self.ledger.entries.copy().values():
            held[entry.purpose] += entry.nbytes
        return held

    def close(self) -> None:
        """Wait for every queue, and release the objects, the newest first."""
        entries = self.ledger.entries.copy()
        for entry in entries.values():
            if entry.release == "clReleaseCommandQueue" and not fork_guard.inherited:
                self.library.function("clFinish")(entry.handle)
        for number in reversed(entries):
            self.ledger.release(number)


def pointer_to(array: np.ndarray) -> Handle:
    """The start of a contiguous array, which the caller must keep alive."""
    return ffi.cast("ptr", array.__array_interface__["data"][0])
