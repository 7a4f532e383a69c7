"""Several small kernels in one launch, on NVIDIA, where a launch costs the host more than such a kernel takes.

A chain launches the work-groups of all its stages. Each group draws a ticket, which says what it is to do, and waits
until every group of the stages before has finished. Those have lower tickets, so they are already running, and the
wait ends in whatever order the device starts groups and however few fit at once. OpenCL promises nothing about one
group seeing another's stores; PTX's release and acquire do.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ferrule.plugin import Value
from ferrule_opencl.compiler.codegen import hopper, ptx
from ferrule_opencl.compiler.codegen.kernel import AWAIT_INPUTS, BARRIER, DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.sizes import is_number
from ferrule_opencl.compiler.kernels import is_product
from ferrule_opencl.compiler.kernels.resize import ResizeTable
from ferrule_opencl.compiler.target import Target

GROUP_SIZE = 256


class ChainKind(NamedTuple):
    #: The groups on a compute unit at once, and the registers that this leaves each work-item.
    resident: int
    registers: int
    #: A kernel with more groups than this for each compute unit is launched by itself.
    most_groups: int


#: One group works while the next stage's waits.
PAIRED = ChainKind(resident=2, registers=128, most_groups=8)
#: For a Hopper and stages of few groups. Two of those could else share a compute unit while another stood idle.
LONE = ChainKind(resident=1, registers=255, most_groups=4)
#: Longer chains would keep the device idle while the host launches the first, and be built on one core.
LENGTHS = range(7, 15)
#: Weights beyond this do not stay in a Hopper's cache, and a group asks for at most this many of them ahead.
CACHED_BYTES, MOST_AHEAD_BYTES = 20 << 20, 128 << 10

#: The tickets drawn, and in another cache line the groups finished. Both wrap to 0 with a chain's last group, so
#: all the chains of a lane share them.
COUNTERS = DeviceTensor(Value(np.dtype(np.uint32), (128,)))
WHOLE_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"


def in_chains(typical_groups: Mapping[Kernel, int], target: Target, kind: ChainKind) -> list[Kernel]:
    """The same work in fewer launches, from the kernels in order. A chain is right for any number of groups."""

    def source_to_build(length: int) -> int:
        distinct = {tuple(kernel.name for kernel in run) for run in _runs(typical_groups, length, target, kind)}
        return sum(len(set(names)) for names in distinct)

    # A length that follows the period of the model's layers gives chains with the same source.
    runs = _runs(typical_groups, min(LENGTHS, key=source_to_build), target, kind)
    ahead = _weights_ahead(list(typical_groups)) if target.warpgroups else {}
    return [Chain(run, kind, ahead) if len(run) > 1 else run[0] for run in runs]


def _weights_ahead(kernels: Sequence[Kernel]) -> dict[Kernel, DeviceTensor]:
    """For each product, the weights of the next, if the model's are too many to stay in the cache between runs."""
    weights = {
        kernel: tensor
        for kernel in kernels
        for tensor in kernel.tensors
        if tensor.packing and tensor.half and is_product(kernel.step) and tensor.value is kernel.step.node.inputs[1]
    }
    if sum(tensor.nbytes for tensor in set(weights.values())) <= CACHED_BYTES:
        return {}
    pairs = itertools.pairwise(weights)
    return {kernel: weights[later] for kernel, later in pairs if is_number(kernel.groups)}


def _runs(typical_groups: Mapping[Kernel, int], length: int, target: Target, kind: ChainKind) -> list[list[Kernel]]:
    """The kernels, cut into runs of at most this length. One that cannot be a stage is a run by itself."""

    room = hopper.LOCAL_BYTES // kind.resident if target.warpgroups else target.local_bytes

    def fits(kernel: Kernel) -> bool:
        small = typical_groups[kernel] <= kind.most_groups * target.compute_units
        has_room = kernel.local_bytes + 256 <= room and kernel.least_registers <= kind.registers
        return small and has_room and kernel.group_size % 32 == 0 and kernel.can_chain

    kernels, runs = list(typical_groups), []
    for first in range(0, len(kernels), length):
        for joins, found in itertools.groupby(kernels[first : first + length], fits):
            run = list(found)
            runs += [run] if joins else [[kernel] for kernel in run]
    return runs


