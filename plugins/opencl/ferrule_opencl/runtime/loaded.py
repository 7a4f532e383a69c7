"""A schedule on a device, first for any size and then for one. All lanes share these."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ferrule_opencl.compiler.schedule import Edge, KernelSchedule
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.context import Context, MemoryObject, Purpose
from ferrule_opencl.runtime.builder import Built
from ferrule_opencl.runtime.transfers import EdgeArray, lay_out
from ferrule_opencl.runtime.weights import check_allocation

_new_number = itertools.count().__next__
_FLAG = np.dtype(np.int32)


class LoadedSchedule(NamedTuple):
    schedule: KernelSchedule
    programs: Mapping[str, Built]
    constants: Sequence[MemoryObject]
    #: Whether its buffers should have room for larger sizes.
    roomy: bool


class SizedSchedule:
    """Making one is all that a new size costs before its run: arithmetic, and the tables of any `resize`."""

    def __init__(self, loaded: LoadedSchedule, sizes: Sequence[int], context: Context, target: Target) -> None:
        self.loaded, self.number = loaded, _new_number()
        #: How often a rig has been changed over to it from another size.
        self.changes = 0
        schedule = loaded.schedule
        numbers = schedule.tape.evaluate(sizes)
        assert numbers is not None, "the guards of the range hold, so no divisor is zero"
        self.numbers = numbers
        self.slot_bytes = [numbers[slot.nbytes] for slot in schedule.slots]
        for slot, nbytes in zip(schedule.slots, self.slot_bytes):
            check_allocation(nbytes, slot.node, target)
        self.scratch_bytes = sum(self.slot_bytes)

        def array_of(edge: Edge) -> tuple[np.dtype, tuple[int, ...]]:
            return edge.dtype, tuple([numbers[size] for size in edge.shape])

        self.caches = [EdgeArray(*array_of(cache.input), start=0) for cache in schedule.caches]
        arrays = [*map(array_of, schedule.inputs), *map(array_of, schedule.outputs)]
        if schedule.checked:
            # The flags of the indices come back as one more output.
            arrays.append((_FLAG, (len(schedule.checked),)))
        self.edges, self.edge_bytes = lay_out(arrays)
        self.tables = _upload_tables(schedule, numbers, context)


def _upload_tables(schedule: KernelSchedule, numbers: Sequence[int], context: Context) -> list[MemoryObject]:
    buffers = []
    for axis, tables in itertools.groupby(schedule.tables, lambda table: table.axis):
        arrays = axis.at(numbers[axis.size], numbers[axis.new_size]).tables()
        for table in tables:
            contents = arrays[table.contents].astype(table.dtype)
            buffers.append(context.filled_buffer(contents, Purpose.SCRATCH, cl.MEM_READ_ONLY))
    return buffers
