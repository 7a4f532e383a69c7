"""New entries for a cache, after a copy of the old ones unless it is written in place."""

from __future__ import annotations

from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.expression import fetch, raise_flag
from ferrule_opencl.compiler.codegen.indexing import coordinates, offset_of, row_major
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.sizes import divides
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target


def cache_write(step: Step, target: Target) -> list[Kernel]:
    width = 4 if divides(4, step.result.shape[-1]) else 1
    entries = _write_entries(Kernel("cache_write", step, target), width)
    if step.result in step.storage.in_place:
        return [entries]
    return [_copy(Kernel("copy", step, target), width), entries]


def _copy(kernel: Kernel, width: int) -> Kernel:
    """Zeros follow the old entries."""
    cache, result = kernel.step.node.inputs[0], kernel.step.result
    held = cache.shape[2]
    index = kernel.index(f"{kernel.launch_items(result.size // width)} * {width}")
    sequence, head, position, channel = map(kernel.index, coordinates(index, result.shape))
    source = offset_of((sequence, head, f"min({position}, {held - 1})", channel), row_major(cache.shape))
    elements = [f"{position} < {held} ? {element} : 0" for element in fetch(kernel, cache, source, width)]
    access.store(kernel, DeviceTensor(result), index, elements)
    return kernel


def _write_entries(kernel: Kernel, width: int) -> Kernel:
    node, result = kernel.step.node, kernel.step.result
    _, x, positions = node.inputs
    index = kernel.index(f"{kernel.launch_items(x.size // width)} * {width}")
    sequence, token, head, channel = map(kernel.index, coordinates(index, x.shape))
    (first,) = fetch(kernel, positions, sequence)
    position = kernel.let("long", f"(long){first} + {token}")
    elements = fetch(kernel, x, index, width)
    with kernel.block(f"if ({position} >= 0 && {position} < {result.shape[2]})"):
        place = offset_of((sequence, head, f"(int){position}", channel), row_major(result.shape))
        access.store(kernel, DeviceTensor(result), kernel.index(place), elements)
    with kernel.block("else"):
        raise_flag(kernel, node)
    return kernel
