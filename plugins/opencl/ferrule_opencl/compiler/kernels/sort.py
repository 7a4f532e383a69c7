"""A merge sort in which each element finds its own place, by counting those that come before it."""

from __future__ import annotations

from ferrule.plugin import Node, SortAttrs, Value, smaller
from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.expression import fetch
from ferrule_opencl.compiler.codegen.indexing import around, coordinates, offset_of
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import INT32, is_c_float
from ferrule_opencl.compiler.codegen.sizes import is_number
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: Sorting starts with runs of this length, ordered by counting.
FIRST_RUN = 64
#: How many sorted runs each later pass merges into one.
RUNS_MERGED = 8
#: A free length takes a first, a middle and a last pass even when it is short. More passes then need no new program.
FREE_LENGTH_PASSES = 3


def sort(step: Step, target: Target) -> list[Kernel]:
    """A kernel for each pass."""
    x = step.node.inputs[0]
    length = x.shape[SortAttrs.of(step.node).axis]
    fewest_passes = 1 if is_number(length) else FREE_LENGTH_PASSES
    kernels: list[Kernel] = []
    source, run = None, 1
    while True:
        merged = FIRST_RUN if source is None else run * RUNS_MERGED
        is_last = len(kernels) + 1 >= fewest_passes and merged >= length
        scratch = None if is_last else (DeviceTensor(Value(x.dtype, x.shape)), DeviceTensor(Value(INT32, x.shape)))
        kernels.append(_sort_pass(Kernel("sort", step, target), source, scratch, (run, merged)))
        if scratch is None:
            return kernels
        source, run = scratch, merged


#: Partly sorted values, and the position that each came from.
Keyed = tuple[DeviceTensor, DeviceTensor]


def _sort_pass(kernel: Kernel, source: Keyed | None, scratch: Keyed | None, runs: tuple[int, int]) -> Kernel:
    """Merge sorted runs of one length into runs of another.

    It reads the node's input without `source`, and writes its outputs without `scratch`.
    """
    node = kernel.step.node
    x, axis = node.inputs[0], SortAttrs.of(node).axis
    _, length, inner = shape = around(x.shape, axis)
    # A chain's source would follow the number of passes.
    kernel.can_chain = is_number(length)
    # As arguments, so that the later passes share a source.
    run, merged = (kernel.size("run", runs[0]), kernel.size("merged", smaller(runs[1], length))) if source else runs
    before, position, after = map(kernel.index, coordinates(kernel.launch_items(x.size), shape))

    def at(place: str, size: int = length) -> str:
        return offset_of((before, place, after), (size * inner, inner, 1))

    def element(place: str) -> str:
        return access.load(kernel, source[0], at(place)) if source else fetch(kernel, x, at(place))[0]

    own = element(position)
    first = kernel.index(f"{position} - {position} % {merged}")
    rank = kernel.variable("int", first)
    # In each run that is merged, bisection finds how many elements go before this one.
    with kernel.loop(kernel.index(f"min({first} + {merged}, {length})"), first, run) as start:
        low = kernel.variable("int", start)
        high = kernel.variable("int", f"min({start} + {run}, {length})")
        with kernel.block(f"while ({low} < {high})"):
            middle = kernel.let("int", f"{low} + ({high} - {low}) / 2")
            other = element(middle)
            # Equal elements keep their order.
            ahead = f"{middle} < {position} ? !({_precedes(node, own, other)}) : {_precedes(node, other, own)}"
            kernel.line(f"if ({ahead}) {low} = {middle} + 1; else {high} = {middle};")
        kernel.line(f"{rank} += {low} - {start};")
    origin = access.load(kernel, source[1], at(position)) if source else position
    kept = length if scratch else node.output.shape[axis]
    with kernel.block(f"if ({rank} < {kept})"):
        for tensor, stored in zip(scratch or map(DeviceTensor, node.outputs), (own, origin)):
            access.store(kernel, tensor, at(rank, kept), [stored])
    return kernel


def _precedes(node: Node, first: str, second: str) -> str:
    low, high = (second, first) if SortAttrs.of(node).descending else (first, second)
    if is_c_float(node.output.dtype):
        return f"({low} < {high} || (isnan({high}) && !isnan({low})))"
    return f"{low} < {high}"
