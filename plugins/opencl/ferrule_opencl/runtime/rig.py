"""The kernel objects of a schedule in one lane, with the ports of its inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule_opencl.compiler.chains import COUNTERS
from ferrule_opencl.compiler.schedule import KernelSchedule
from ferrule_opencl.driver.context import MemoryObject, Purpose
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.runtime.arena import LaneArena
from ferrule_opencl.runtime.launches import Launches
from ferrule_opencl.runtime.loaded import LoadedSchedule, SizedSchedule
from ferrule_opencl.runtime.transfers import Port, StagedPort


class Rig:
    """It is set for one size at a time, and a change sets only what differs."""

    def __init__(self, loaded: LoadedSchedule, queue: CommandQueue, arena: LaneArena, stages: bool) -> None:
        schedule, context = loaded.schedule, queue.context
        self.queue, self._arena, self._stages = queue, arena, stages
        self._loaded = loaded
        self.launches = Launches(queue, schedule.launched, loaded.programs)
        #: One for each node whose indices are checked. Kernels only ever set them.
        self.flags = np.zeros(len(schedule.checked), np.int32)
        self.flags_may_be_set = False
        self._flags = context.filled_buffer(self.flags, Purpose.SCRATCH) if schedule.checked else None
        counters = np.zeros(COUNTERS.value.shape, COUNTERS.value.dtype)
        self._counters = context.filled_buffer(counters, Purpose.SCRATCH) if schedule.is_chained else None
        self._set_lasting_buffers(self.launches)
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        #: The number of the program that it is set for.
        self.program: int | None = None
        self._arena_version: int | None = None

    def set_for(self, sized: SizedSchedule) -> bool:
        """Gives whether it was set so already."""
        if self.flags_may_be_set and self._flags:
            self.queue.write(self._flags, np.zeros_like(self.flags))
            self.flags_may_be_set = False
        if self.program == sized.number and self._arena_version == self._arena.version:
            return True
        self.program = None
        slots = self._reserve(sized)
        self._open_ports(sized, slots)
        if self._arena_version != self._arena.version:
            self.launches.set_buffers(slots)
            self._arena_version = self._arena.version
        self._set_sizes(self.launches, sized)
        self.program = sized.number
        return False

    def set_like_own(self, launches: Launches, sized: SizedSchedule) -> None:
        """Give other launches of the same schedule the arguments that its own have."""
        launches.set_buffers(self._reserve(sized))
        self._set_lasting_buffers(launches)
        self._set_sizes(launches, sized)

    def _reserve(self, sized: SizedSchedule) -> list[MemoryObject]:
        slots = zip(self._loaded.schedule.slots, sized.slot_bytes)
        roomy = self._loaded.roomy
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
        self.inputs = ports[: len(schedule.inputs)]
        self.outputs = ports[len(schedule.inputs) :]


def _first_table(schedule: KernelSchedule) -> int:
    return len(schedule.slots) + len(schedule.constants)
