"""What each of the runs that overlap needs for itself: a queue, scratch memory, and kernel objects."""

from __future__ import annotations

import threading
from collections.abc import Collection, Sequence

import numpy as np

from ferrule_opencl.compiler.chains import COUNTERS
from ferrule_opencl.compiler.schedule import KernelSchedule
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver.context import MemoryObject, Purpose
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.runtime.arena import LaneArena
from ferrule_opencl.runtime.launches import Launches
from ferrule_opencl.runtime.loaded import LoadedSchedule, SizedSchedule
from ferrule_opencl.runtime.transfers import Port, StagedPort

#: More runs than this wait their turn. They would only compete for the device.
MAX_LANES = 8
#: No further lane is opened that would take the session past this share of the device's memory.
MEMORY_SHARE = 0.5


class Rig:
    """One schedule in one lane. It is set for one size at a time, and a change sets only what differs."""

    def __init__(self, lane: Lane, loaded: LoadedSchedule) -> None:
        schedule, context = loaded.schedule, lane.queue.context
        self.queue, self._arena, self._stages = lane.queue, lane.arena, lane.stages
        self._loaded = loaded
        self.launches = Launches(lane.queue, schedule.launched, loaded.programs)
        #: One for each node whose indices are checked. Kernels only ever set them.
        self.flags = np.zeros(len(schedule.checked), np.int32)
        self.flags_may_be_set = False
        self._flags = context.filled_buffer(self.flags, Purpose.SCRATCH) if schedule.checked else None
        counters = np.zeros(COUNTERS.value.shape, COUNTERS.value.dtype)
        self._counters = context.filled_buffer(counters, Purpose.SCRATCH) if schedule.is_chained else None
        self._set_lasting_buffers(self.launches)
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self._program: int | None = None
        self._arena_version: int | None = None

    def set_for(self, sized: SizedSchedule) -> bool:
        """Gives whether it was set so already."""
        if self.flags_may_be_set and self._flags:
            self.queue.write(self._flags, np.zeros_like(self.flags))
            self.flags_may_be_set = False
        if self._program == sized.number and self._arena_version == self._arena.version:
            return True
        self._program = None
        slots = self._reserve(sized)
        self._open_ports(sized, slots)
        if self._arena_version != self._arena.version:
            self.launches.set_buffers(slots)
            self._arena_version = self._arena.version
        self._set_sizes(self.launches, sized)
        self._program = sized.number
        return False

    def set_like_own(self, launches: Launches, sized: SizedSchedule) -> None:
        """Give other launches of the same schedule the arguments that its own have."""
        launches.set_buffers(self._reserve(sized))
        self._set_lasting_buffers(launches)
        self._set_sizes(launches, sized)

    def _reserve(self, sized: SizedSchedule) -> list[MemoryObject]:
        slots, roomy = zip(self._loaded.schedule.slots, sized.slot_bytes), self._loaded.roomy
        return [self._arena.buffer(slot.name, nbytes, sized.number, roomy) for slot, nbytes in slots]

    def _set_lasting_buffers(self, launches: Launches) -> None:
        schedule = self._loaded.schedule
        launches.set_buffers(self._loaded.constants, len(schedule.slots))
        after_tables = _first_table(schedule) + len(schedule.tables)
        for place, buffer in enumerate((self._flags, self._counters), after_tables):
            if buffer:
                launches.set_buffers([buffer], place)

    def _set_sizes(self, launches: Launches, sized: SizedSchedule) -> None:
        launches.set_buffers(sized.tables, _first_table(self._loaded.schedule))
        launches.set_sizes(sized.numbers)

    def _open_ports(self, sized: SizedSchedule, slots: Sequence[MemoryObject]) -> None:
        schedule, queue = self._loaded.schedule, self.queue
        buffers = [slots[edge.buffer] for edge in (*schedule.inputs, *schedule.outputs)]
        if self._flags:
            buffers.append(self._flags)
        ports: list[Port]
        if self._stages:
            block = self._arena.pinned(sized.edge_bytes, sized.number)
            ports = [StagedPort(queue, edge, buffer, block) for edge, buffer in zip(sized.edges, buffers)]
        else:
            ports = [Port(queue, edge, buffer) for edge, buffer in zip(sized.edges, buffers)]
        self.inputs, self.outputs = ports[: len(schedule.inputs)], ports[len(schedule.inputs) :]


