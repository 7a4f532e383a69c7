"""Kernels with their arguments set, ready to be enqueued."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule.plugin import DeviceError, check_stop
from ferrule_opencl.compiler.schedule import BufferPlace, KernelCall, SizePlace
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, CallFailed, Handle, ffi
from ferrule_opencl.driver.context import MemoryObject, Owned
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.driver.replay import BoundKernel, Recording, record, ways_to_record
from ferrule_opencl.runtime.builder import Built

#: A kernel, and the position of one of its arguments.
_Use = tuple[Handle, int]
_POINTER_BYTES, _INT_BYTES = ffi.sizeof("ptr"), ffi.sizeof("int")
EVENT_TIMES = "times of events"


class Launches:
    """A kernel object holds its arguments, so each lane has its own. They serve one size after another."""

    def __init__(self, queue: CommandQueue, calls: Sequence[KernelCall], built: Mapping[str, Built]) -> None:
        self.calls, self._queue, self._library = calls, queue, queue.context.library
        self._enqueue = self._library.function("clEnqueueNDRangeKernel")
        self._set_argument = self._library.function("clSetKernelArg")
        self._kernels = [built[call.code.name].instantiate() for call in calls]
        self._buffer_uses: dict[BufferPlace, list[_Use]] = defaultdict(list)
        self._size_uses: dict[SizePlace, list[_Use]] = defaultdict(list)
        #: The global size of each distinct launch, by the place of its number of groups and the size of a group.
        self._global_sizes: dict[tuple[SizePlace, int], Any] = defaultdict(lambda: ffi.new("size_t *"))
        self._bound = [self._prepare(call, kernel.handle) for call, kernel in zip(calls, self._kernels)]
        period = queue.context.flush_period or max(len(calls), 1)
        #: The queue is flushed between one of these and the next.
        self._batches = [self._bound[first : first + period] for first in range(0, len(calls), period)]
        self._sizes: dict[SizePlace, int] = {}
        self._recording: Recording | None = None
        self._way = ""

    def _prepare(self, call: KernelCall, kernel: Handle) -> BoundKernel:
        for position, contents in call.scalars:
            self._library.call("clSetKernelArg", kernel, position, len(contents), ffi.from_buffer(contents))
        for position, place in call.buffers:
            self._buffer_uses[place].append((kernel, position))
        for position, place in call.sizes:
            self._size_uses[place].append((kernel, position))
        return kernel, self._global_sizes[call.groups, call.group_size], ffi.new("size_t *", call.group_size)

    def set_buffers(self, buffers: Sequence[MemoryObject], first: BufferPlace = 0) -> None:
        """Those of the places from `first` on. The caller keeps them alive: a kernel does not."""
        self.forget_recording()
        for place, buffer in enumerate(buffers, first):
            self._set(self._buffer_uses.get(place, ()), _POINTER_BYTES, buffer.argument)

    def set_argument(self, place: BufferPlace, buffer: Handle) -> None:
        """As `set_buffers`, for one that is known by its handle."""
        self.forget_recording()
        self._set(self._buffer_uses.get(place, ()), _POINTER_BYTES, ffi.new("ptr *", buffer))

    def set_sizes(self, numbers: Sequence[int]) -> None:
        """Only those that differ from the last cost a call to the driver."""
        self.forget_recording()
        cell = ffi.new("int *")
        for place, uses in self._size_uses.items():
            # Popped, so that an error half-way leaves no claim that it is set.
            if self._sizes.pop(place, None) != numbers[place]:
                cell[0] = numbers[place]
                self._set(uses, _INT_BYTES, cell)
            self._sizes[place] = numbers[place]
        for (groups, group_size), global_size in self._global_sizes.items():
            global_size[0] = numbers[groups] * group_size

    def _set(self, uses: Sequence[_Use], nbytes: int, contents: Any) -> None:
        set_argument = self._set_argument
        for kernel, position in uses:
            if code := set_argument(kernel, position, nbytes, contents):
                raise CallFailed("clSetKernelArg", code)

    def forget_recording(self) -> None:
        """A recording has the arguments of its time."""
        self._recording = None

    def enqueue(self) -> None:
        """This loop is most of a small model's run, so it does nothing that it need not."""
        enqueue, queue = self._enqueue, self._queue.handle
        for number, batch in enumerate(self._batches):
            if number:
                self._library.call("clFlush", queue)
            for kernel, global_size, local_size in batch:
                if code := enqueue(queue, kernel, 1, NULL, global_size, local_size, 0, NULL, NULL):
                    raise self._failure(kernel, code)

    def replay(self) -> bool:
        """As `enqueue`, in one call. Gives False, having done nothing, if the driver is busy or will not."""
        if self._recording is None:
            ways = ways_to_record(self._queue.context)
            if not ways:
                return False
            self._way = ways[0]
        with self._queue.context.refusals.noting(self._way):
            self._recording = self._recording or record(self._way, self._queue, self._bound)
            return self._recording is not None and self._recording.replay()
        self.forget_recording()
        return False

    def run_one_by_one(self) -> None:
        """Wait for each kernel before the next is enqueued. Nothing can stop what is in a queue, not even Ctrl-C."""
        for bound in self._bound:
            self._launch(bound, self._queue.handle)
            self._queue.finish()
            check_stop()

    def _launch(self, bound: BoundKernel, queue: Handle, event: Any = NULL) -> None:
        kernel, global_size, local_size = bound
        if code := self._enqueue(queue, kernel, 1, NULL, global_size, local_size, 0, NULL, event):
            raise self._failure(kernel, code)

    def timed(self, repeats: int = 1) -> list[list[float]]:
        """Run after whatever is in the queue, and wait. For each repeat, the seconds that each launch took."""
        self._queue.finish()
        # No launch can be made again, so the first goes alone, to show whether events have times.
        first, *others = self._bound * repeats
        seconds = [self._time_alone(first)]
        if EVENT_TIMES in self._queue.context.refusals:
            seconds += map(self._time_alone, others)
        else:
            seconds += map(self._duration, self._run_with_events(others, self._queue.timed.handle))
        count = len(self._bound)
        return [seconds[start : start + count] for start in range(0, len(seconds), count)]

    def _time_alone(self, bound: BoundKernel) -> float:
        """By its event, or else by the host's clock."""
        queue, refusals = self._queue.handle, self._queue.context.refusals
        if EVENT_TIMES not in refusals:
            with refusals.noting(EVENT_TIMES):
                queue = self._queue.timed.handle
        started = time.perf_counter()
        (event,) = self._run_with_events([bound], queue)
        seconds = time.perf_counter() - started
        if EVENT_TIMES not in refusals:
            with refusals.noting(EVENT_TIMES):
                return self._duration(event)
        return seconds

    def _run_with_events(self, launches: Sequence[BoundKernel], queue: Handle) -> list[Owned]:
        event, events = ffi.new("ptr *"), []
        try:
            for bound in launches:
                self._launch(bound, queue, event)
                events.append(Owned(self._queue.context, event[0], "clReleaseEvent"))
        finally:
            self._library.call("clFinish", queue)
        return events

    def _duration(self, event: Owned) -> float:
        start, end = (
            self._library.number("u64", "clGetEventProfilingInfo", event.handle, moment)
            for moment in (cl.PROFILING_COMMAND_START, cl.PROFILING_COMMAND_END)
        )
        return (end - start) * 1e-9

    def _failure(self, handle: Handle, code: int) -> DeviceError:
        call = next(call for call, kernel in zip(self.calls, self._kernels) if kernel.handle == handle)
        device = self._queue.context.device_name
        error = CallFailed("clEnqueueNDRangeKernel", code)
        return DeviceError(f"Node {call.code.node!r} could not be launched on {device}: {error}")
