"""Several small kernels in one launch, on NVIDIA, where a launch costs the host more than such a kernel takes.

A chain launches the work-groups of all its stages. Each group draws a ticket, which says what it is to do, and waits
until every group of the stages before has finished. Those have lower tickets, so they are already running, and the
wait ends in whatever order the device starts groups and however few fit at once. OpenCL promises nothing about one
group seeing another's stores; PTX's release and acquire do.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from ferrule.plugin import Value
from ferrule_opencl.compiler.codegen import ptx
from ferrule_opencl.compiler.codegen.kernel import BARRIER, DeviceTensor, Kernel
from ferrule_opencl.compiler.kernels.resize import ResizeTable
from ferrule_opencl.compiler.target import Target

GROUP_SIZE = 256
#: With this many registers each, two groups fit a compute unit: one works while the next stage's waits.
REGISTERS, RESIDENT_GROUPS = 128, 2
#: A kernel with more groups than this for each compute unit is launched by itself.
MAX_GROUPS_PER_UNIT = 8
#: Longer chains would keep the device idle while the host launches the first, and be built on one core.
LENGTHS = range(7, 15)

#: The tickets drawn, and in another cache line the groups finished. Both wrap to 0 with a chain's last group, so
#: all the chains of a lane share them.
COUNTERS = DeviceTensor(Value(np.dtype(np.uint32), (128,)))
WHOLE_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"


def in_chains(typical_groups: Mapping[Kernel, int], target: Target) -> list[Kernel]:
    """The same work in fewer launches, from the kernels in order. A chain is right for any number of groups."""

    def source_to_build(length: int) -> int:
        distinct = {tuple(kernel.name for kernel in run) for run in _runs(typical_groups, length, target)}
        return sum(len(set(names)) for names in distinct)

    # A length that follows the period of the model's layers gives chains with the same source.
    runs = _runs(typical_groups, min(LENGTHS, key=source_to_build), target)
    return [Chain(run) if len(run) > 1 else run[0] for run in runs]


def _runs(typical_groups: Mapping[Kernel, int], length: int, target: Target) -> list[list[Kernel]]:
    """The kernels, cut into runs of at most this length. One that cannot be a stage is a run by itself."""

    def fits(kernel: Kernel) -> bool:
        small = typical_groups[kernel] <= MAX_GROUPS_PER_UNIT * target.compute_units
        has_room = kernel.local_bytes + 256 <= target.local_bytes
        return small and has_room and kernel.group_size % 32 == 0 and kernel.can_chain

    kernels, runs = list(typical_groups), []
    for first in range(0, len(kernels), length):
        for joins, found in itertools.groupby(kernels[first : first + length], fits):
            run = list(found)
            runs += [run] if joins else [[kernel] for kernel in run]
    return runs


class Chain(Kernel):
    def __init__(self, stages: Sequence[Kernel]) -> None:
        super().__init__("chain", stages[0].step, stages[0].target)
        self.groups = sum(stage.groups for stage in stages)
        self.group_size = GROUP_SIZE
        self.registers = REGISTERS
        self.written = {COUNTERS}.union(*(stage.written for stage in stages))
        self.stages = stages
        # As arguments, so that chains which differ in them alone are built once.
        totals = itertools.accumulate(stage.groups for stage in stages)
        self._starts = ["0", *(self.size(("start", number), total) for number, total in enumerate(totals))]
        self._write()

    def _write(self) -> None:
        """The first work-item draws the ticket and waits. `earlier` is the first ticket of the stage that it is for."""
        self.need(ptx.TICKETS)
        counters = self.parameter(COUNTERS, "__global uint *", COUNTERS)
        pool = self.local_array("float4", max(stage.local_bytes for stage in self.stages) // 16 + 1, 16)
        drawn = self.local_array("int", 2, 4)
        item = self.let("int", "get_local_id(0)")
        with self.block(f"if ({item} == 0)"):
            ticket = self.let("int", f"draw_ticket({counters}, {self._starts[-1]})")
            earlier = self.variable("int")
            for start in self._starts[1:-1]:
                self.line(f"if ({ticket} >= {start}) {earlier} = {start};")
            self.line(f"{drawn}[0] = {ticket}; {drawn}[1] = {earlier};")
            self.line(f"if ({earlier}) wait_until_finished({counters}, {earlier});")
        self.line(WHOLE_BARRIER)
        start = self.let("int", f"{drawn}[1]")
        group = self.let("int", f"{drawn}[0] - {start}")
        for name in dict.fromkeys(stage.name for stage in self.stages):
            numbers = [number for number, stage in enumerate(self.stages) if stage.name == name]
            self._call(numbers, start, [group, pool], item)
        self.line(WHOLE_BARRIER)
        self.line(f"if ({item} == 0) report_finished({counters}, {self._starts[-1]});")

    def _call(self, numbers: list[int], start: str, leading: list[str], item: str) -> None:
        """One call for all the stages that have the same source, each with its own arguments."""
        first = self.stages[numbers[0]]
        self.helpers.update(first.helpers)
        self.need(_as_function(first))
        is_stage = [f"{start} == {self._starts[number]}" for number in numbers]
        arguments = []
        for position, (_, ctype, _) in enumerate(first.parameters):
            *others, last = (self._pass_on(number, position, ctype) for number in numbers)
            arguments.append("".join(f"{test} ? {other} : " for test, other in zip(is_stage, others)) + last)
        with self.block(f"if (({' || '.join(is_stage)}) && {item} < {first.group_size})"):
            self.line(f"stage_{first.name}({', '.join([*leading, *arguments])});")

    def _pass_on(self, number: int, position: int, ctype: str) -> str:
        """The chain's own parameter for an argument of a stage."""
        argument = self.stages[number].parameters[position].argument
        if not isinstance(argument, DeviceTensor):
            return self.parameter((number, position), ctype, argument)
        # `restrict` lets loads take the read-only path, which may miss what another group stored in this launch.
        is_constant = argument.value.data is not None or isinstance(argument.value, ResizeTable)
        return self.parameter(argument, ctype if is_constant else ctype.replace("restrict", ""), argument)


def _as_function(kernel: Kernel) -> str:
    """A stage's source, with its local arrays cut from a pool that all stages share."""
    parameters = "".join(
        f", {kernel.qualifier(argument)}{ctype.replace('restrict', '')} {name}"
        for name, ctype, argument in kernel.parameters
    )
    arrays, offset = [], 0
    for name, ctype, _, nbytes in kernel.local_arrays:
        arrays.append(f"  __local {ctype} *{name} = (__local {ctype} *)(pool + {offset});\n")
        offset += nbytes // 16
    body = kernel.body
    if kernel.group_size < GROUP_SIZE:
        body = body.replace(BARRIER, ptx.barrier_among(kernel.group_size))
    header = f"static inline __attribute__((always_inline)) void stage_{kernel.name}"
    return f"{header}(const int group, __local float4 *pool{parameters}) {{\n{''.join(arrays)}{body}\n}}\n"