def _first_table(schedule: KernelSchedule) -> int:
    return len(schedule.slots) + len(schedule.constants)


class Lane:
    """With `stages`, host arrays go by way of pinned memory."""

    def __init__(self, queue: CommandQueue, target: Target, stages: bool) -> None:
        self.queue, self.stages = queue, stages
        self.arena = LaneArena(queue, target)
        self.rigs: dict[KernelSchedule, Rig] = {}
        self.replays = 0
        #: Whether something has been closed that it may still hold memory for.
        self.is_untidy = False

    def rig_for(self, loaded: LoadedSchedule) -> Rig:
        if loaded.schedule not in self.rigs:
            self.rigs[loaded.schedule] = Rig(self, loaded)
        return self.rigs[loaded.schedule]

    def replay(self, launches: Launches) -> None:
        if launches.replay():
            self.replays += 1
        else:
            launches.enqueue()

    def tidy(self, programs: Collection[int], schedules: Collection[KernelSchedule]) -> None:
        """Release what is held for anything but these."""
        self.is_untidy = False
        self.rigs = {schedule: rig for schedule, rig in self.rigs.items() if schedule in schedules}
        version = self.arena.version
        self.arena.keep_for(programs)
        if self.arena.version != version:
            # A recording would keep the driver from freeing the buffers.
            for rig in self.rigs.values():
                rig.launches.forget_recording()


class Claim:
    """A run's hold on a lane. It is made before the lane is taken, so that an interrupted run can give that back."""

    __slots__ = ("lane", "thread")

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.lane: Lane | None = None


class Lanes:
    """Opened as overlapping runs need them. The first works in `queue`, and a single thread never has another."""

    def __init__(self, queue: CommandQueue, target: Target, stages: bool, most: int) -> None:
        self._context, self._target, self._stages, self._most = queue.context, target, stages, most
        self.all = [Lane(queue, target, stages)]
        self._claims: dict[Lane, Claim] = {}
        self._freed = threading.Condition()
        self._waiting = 0
        # What has not been closed.
        self._programs: set[int] = set()
        self._schedules: set[KernelSchedule] = set()

    def take(self, claim: Claim, scratch_bytes: int) -> Lane:
        for lane in self.all:
            if self._try(claim, lane):
                return lane
        return self._open_or_wait(claim, scratch_bytes)

    def give_back(self, claim: Claim) -> None:
        lane = claim.lane
        if lane is None or self._claims.get(lane) is not claim:
            return
        try:
            if lane.is_untidy:
                lane.tidy(self._programs, self._schedules)
        finally:
            del self._claims[lane]
            if self._waiting:
                with self._freed:
                    self._freed.notify_all()

    def add_program(self, number: int, schedule: KernelSchedule) -> None:
        self._programs.add(number)
        self._schedules.add(schedule)

    def forget_program(self, number: int) -> None:
        self._programs.discard(number)
        self._tidy()

    def forget_schedules(self, schedules: Collection[KernelSchedule]) -> None:
        self._schedules.difference_update(schedules)
        self._tidy()

    def _tidy(self) -> None:
        """A lane that is busy is tidied after its run."""
        for lane in self.all:
            lane.is_untidy = True
            claim = Claim()
            try:
                self._try(claim, lane)
            finally:
                self.give_back(claim)

    def _try(self, claim: Claim, lane: Lane) -> bool:
        """`setdefault` is one step, so this needs no lock."""
        claim.lane = lane
        return self._claims.setdefault(lane, claim) is claim

    def _open_or_wait(self, claim: Claim, scratch_bytes: int) -> Lane:
        with self._freed:
            self._waiting += 1
            try:
                while True:
                    for lane in self.all:
                        if self._try(claim, lane):
                            return lane
                    if self._may_open(claim, scratch_bytes):
                        self.all.append(Lane(CommandQueue(self._context), self._target, self._stages))
                    else:
                        self._freed.wait()
            finally:
                self._waiting -= 1

    def _may_open(self, claim: Claim, scratch_bytes: int) -> bool:
        # A signal handler's run must not wait for the run that it has interrupted.
        if [other.thread for other in self._claims.copy().values()] == [claim.thread] * len(self.all):
            return True
        held = self._context.bytes_held().total()
        return len(self.all) < self._most and held + scratch_bytes <= MEMORY_SHARE * self._target.global_bytes
