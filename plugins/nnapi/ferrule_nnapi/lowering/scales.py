"""Changes the scale of a tensor of bytes, in integers, since many accelerators have no floats.

In Ferrule's graph, each reader of the bytes says what they stand for. In NNAPI the tensor itself does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ferrule_nnapi.codes import MAX_RANK, Fuse, Op
from ferrule_nnapi.lowering.builder import ModelBuilder, OpArgument, Unsupported, constant, reshape
from ferrule_nnapi.model import FLOAT32, INT8, INT32, NnapiOperand, Quant, Shape

#: Older builds of Android's depthwise kernel keep a pixel's sums in a buffer of this length.
MAX_CHANNELS = 2048
SMALLEST_SCALE = float(np.finfo(FLOAT32).tiny)
#: The stored weight. The larger it is, the finer are the steps of the bias.
_WEIGHT = 127
#: The products and the bias each get half of an int32's range.
_LARGEST_SUM = 2**30
#: How far the rounding of the bias may move a result, in steps of the output.
_LARGEST_DRIFT = 0.25


class SummedWindows(NamedTuple):
    """The patches of an image that are summed, without pads. `shape` is that of the sums, at any rank."""

    size: Sequence[int]
    strides: Sequence[int]
    shape: Shape


def to_float(builder: ModelBuilder, x: NnapiOperand) -> NnapiOperand:
    return builder.each(Op.DEQUANTIZE, x, like=NnapiOperand(FLOAT32, x.shape))


def with_sign(x: NnapiOperand, dtype: np.dtype) -> NnapiOperand:
    """The numbers of a constant or an input, as int8 or uint8. For an input, the host does it on each run."""
    if x.dtype == dtype:
        return x
    if x.computed:
        raise Unsupported("NNAPI's quantised operations do not mix int8 and uint8")
    data = None if x.data is None else (x.data.view(np.uint8) ^ 128).view(dtype)
    return replace(x, dtype=dtype, quant=other_sign(x), data=data)


def other_sign(x: NnapiOperand) -> Quant:
    return Quant(x.quant.scale, x.quant.zero + (128 if x.dtype == INT8 else -128))


def relabel(builder: ModelBuilder, x: NnapiOperand, quant: Quant) -> NnapiOperand:
    """The same bytes, standing for other numbers."""
    if x.quant == quant:
        return x
    if not x.computed:
        return replace(x, quant=quant)
    return multiply_add(builder, x, 1.0, x.quant.zero - quant.zero, quant)


def requantize(builder: ModelBuilder, x: NnapiOperand, quant: Quant) -> NnapiOperand:
    """The same numbers, rounded to another scale."""
    if x.quant == quant:
        return x
    result = multiply_add(builder, x, x.quant.scale / quant.scale, 0.0, quant)
    builder.requantized[result.base or result] = x
    return result


def multiply_add(
    builder: ModelBuilder,
    x: NnapiOperand,
    slope: ArrayLike,
    offset: ArrayLike,
    quant: Quant,
    windows: SummedWindows | None = None,
) -> NnapiOperand:
    """`round((x - its zero) * slope + offset) + quant.zero` on the stored numbers, as a depthwise convolution.

    `slope` and `offset` are numbers, or rows that repeat along the flattened `x`. With `windows`, the products
    in each are summed first.
    """
    slopes, offsets = np.broadcast_arrays(np.atleast_1d(slope), np.atleast_1d(offset))
    image = x if windows else _as_image(x, slopes.size)
    size, strides, shape = windows or SummedWindows((1, 1), (1, 1), x.shape)
    batch, *sides, channels = image.shape
    weight = min(_WEIGHT, _LARGEST_SUM // (255 * math.prod(size)))
    if not weight:
        raise Unsupported("it sums too many bytes for NNAPI's 32-bit integers")
    # What one unit of the sum is worth, in steps of the output.
    units = np.where(slopes == 0, 1, np.abs(slopes)) / weight
    bias = np.rint(offsets / units)
    weight_scales = units * quant.scale / x.quant.scale
    scales = np.concatenate([weight_scales, units * quant.scale])
    fits = (np.abs(bias) < _LARGEST_SUM) & (np.abs(bias * units - offsets) < _LARGEST_DRIFT) & (units < 2**7)
    if not (fits.all() and scales.min() >= SMALLEST_SCALE and scales.max() <= 1 / SMALLEST_SCALE):
        raise Unsupported("its scales are too far apart for NNAPI's integer arithmetic")

    stored = np.broadcast_to(np.sign(slopes) * weight, (1, *size, channels)).astype(INT8)
    if (units == units[0]).all():
        weight_scale = float(np.float32(weight_scales[0]))
        weights = with_sign(constant(stored, Quant(weight_scale, 0)), x.dtype)
        bias_quant = Quant(x.quant.scale * weight_scale, 0)
    else:
        bias_quant = Quant(0.0, 0)
        weights = replace(constant(stored, bias_quant), channel_scales=(3, tuple(weight_scales.tolist())))
    biases = constant(np.broadcast_to(bias, channels).astype(INT32), bias_quant)
    pads, multiplier = (0, 0, 0, 0), 1
    arguments: list[OpArgument] = [image, weights, biases, *pads, *reversed(strides), multiplier, Fuse.NONE]
    sides = [(side - taps) // stride + 1 for side, taps, stride in zip(sides, size, strides)]
    output = NnapiOperand(x.dtype, (batch, *sides, channels), quant)
    return reshape(builder.emit(Op.DEPTHWISE_CONV_2D, arguments, output), shape)


def _as_image(x: NnapiOperand, period: int) -> NnapiOperand:
    """`x` at rank 4, with channels along which a row of `period` numbers can lie."""
    shape = (x.base or x).shape
    if shape[-1] > MAX_CHANNELS or period not in (1, shape[-1]):
        shape = (x.size // period, period)
    leading, kept = shape[: 1 - MAX_RANK], shape[1 - MAX_RANK :]
    return reshape(x, (math.prod(leading), *(1,) * (MAX_RANK - 1 - len(kept)), *kept))
