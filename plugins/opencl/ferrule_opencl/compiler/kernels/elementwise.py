"""A step of pointwise nodes alone."""

from __future__ import annotations

from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.expression import compute
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.sizes import divides
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target


def elementwise(step: Step, target: Target) -> list[Kernel]:
    kernel = Kernel(step.last.kind, step, target)
    width = 4 if divides(4, step.result.size) else 1
    index = kernel.index(f"{kernel.launch_items(step.result.size // width)} * {width}")
    access.store(kernel, step.storage.tensor(step.result), index, compute(kernel, step.last, index, width))
    return [kernel]
