"""From steps to built kernels that the device can launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ferrule.plugin import DeviceError
from ferrule_opencl.codegen.kernel import Kernel
from ferrule_opencl.compiler import Compiler
from ferrule_opencl.kernels import generate, is_product
from ferrule_opencl.kernels.product.operands import other_problems
from ferrule_opencl.kernels.product.tiles import Tile, ranked_tiles
from ferrule_opencl.steps import Step
from ferrule_opencl.target import Target


def plan_kernels(steps: Sequence[Step], tuned: Mapping[Step, Tile], compiler: Compiler, target: Target) -> list[Kernel]:
    kernels = {step: generate(step, target, tuned.get(step)) for step in steps}
    spares = [kernel for step in steps for kernel in _for_other_lengths(step, target)]
    while True:
        built = compiler.build([*(kernel for own in kernels.values() for kernel in own), *spares])
        # Only the built kernel knows its limit, which falls as it takes more registers.
        too_wide = {k.step: k for own in kernels.values() for k in own if k.group_size > built[k.name].max_group}
        if not too_wide:
            return [kernel for own in kernels.values() for kernel in own]
        for step in steps:
            if kernel := too_wide.get(step) or too_wide.get(step.feeder or step):
                kernels[step] = generate(step, _narrowed(kernel, built[kernel.name].max_group))


def _for_other_lengths(step: Step, target: Target) -> list[Kernel]:
    problems = other_problems(step, target) if is_product(step) else []
    return [kernel for problem in problems for kernel in generate(step, target, ranked_tiles(problem, target)[0])]


def _narrowed(kernel: Kernel, max_group: int) -> Target:
    if max_group < 1:
        raise DeviceError(f"The kernel for node {kernel.step.node.name!r} is too large for {kernel.target.name}.")
    return replace(kernel.target, max_group=max_group)
