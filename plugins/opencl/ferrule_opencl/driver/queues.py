"""Command queues."""

from __future__ import annotations

import time
from functools import cached_property

import numpy as np

from ferrule_opencl.driver import cl, hints
from ferrule_opencl.driver.binding import NULL, Handle, ffi
from ferrule_opencl.driver.context import Context, MemoryObject, Owned, pointer_to

NAP_SECONDS = 0.0005
MARKERS = "sleeping on markers"


def new_queue(context: Context, properties: int) -> Owned:
    handle = context.library.create("clCreateCommandQueue", context.handle, context.device, properties)
    return Owned(context, handle, "clReleaseCommandQueue")


class CommandQueue:
    """It runs its commands in order, for one thread at a time. The caller's own, if one is `given`, is retained."""

    def __init__(self, context: Context, given: Handle | None = None) -> None:
        self.context, self._library = context, context.library
        if given is not None:
            self._library.call("clRetainCommandQueue", given)
        elif hinted := hints.queue_properties(context.power, context.extensions):
            place = (context.handle, context.device)
            with context.refusals.noting(hints.QUEUE_HINTS):
                given = self._library.create("clCreateCommandQueueWithProperties", *place, [*hinted, 0])
        self._owned = new_queue(context, 0) if given is None else Owned(context, given, "clReleaseCommandQueue")
        self.handle = self._owned.handle

    @cached_property
    def timed(self) -> Owned:
        """A second queue, whose events have times. Recording them slows every launch, so runs do not use it."""
        return new_queue(self.context, cl.QUEUE_PROFILING_ENABLE)

    def write(self, buffer: MemoryObject, source: np.ndarray) -> None:
        """Copy from the host, and wait."""
        self._copy("clEnqueueWriteBuffer", buffer, source)

    def read(self, buffer: MemoryObject, target: np.ndarray) -> None:
        """Copy to the host, and wait."""
        self._copy("clEnqueueReadBuffer", buffer, target)

    def _copy(self, function: str, buffer: MemoryObject, array: np.ndarray) -> None:
        place = (buffer.handle, True, 0, array.nbytes, pointer_to(array))
        self._library.call(function, self.handle, *place, 0, NULL, NULL)

    def finish(self) -> None:
        try:
            if self.context.power == "low" and MARKERS not in self.context.refusals:
                with self.context.refusals.noting(MARKERS):
                    self._sleep_until_idle()
        finally:
            self._library.call("clFinish", self.handle)

    def _sleep_until_idle(self) -> None:
        """Many drivers spin in clFinish."""
        event = ffi.new("ptr *")
        self._library.call("clEnqueueMarkerWithWaitList", self.handle, 0, NULL, event)
        marker = Owned(self.context, event[0], "clReleaseEvent")
        self._library.call("clFlush", self.handle)
        while not self.context.is_done(marker):
            time.sleep(NAP_SECONDS)
