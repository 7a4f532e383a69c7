"""A `quantized` node as its parts, for when only the sizes show that the integer kernel does not suit it."""

from __future__ import annotations

import numpy as np

from ferrule.plugin import ClipAttrs, Node, Quantized, Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.parts import emit
from ferrule_cpu.general.types import FLOAT32
from ferrule_cpu.integer.grids import data_of


def lower_through_floats(draft: Draft, node: Node) -> None:
    """The first two operands are 8-bit, and a third is a constant bias."""
    pieces, y = Quantized.of(node), node.output
    reals = [
        emit(draft, "dequantize", [o.tensor, o.scale, o.zero_point], Value(FLOAT32, o.tensor.shape))
        for o in pieces.operands[:2]
    ]
    for bias in pieces.operands[2:]:
        steps = data_of(bias.tensor).astype(np.float32) - data_of(bias.zero_point).astype(np.float32)
        reals.append(Value(FLOAT32, steps.shape, steps * data_of(bias.scale)))
    result = emit(draft, pieces.kind, reals, Value(FLOAT32, y.shape), pieces.attrs)
    result = emit(draft, "map", [result], Value(FLOAT32, y.shape), ClipAttrs(min=pieces.clip[0], max=pieces.clip[1]))
    if pieces.output:
        emit(draft, "quantize", [result, pieces.output.scale, pieces.output.zero_point], y)
    else:
        draft.alias(y, result)
