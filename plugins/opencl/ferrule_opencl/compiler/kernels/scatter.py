"""A copy of a tensor, and then updates to its rows."""

from __future__ import annotations

import math

from ferrule.plugin import ScatterAttrs
from ferrule_opencl.compiler.codegen import access, scalar
from ferrule_opencl.compiler.codegen.expression import checked_index, fetch
from ferrule_opencl.compiler.codegen.indexing import coordinates
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.sizes import fixed_or
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target


def scatter(step: Step, target: Target) -> list[Kernel]:
    node, result = step.node, DeviceTensor(step.result)
    x, indices, updates = node.inputs
    op = ScatterAttrs.of(node).op
    copy = Kernel("copy", step, target)
    index = copy.launch_items(x.size)
    access.store(copy, result, index, fetch(copy, x, index))

    # Each element has one owner, which goes through all of the updates in order, so none of them race.
    kernel = Kernel("scatter", step, target)
    inner = math.prod(x.shape[1:])
    owners = max(1, min(target.busy_items // fixed_or(inner, 64), 256)) if target.vendor.parallel_groups else 1
    owner, column = map(kernel.index, coordinates(kernel.launch_items(owners * inner), (owners, inner)))
    with kernel.loop(indices.size) as update:
        row = checked_index(kernel, node, update)
        with kernel.block(f"if ({row} % {owners} == {owner})"):
            place = kernel.index(f"{row} * {inner} + {column}")
            (new,) = fetch(kernel, updates, f"{update} * {inner} + {column}")
            if op != "set":
                new = scalar.apply(kernel, op, x.dtype, access.load(kernel, result, place), new)
            access.store(kernel, result, place, [new])
    return [copy, kernel]