class Chain(Kernel):
    def __init__(self, stages: Sequence[Kernel], kind: ChainKind, ahead: Mapping[Kernel, DeviceTensor]) -> None:
        super().__init__("chain", stages[0].step, stages[0].target)
        self.groups = sum(stage.groups for stage in stages)
        self.group_size = GROUP_SIZE
        self.registers = kind.registers
        self.written = {COUNTERS}.union(*(stage.written for stage in stages))
        self.stages, self._kind, self._ahead = stages, kind, ahead
        # As arguments, so that chains which differ in them alone are built once.
        totals = itertools.accumulate(stage.groups for stage in stages)
        self._starts = ["0", *(self.size(("start", number), total) for number, total in enumerate(totals))]
        self._write()

    def _write(self) -> None:
        """The first work-item draws the ticket and waits. `earlier` is the first ticket of the stage that it is for."""
        self.need(ptx.ACQUIRING_FENCE if self.target.acquire_fences else ptx.ACQUIRING_LOAD)
        self.need(ptx.TICKETS)
        counters = self.parameter(COUNTERS, "__global uint *", COUNTERS)
        pool = self.local_array("float4", self._pool_bytes() // 16 + 1, 16)
        drawn = self.local_array("int", 2, 4)
        item = self.let("int", "get_local_id(0)")
        with self.block(f"if ({item} == 0)"):
            ticket = self.let("int", f"draw_ticket({counters}, {self._starts[-1]})")
            earlier = self.variable("int")
            for start in self._starts[1:-1]:
                self.line(f"if ({ticket} >= {start}) {earlier} = {start};")
            self.line(f"{drawn}[0] = {ticket}; {drawn}[1] = {earlier};")
            self._prefetch(ticket, earlier)
            early = [start for start, stage in zip(self._starts, self.stages) if stage.awaiting_items]
            waits = " && ".join(f"{earlier} != {start}" for start in dict.fromkeys(["0", *early]))
            self.line(f"if ({waits}) wait_until_finished({counters}, {earlier});")
        self.line(WHOLE_BARRIER)
        start = self.let("int", f"{drawn}[1]")
        group = self.let("int", f"{drawn}[0] - {start}")
        for name in dict.fromkeys(stage.name for stage in self.stages):
            numbers = [number for number, stage in enumerate(self.stages) if stage.name == name]
            self._call(numbers, start, [group, pool, counters, start], item)
        self.line(WHOLE_BARRIER)
        self.line(f"if ({item} == 0) report_finished({counters}, {self._starts[-1]});")

    def _pool_bytes(self) -> int:
        needed = max(stage.local_bytes for stage in self.stages)
        if self._kind is PAIRED:
            return needed
        self.need(hopper.LARGE_LOCAL_MEMORY)
        # More than half keeps a second group away.
        return max(needed, hopper.LOCAL_BYTES // 2 + 1024)

    def _prefetch(self, ticket: str, earlier: str) -> None:
        """The groups of a stage share out the weights."""
        for start, stage in zip(self._starts, self.stages):
            weights = self._ahead.get(stage)
            if weights and (share := min(weights.nbytes // stage.groups // 16 * 16, MOST_AHEAD_BYTES)):
                self.need(ptx.PREFETCH)
                pointer = self.parameter(weights, "__global half *restrict", weights)
                place = f"(__global const char *){pointer} + ({ticket} - {earlier}) * {share}"
                self.line(f"if ({earlier} == {start}) prefetch_bytes({place}, {share});")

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
    if kernel.awaiting_items:
        wait = "if (earlier && get_local_id(0) == 0) wait_until_finished(counters, earlier);"
        body = body.replace(AWAIT_INPUTS, f"{wait} {ptx.barrier_among(kernel.awaiting_items, 2)}")
    leading = "const int group, __local float4 *pool, __global uint *counters, const int earlier"
    header = f"static inline __attribute__((always_inline)) void stage_{kernel.name}"
    return f"{header}({leading}{parameters}) {{\n{''.join(arrays)}{body}\n}}\n"
