"""Quantised convolutions and matrix products with constant weights."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ferrule.plugin import ConvAttrs, Node, Operand, Quantized, QuantizedAttrs, Value, hint
from ferrule_cpu.draft import Draft
from ferrule_cpu.integer.floats import lower_through_floats
from ferrule_cpu.integer.grids import FLIPS, data_of, has_constant_grid, has_one_grid, is_8_bit, result_grid
from ferrule_cpu.integer.weights import IntegerWeights, pack_channels, pack_dense, pack_depthwise
from ferrule_cpu.native import enum, supports
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import Length, divide_up

#: A sum of this many products of two 9-bit differences still fits in 32 bits.
LONGEST_SUM = 2**31 // 255**2
#: The least pixels, and groups of four inputs, for which AMX is used.
AMX_LEAST_PIXELS, AMX_LEAST_QUADS = 5, 16
MOST_SCRATCH = 16 << 20


class IntegerAxis(NamedTuple):
    """C's `struct integer_axis`. The defaults are those of a matrix product, which is a convolution with one tap."""

    size: Length
    new_size: Length
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Length = 0


def _is_layer(node: Node) -> bool:
    if QuantizedAttrs.of(node).kind not in ("conv", "matmul"):
        return False
    pieces = Quantized.of(node)
    x, w, *_ = pieces.operands
    if not all(other.tensor.data is not None and has_constant_grid(other) for other in pieces.operands[1:]):
        return False
    shape = w.tensor.shape
    return (
        is_8_bit(x)
        and is_8_bit(w)
        and (len(shape) == 4 if pieces.kind == "conv" else len(shape) == 2)
        and w.tensor.size // shape[-1] <= LONGEST_SUM
        and all(parameter.size == parameter.shape[-1] for parameter in (w.scale, w.zero_point))
        and all(parameter.data is None or parameter.size == 1 for parameter in (x.scale, x.zero_point))
        and (pieces.output is None or has_one_grid(pieces.output))
    )


def _packed(draft: Draft, w: Operand[Value], groups: int, is_depthwise: bool) -> IntegerWeights:
    weights, zero_point = data_of(w.tensor), data_of(w.zero_point)

    def pack() -> IntegerWeights:
        if is_depthwise:
            return pack_depthwise(draft.kernels, weights, zero_point)
        return pack_dense(draft, weights, zero_point, groups)

    return draft.packed(w.tensor, ("integer", groups, zero_point.tobytes()), pack)


def _kind_of_zeros(zeros: np.ndarray) -> int:
    if (zeros != zeros[0]).any():
        return enum("MANY_ZEROS")
    return enum("ONE_ZERO" if zeros[0] else "NO_ZERO")


def _suits_amx(draft: Draft, packed: IntegerWeights, pixels: Length, w: Value) -> bool:
    """It takes a patch in equal steps of up to 64 bytes, and costs as much for a short step or a few rows."""
    quads = divide_up(w.size // w.shape[-1], 4)
    has_long_steps = quads >= AMX_LEAST_QUADS and any(quads % step == 0 for step in range(8, 17))
    is_able = packed.method == "quads" and draft.kernels.has("integer_dense_amx")
    return has_long_steps and is_able and supports("amx") and pixels >= AMX_LEAST_PIXELS


def _geometry(pieces: Quantized, y: Value) -> tuple[Length, IntegerAxis, IntegerAxis]:
    """The batch, and the axes down and across."""
    if pieces.kind == "matmul":
        pixels = math.prod(y.shape[:-1])
        return 1, IntegerAxis(1, 1), IntegerAxis(pixels, pixels)
    x, w = (operand.tensor for operand in pieces.operands[:2])
    attrs = ConvAttrs.of(pieces)
    befores = [before for before, _ in attrs.pads]
    down, across = map(IntegerAxis, x.shape[1:3], y.shape[1:3], w.shape, attrs.strides, attrs.dilations, befores)
    return x.shape[0], down, across


def _needs_huge_scratch(draft: Draft, kernel: str, x: Value, down: IntegerAxis, across: IntegerAxis) -> bool:
    """A depthwise layer does if its strides or dilations are far larger than the image."""
    axes = {name: IntegerAxis(*map(hint, axis))._asdict() for name, axis in (("down", down), ("across", across))}
    scratch = draft.processor.scratch_bytes(kernel, batch=1, groups=hint(x.shape[-1]), **axes)
    return scratch > MOST_SCRATCH and scratch > x.nbytes


@lowers("quantized", when=_is_layer)
def lower_layer(draft: Draft, node: Node) -> None:
    pieces, y = Quantized.of(node), node.output
    x, w, *_ = pieces.operands
    if x.scale.size > 1 or x.zero_point.size > 1:  # computed for each row: whether it is so can depend on the sizes
        lower_through_floats(draft, node)
        return
    groups = ConvAttrs.of(pieces).groups if pieces.kind == "conv" else 1
    depth, filters = w.tensor.shape[-2], w.tensor.shape[-1] // groups
    is_depthwise = groups > 1 and depth == filters == 1
    packed = _packed(draft, w, groups, is_depthwise)
    batch, down, across = _geometry(pieces, y)
    if is_depthwise:
        kernel = f"integer_depthwise_{packed.method}"
        if _needs_huge_scratch(draft, kernel, x.tensor, down, across):
            lower_through_floats(draft, node)
            return
    else:
        amx = _suits_amx(draft, packed, math.prod(y.shape[:-1]), w.tensor)
        kernel = f"integer_dense_{'amx' if amx else packed.method}"
    draft.step(
        kernel,
        x=x.tensor,
        x_scale=x.scale,
        x_zero=x.zero_point,
        weights=packed.weights,
        channels=pack_channels(pieces, packed, 1 if is_depthwise else groups, draft.lanes),
        y=y,
        x_flip=FLIPS[x.tensor.dtype],
        batch=batch,
        down=down._asdict(),
        across=across._asdict(),
        groups=groups,
        depth=depth,
        filters=filters,
        weight_zeros=_kind_of_zeros(packed.zeros),
        gives_floats=pieces.output is None,
        grid=result_grid(pieces),
    )
