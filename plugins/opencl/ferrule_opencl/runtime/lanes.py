"""What each of the runs that overlap needs for itself: a queue, scratch memory, and kernel objects."""

from __future__ import annotations

import threading
from collections.abc import Collection

import numpy as np

from ferrule_opencl.compiler.schedule import KernelSchedule
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver.context import MemoryObject
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.runtime.arena import LaneArena
from ferrule_opencl.runtime.conveyor import Conveyor
from ferrule_opencl.runtime.launches import Launches
from ferrule_opencl.runtime.loaded import SizedSchedule
from ferrule_opencl.runtime.rig import Rig

#: More runs than this wait their turn. They would only compete for the device.
MAX_LANES = 8
#: No further lane is opened that would take the session past this share of the device's memory.
MEMORY_SHARE = 0.5
#: A size that keeps coming back between others gets a rig of its own. Making one costs about this many changes.
CHANGES_BEFORE_OWN_RIG = 4
MAX_OWN_RIGS = 64


class Lane:
    """With `stages`, host arrays go by way of pinned memory."""

    def __init__(self, queue: CommandQueue, target: Target, stages: bool) -> None:
        self.queue, self._stages = queue, stages
        self._arena = LaneArena(queue, target)
        self.conveyor = Conveyor(queue, self._arena)
        self._shared_rigs: dict[KernelSchedule, Rig] = {}
        self._own_rigs: dict[int, Rig] = {}
        self.replays = 0
        #: Whether something has been closed that it may still hold memory for.
        self.is_untidy = False

    def rig_for(self, sized: SizedSchedule) -> Rig:
        if own := self._own_rigs.get(sized.number):
            return own
        schedule = sized.loaded.schedule
        if schedule not in self._shared_rigs:
            self._shared_rigs[schedule] = self._new_rig(sized)
        rig = self._shared_rigs[schedule]
        if rig.program not in (sized.number, None):
            sized.changes += 1
            if sized.changes > CHANGES_BEFORE_OWN_RIG and len(self._own_rigs) < MAX_OWN_RIGS:
                rig = self._own_rigs[sized.number] = self._new_rig(sized)
        return rig

    def _new_rig(self, sized: SizedSchedule) -> Rig:
        return Rig(sized.loaded, self.queue, self._arena, self._stages)

    def replay(self, launches: Launches) -> None:
        if launches.replay():
            self.replays += 1
        else:
            launches.enqueue()

    def tidy(self, programs: Collection[int], schedules: Collection[KernelSchedule]) -> None:
        """Release what is held for anything but these."""
        self.is_untidy = False
        self._shared_rigs = {schedule: rig for schedule, rig in self._shared_rigs.items() if schedule in schedules}
        self._own_rigs = {program: rig for program, rig in self._own_rigs.items() if program in programs}
        version = self._arena.version
        self._arena.keep_for(programs)
        if self._arena.version != version:
            # A recording would keep the driver from freeing the buffers.
            for rig in (*self._shared_rigs.values(), *self._own_rigs.values()):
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

    def read(self, buffer: MemoryObject, target: np.ndarray) -> None:
        """Copy to the host, in whichever lane is free."""
        claim = Claim()
        try:
            self.take(claim, 0).queue.read(buffer, target)
        finally:
            self.give_back(claim)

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
