"""The kernel objects of a schedule in one lane, with the ports of its inputs and outputs."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule_opencl.compiler.chains import COUNTERS
from ferrule_opencl.compiler.schedule import BufferPlace
from ferrule_opencl.compiler.slots import Form
from ferrule_opencl.driver.binding import Handle
from ferrule_opencl.driver.context import MemoryObject, Purpose
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.runtime.arena import LaneArena
from ferrule_opencl.runtime.launches import Launches
from ferrule_opencl.runtime.loaded import LoadedSchedule, SizedSchedule
from ferrule_opencl.runtime.transfers import Port, open_port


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
        self._plain_ports: tuple[list[Port], list[Port]] = ([], [])
        #: The number of the buffer that each cache is set to.
        self._cache_buffers: dict[BufferPlace, int] = {}
        #: The caller's buffers that stand in for slots. They are retained, so that no other can get the same handle.
        self._lent: dict[BufferPlace, MemoryObject] = {}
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
        if self._arena_version != self._arena.version or self._lent:
            self._set_slots(self.launches, slots)
            self._arena_version, self._lent = self._arena.version, {}
        self._set_sizes(self.launches, sized)
        self.program = sized.number
        return False

    def set_like_own(self, launches: Launches, sized: SizedSchedule) -> None:
        """Give other launches of the same schedule the arguments that its own have."""
        self._set_slots(launches, self._reserve(sized))
        self._set_lasting_buffers(launches)
        self._set_sizes(launches, sized)

    def set_caches(
        self, launches: Launches, sized: SizedSchedule, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        """Point the kernels at each cache. Gives the inputs and outputs that are left to copy, as the ports are."""
        schedule = self._loaded.schedule
        known = self._cache_buffers if launches is self.launches else {}
        ports, sources, targets = [], [], []
        for rank, ((edge, output_position), array) in enumerate(zip(schedule.caches, sized.caches)):
            buffer = given = inputs[edge.position]
            if type(given) is not MemoryObject:
                buffer = self._arena.buffer((Form.CACHE, rank), array.nbytes, sized.number, self._loaded.roomy)
                ports.append(Port(self.queue, array, buffer.handle))
                sources.append(given)
                targets.append(outputs[output_position])
            if known.get(edge.buffer) != buffer.number:
                known.pop(edge.buffer, None)
                launches.set_buffers([buffer], edge.buffer)
                known[edge.buffer] = buffer.number
        self.inputs, self.outputs = (ports + plain for plain in self._plain_ports)
        sources += [inputs[edge.position] for edge in schedule.inputs]
        targets += [outputs[edge.position] for edge in schedule.outputs]
        return sources, targets

    @property
    def lent_count(self) -> int:
        return len(self._lent)

    def lend(self, handles: Mapping[BufferPlace, Handle]) -> bool:
        """Have the kernels take these buffers, and slots for the other edges. Gives whether they did so already."""
        if len(handles) == len(self._lent) and handles == {place: lent.handle for place, lent in self._lent.items()}:
            return True
        context, schedule = self.queue.context, self._loaded.schedule
        # After an error half-way, `set_for` sets everything again.
        version, self._arena_version = self._arena_version, None
        lent = {place: context.retained(handle) for place, handle in handles.items()}
        for edge, port in zip((*schedule.inputs, *schedule.outputs), itertools.chain(*self._plain_ports)):
            port.is_bypassed = edge.buffer in lent
            self.launches.set_argument(edge.buffer, handles.get(edge.buffer, port.memory))
        self._lent, self._arena_version = lent, version
        return False

    def _set_slots(self, launches: Launches, slots: Sequence[MemoryObject]) -> None:
        schedule = self._loaded.schedule
        launches.set_buffers(slots)
        for edge in (*schedule.inputs, *schedule.outputs):
            launches.set_buffers([slots[edge.slot]], edge.buffer)

    def _reserve(self, sized: SizedSchedule) -> list[MemoryObject]:
        slots = zip(self._loaded.schedule.slots, sized.slot_bytes)
        roomy = self._loaded.roomy
        return [self._arena.buffer(slot.name, nbytes, sized.number, roomy) for slot, nbytes in slots]

    def _set_lasting_buffers(self, launches: Launches) -> None:
        schedule = self._loaded.schedule
        launches.set_buffers(self._loaded.constants, len(schedule.slots))
        for place, buffer in enumerate((self._flags, self._counters), schedule.flags_place):
            if buffer:
                launches.set_buffers([buffer], place)

    def _set_sizes(self, launches: Launches, sized: SizedSchedule) -> None:
        launches.set_buffers(sized.tables, self._loaded.schedule.first_table)
        launches.set_sizes(sized.numbers)

    def _open_ports(self, sized: SizedSchedule, slots: Sequence[MemoryObject]) -> None:
        schedule, queue = self._loaded.schedule, self.queue
        buffers = [slots[edge.slot] for edge in (*schedule.inputs, *schedule.outputs)]
        if self._flags:
            buffers.append(self._flags)
        block = (
            self._arena.pinned("edges", sized.edge_bytes, sized.number, self._loaded.roomy) if self._stages else None
        )
        ports = [open_port(queue, edge, buffer.handle, block) for edge, buffer in zip(sized.edges, buffers)]
        self.inputs = ports[: len(schedule.inputs)]
        self.outputs = ports[len(schedule.inputs) :]
        self._plain_ports = (self.inputs, self.outputs)
