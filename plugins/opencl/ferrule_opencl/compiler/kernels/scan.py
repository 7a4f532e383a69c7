"""A running total. One work-item goes along each line."""

from __future__ import annotations

from ferrule.plugin import ScanAttrs
from ferrule_opencl.compiler.codegen import scalar
from ferrule_opencl.compiler.codegen.expression import fetch, write
from ferrule_opencl.compiler.codegen.indexing import around, coordinates, offset_of, row_major
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import c_type
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target


def scan(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("scan", step, target)
    attrs = ScanAttrs.of(node)
    dtype, op = node.output.dtype, "add" if attrs.op == "sum" else "mul"
    outer, length, inner = shape = around(node.output.shape, attrs.axis)
    before, after = coordinates(kernel.launch_items(outer * inner), (outer, inner))
    total = kernel.variable(c_type(dtype), "0" if op == "add" else "1")
    with kernel.loop(length) as count:
        position = f"{length - 1} - {count}" if attrs.reverse else count
        index = offset_of((before, position, after), row_major(shape))
        (element,) = fetch(kernel, node.inputs[0], index)
        previous = kernel.let(c_type(dtype), total)
        kernel.line(f"{total} = {scalar.apply(kernel, op, dtype, previous, element)};")
        write(kernel, index, [previous if attrs.exclusive else total])
    return [kernel]
