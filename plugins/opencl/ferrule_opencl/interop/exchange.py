"""Lets a run read and fill the caller's device objects, in order with the caller's own work."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl
import pyopencl.array

from ferrule.plugin import DeviceError, TensorInfo, Value
from ferrule_opencl.driver.binding import Handle, as_integer
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.interop import checks
from ferrule_opencl.interop.borrowed import Borrowed, handle_of
from ferrule_opencl.interop.copies import Copies
from ferrule_opencl.interop.gl_sharing import GLSharing
from ferrule_opencl.interop.known_arrays import KnownArrays, buffer_in_place
from ferrule_opencl.interop.texture import Texture


class Exchange:
    """The objects are pyopencl's, or textures that the driver shares."""

    def __init__(self, borrowed: Borrowed, queue: CommandQueue) -> None:
        self._borrowed = borrowed
        self._queue = pyopencl.CommandQueue.from_int_ptr(as_integer(queue.handle))
        self._copies = Copies(queue, self._queue)
        self._sharing = GLSharing(queue, borrowed)
        self._callers_other_queue = [borrowed.queue] if borrowed.queue and borrowed.queue != self._queue else []
        self.known = KnownArrays()
        self._last_done: Any = None
        #: The driver does not keep SVM memory alive, so it is held until the run that uses it is done.
        self._in_flight: deque[tuple[Any, Sequence[Any]]] = deque()

    def describe(self, given: Any, declared: TensorInfo) -> checks.Description | None:
        description = checks.describe(given, declared, self._borrowed.context)
        self.known.add(given)
        return description

    @contextmanager
    def ordered(self, objects: Sequence[Any]) -> Iterator[None]:
        """What is enqueued inside follows the caller's work on these objects, and precedes the caller's later work."""
        ours, callers = self._queue, self._borrowed.queue
        arrays, others, earlier = [], set(self._callers_other_queue), []
        for given in objects:
            if isinstance(given, pyopencl.array.Array):
                arrays.append(given)
                if given.queue and given.queue is not callers and given.queue != ours:
                    others.add(given.queue)
                # Our queue is in order, so our own last run needs no barrier.
                if len(given.events) != 1 or given.events[0] is not self._last_done:
                    earlier += given.events
        try:
            earlier += map(pyopencl.enqueue_marker, others)
            for queue in others:
                queue.flush()
            if earlier:
                pyopencl.enqueue_barrier(ours, earlier)
            yield
            done = self._last_done = pyopencl.enqueue_marker(ours)
            ours.flush()
            for queue in others:
                pyopencl.enqueue_barrier(queue, [done])
            for array in arrays:
                # add_event waits once an array has a dozen. This one follows all the others, so it stands for them.
                array.events[:] = [done]
            if callers is None and len(arrays) < len(objects):
                done.wait()  # nothing else orders a raw buffer with the caller's work
            self._hold(done, objects)
        except pyopencl.Error as error:
            raise DeviceError(f"Copying to or from your device memory failed: {error}") from error

    def _hold(self, done: Any, objects: Sequence[Any]) -> None:
        while self._in_flight and self._in_flight[0][0].command_execution_status <= 0:
            self._in_flight.popleft()
        self._in_flight.append((done, objects))

    def marker(self) -> Any:
        return pyopencl.enqueue_marker(self._queue)

    def in_place(self, given: Any, inward: bool) -> Handle | None:
        """Its buffer, if kernels can take that as it is."""
        if known := self.known.get(given):
            return known.as_input if inward else known.as_output
        return buffer_in_place(given, inward)

    def copy(self, given: Any, buffer: Handle, value: Value, inward: bool) -> None:
        """From `given` into `buffer` if `inward`, else the other way."""
        if not isinstance(given, Texture):
            return self._copies.enqueue(given, buffer, value, inward)
        with self._sharing.acquired(given, inward) as image:
            self._copies.enqueue(image, buffer, value, inward)

    def can_share(self, texture: Texture) -> bool:
        return self._sharing.offer(texture)

    def copy_with_host(self, given: Any, array: np.ndarray, inward: bool) -> None:
        """For a node that runs on another backend: `inward` fills the array."""
        if not array.size:
            return
        with self.ordered([given]):
            buffer = pyopencl.Buffer(self._borrowed.context, pyopencl.mem_flags.READ_WRITE, array.nbytes)
            if not inward:
                pyopencl.enqueue_copy(self._queue, buffer, np.ascontiguousarray(array))
            self.copy(given, handle_of(buffer), Value(array.dtype, array.shape), inward)
            if inward:
                pyopencl.enqueue_copy(self._queue, array, buffer)
