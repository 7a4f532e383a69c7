"""A compiled graph: the range of its sizes, and its program at each."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ferrule.plugin import InputError, Program, ProgramRange, StepTime, Value
from ferrule_opencl.compiler.batches import BatchPieces, FreeBatch
from ferrule_opencl.compiler.schedule import BufferPlace, KernelCall, ScheduleSet
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver.binding import Handle, fork_guard
from ferrule_opencl.driver.context import Context
from ferrule_opencl.interop.device_objects import DeviceObjects
from ferrule_opencl.runtime.builder import ProgramBuilder
from ferrule_opencl.runtime.lanes import Claim, Lane, Lanes
from ferrule_opencl.runtime.launches import Launches
from ferrule_opencl.runtime.loaded import LoadedSchedule, SizedSchedule
from ferrule_opencl.runtime.rig import Rig
from ferrule_opencl.runtime.transfers import Port
from ferrule_opencl.runtime.weights import DeviceWeights

if TYPE_CHECKING:
    from ferrule_opencl.interop.exchange import Exchange

#: A run that may take longer than this goes kernel by kernel, so that it can be interrupted.
LONG_RUN_SECONDS = 0.5


class DeviceParts(NamedTuple):
    """What the programs of a device share."""

    context: Context
    target: Target
    builder: ProgramBuilder
    weights: DeviceWeights
    lanes: Lanes
    objects: DeviceObjects
    may_replay: bool
    #: Whether buffers may be larger than they need be.
    has_room: bool


class SavedSchedules(NamedTuple):
    schedules: ScheduleSet
    is_range: bool


class Pace:
    """How long a graph took in its last run, which tells roughly how long the next may."""

    def __init__(self) -> None:
        self._seconds, self._scratch_bytes = np.inf, 1

    def note(self, seconds: float, scratch_bytes: int) -> None:
        self._seconds, self._scratch_bytes = seconds, scratch_bytes

    def may_be_long(self, scratch_bytes: int) -> bool:
        # Attention's time grows as the square of its tensors.
        growth = max(1, scratch_bytes / self._scratch_bytes) ** 2
        return self._seconds * growth >= LONG_RUN_SECONDS


class OpenCLRange(ProgramRange):
    """Every program that any of its sizes needs is built by now, and every weight is on the device."""

    def __init__(self, parts: DeviceParts, schedules: ScheduleSet, has_free_sizes: bool) -> None:
        self.parts, self.schedules, self.pace = parts, schedules, Pace()
        self.has_free_sizes = has_free_sizes
        programs = parts.builder.build(call.code for schedule in schedules.schedules for call in schedule.launched)
        self._loaded = []
        for schedule in schedules.schedules:
            constants = [*map(parts.weights.buffer_of, schedule.constants)]
            self._loaded.append(LoadedSchedule(schedule, programs, constants, has_free_sizes and parts.has_room))

    def bind(self, sizes: Sequence[int]) -> OpenCLProgram | None:
        fork_guard.check()
        batch = self.schedules.batch
        if not isinstance(batch, FreeBatch):
            return self._bind(sizes, batch)
        pieces, smaller = batch.pieces_at(sizes) or (None, sizes)
        if pieces and self.schedules.gate.evaluate(sizes) and (program := self._bind(smaller, pieces)):
            return program
        return self._bind(sizes, None)

    def _bind(self, sizes: Sequence[int], pieces: BatchPieces | None) -> OpenCLProgram | None:
        passed = self.schedules.gate.evaluate(sizes)
        if passed is None:
            return None
        (load,) = passed
        loaded = next((each for each in self._loaded if load <= each.schedule.most_load), self._loaded[-1])
        return OpenCLProgram(self, SizedSchedule(loaded, sizes, self.parts.context, self.parts.target), pieces)

    def save(self) -> SavedSchedules:
        return SavedSchedules(self.schedules, is_range=True)

    def close(self) -> None:
        """What no other graph shares is released with the last reference to it."""
        self._loaded = []
        self.parts.lanes.forget_schedules(self.schedules.schedules)


class OpenCLProgram(Program):
    def __init__(self, home: OpenCLRange, sized: SizedSchedule, pieces: BatchPieces | None) -> None:
        """With `pieces`, `sized` is for one of them."""
        self._home, self._sized, self._pieces = home, sized, pieces
        self._lanes, self._objects, self._pace = home.parts.lanes, home.parts.objects, home.pace
        self._may_replay = home.parts.may_replay
        self.schedule = sized.loaded.schedule
        self._lanes.add_program(sized.number, self.schedule)

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        fork_guard.check()
        sized, claim = self._sized, Claim()
        try:
            lane = self._lanes.take(claim, sized.scratch_bytes)
            rig = lane.rig_for(sized)
            is_repeated = rig.set_for(sized)
            if exchange := self._objects.exchange:
                is_repeated &= rig.lend(self._buffers_in_place(exchange, inputs, outputs))
            if sized.caches:
                inputs, outputs = rig.set_caches(rig.launches, sized, inputs, outputs)
            launch = rig.launches.enqueue
            if self._pace.may_be_long(sized.scratch_bytes) and any(isinstance(y, np.ndarray) for y in outputs):
                launch = rig.launches.run_one_by_one
            elif is_repeated and self._may_replay:
                launch = partial(lane.replay, rig.launches)
            started = time.perf_counter()
            self._run(lane, rig, inputs, outputs, launch)
            self._pace.note(time.perf_counter() - started, sized.scratch_bytes)
        finally:
            self._lanes.give_back(claim)

    def _buffers_in_place(
        self, exchange: Exchange, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> dict[BufferPlace, Handle]:
        """The caller's buffers that kernels can take as they are. An output is copied if it is an input too."""
        schedule = self.schedule
        found = {edge.buffer: exchange.in_place(inputs[edge.position], inward=True) for edge in schedule.inputs}
        for edge in schedule.outputs:
            handle = exchange.in_place(outputs[edge.position], inward=False)
            found[edge.buffer] = None if edge.buffer in found or handle in found.values() else handle
        return {place: handle for place, handle in found.items() if handle}

    def profile(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[StepTime]:
        """The stages of a chain have no events, so here each kernel is launched by itself."""
        fork_guard.check()
        sized, calls, claim = self._sized, self.schedule.separate, Claim()
        programs = self._home.parts.builder.build(call.code for call in calls)
        passes: list[list[float]] = []
        try:
            lane = self._lanes.take(claim, sized.scratch_bytes)
            rig, launches = lane.rig_for(sized), Launches(lane.queue, calls, programs)
            rig.set_for(sized)
            rig.lend({})
            rig.set_like_own(launches, sized)
            inputs, outputs = rig.set_caches(launches, sized, inputs, outputs)
            self._run(lane, rig, inputs, outputs, lambda: passes.extend(launches.timed()))
        finally:
            self._lanes.give_back(claim)
        return list(map(self._step_time, calls, map(sum, zip(*passes))))

    def _step_time(self, call: KernelCall, seconds: float) -> StepTime:
        items = self._sized.numbers[call.groups] * call.group_size
        return StepTime(call.nodes, call.kind, "opencl", seconds, call.code.name, (items,), (call.group_size,))

    def _run(
        self, lane: Lane, rig: Rig, inputs: Sequence[Any], outputs: Sequence[Any], launch: Callable[[], None]
    ) -> None:
        objects = [given for given in (*inputs, *outputs) if not isinstance(given, np.ndarray)]
        are_copied = len(objects) > rig.lent_count
        for given in outputs if are_copied else ():
            self._objects.note_as_output(given)
        if are_copied and any(map(self._objects.goes_by_host, objects)):
            self._run_with_copied_textures(lane, rig, inputs, outputs, launch)
            return
        rig.flags_may_be_set = True
        if objects:
            assert self._objects.exchange
            with self._objects.exchange.ordered(objects):
                _run_on_device_objects(self._objects.exchange, rig, inputs, outputs, launch)
        elif self._pieces:
            lane.conveyor.run(rig, self._sized, self._pieces, inputs, outputs, launch)
        else:
            _run_on_arrays(rig, inputs, outputs, launch)
        if rig.flags.size and rig.flags.any():
            node, size = self.schedule.checked[int(rig.flags.argmax())]
            raise InputError(
                f"Node {node!r}: an index is out of range for an axis of size {self._sized.numbers[size]}."
            )
        rig.flags_may_be_set = False

    def _run_with_copied_textures(
        self, lane: Lane, rig: Rig, inputs: Sequence[Any], outputs: Sequence[Any], launch: Callable[[], None]
    ) -> None:
        """A host array stands in for each texture that the driver does not share."""

        def stand_in(port: Port, given: Any) -> Any:
            shape = self._pieces.whole_of(port.edge.shape) if self._pieces else port.edge.shape
            return np.empty(shape, port.edge.dtype) if self._objects.goes_by_host(given) else given

        sources = list(map(stand_in, rig.inputs, inputs))
        targets = list(map(stand_in, rig.outputs, outputs))
        for given, source in zip(inputs, sources):
            if source is not given:
                self._objects.copy_with_host(given, source, inward=True)
        self._run(lane, rig, sources, targets, launch)
        for given, target in zip(outputs, targets):
            if target is not given:
                self._objects.copy_with_host(given, target, inward=False)

    def save(self) -> SavedSchedules | None:
        return None if self._home.has_free_sizes else SavedSchedules(self._home.schedules, is_range=False)

    def close(self) -> None:
        if sized := self.__dict__.pop("_sized", None):
            self._lanes.forget_program(sized.number)
        if not self._home.has_free_sizes:
            self._home.close()


def _run_on_arrays(rig: Rig, inputs: Sequence[Any], outputs: Sequence[Any], launch: Callable[[], None]) -> None:
    results = list(zip(rig.outputs, (*outputs, rig.flags)))
    try:
        for port, source in zip(rig.inputs, inputs):
            port.send(source)
        launch()
        for port, target in results:
            port.request(target)
    finally:
        # Even after an error, the device must be done with the caller's arrays.
        rig.queue.finish()
    for port, target in results:
        port.collect(target)


def _run_on_device_objects(
    exchange: Exchange, rig: Rig, inputs: Sequence[Any], outputs: Sequence[Any], launch: Callable[[], None]
) -> None:
    """Waits only for what the host must have: its own arrays back, and the verdict on the indices."""
    results = [pair for pair in zip(rig.outputs, (*outputs, rig.flags)) if isinstance(pair[1], np.ndarray)]
    sent = None
    try:
        for port, source in zip(rig.inputs, inputs):
            if isinstance(source, np.ndarray):
                port.send(source)
                sent = exchange.marker()
            elif not port.is_bypassed:
                exchange.copy(source, port.memory, Value(port.edge.dtype, port.edge.shape), inward=True)
        launch()
        for port, target in zip(rig.outputs, outputs):
            if not isinstance(target, np.ndarray) and not port.is_bypassed:
                exchange.copy(target, port.memory, Value(port.edge.dtype, port.edge.shape), inward=False)
        for port, target in results:
            port.request(target)
    except BaseException:
        rig.queue.finish()
        raise
    if results:
        rig.queue.finish()
    elif sent is not None:
        sent.wait()
    for port, target in results:
        port.collect(target)
