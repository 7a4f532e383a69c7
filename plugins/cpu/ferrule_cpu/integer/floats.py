"""A `quantized` node as its parts, for when only the sizes show that the integer kernel does not suit it."""

from __future__ import annotations

import numpy as np

from ferrule.plugin import Node, Quantized, Value
from ferrule_cpu.general.parts import emit
from ferrule_cpu.general.types import FLOAT32
from ferrule_cpu.integer.grids import data_of
from ferrule_cpu.plan import Plan


def lower_through_floats(plan: Plan, node: Node) -> None:
    """The first two operands are 8-bit, and a third is a constant bias."""
    pieces, y = Quantized.of(node), node.output
    reals = [
        emit(plan, "dequantize", [o.tensor, o.scale, o.zero_point], Value(FLOAT32, o.tensor.shape))
        for o in pieces.operands[:2]
    ]
    for bias in pieces.operands[2:]:
        steps = data_of(bias.tensor).astype(np.float32) - data_of(bias.zero_point).astype(np.float32)
        reals.append(Value(FLOAT32, steps.shape, steps * data_of(bias.scale)))
    result = emit(plan, pieces.kind, reals, Value(FLOAT32, y.shape), **pieces.attrs)
    result = emit(plan, "map", [result], Value(FLOAT32, y.shape), op="clip", min=pieces.clip[0], max=pieces.clip[1])
    if pieces.output:
        emit(plan, "quantize", [result, pieces.output.scale, pieces.output.zero_point], y)
    else:
        plan.alias(y, result)
