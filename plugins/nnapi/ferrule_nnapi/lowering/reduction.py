"""Reductions, argmax and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.plugin import ArgreduceAttrs, ReduceAttrs, SoftmaxAttrs
from ferrule_nnapi.codes import MAX_RANK, Op
from ferrule_nnapi.lowering.builder import (
    ModelBuilder,
    OpArgument,
    RuleRequest,
    Unsupported,
    constant,
    reshape,
    with_size,
    within_rank,
)
from ferrule_nnapi.lowering.convolution import unstrided_conv
from ferrule_nnapi.lowering.elementwise import allowed_output, binary, rescaled
from ferrule_nnapi.model import FLOAT32, INT32, NnapiOperand, Quant

_REDUCTIONS = {
    "sum": Op.REDUCE_SUM,
    "prod": Op.REDUCE_PROD,
    "max": Op.REDUCE_MAX,
    "min": Op.REDUCE_MIN,
    "mean": Op.MEAN,
}
#: So many bytes can be summed in an int32.
_MAX_SUMMED = 2**23


def reduce(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    (x,), attrs = request.inputs, ReduceAttrs.of(request)
    name, axes = attrs.op, attrs.axes
    if request.quantized and name in ("mean", "sum"):
        return _quantized_sum(builder, request)
    if name == "mean" and request.exact and x.dtype == FLOAT32:  # a driver's MEAN may multiply by a reciprocal
        total = _reduced(builder, Op.REDUCE_SUM, x, axes)
        return binary(builder, Op.DIV, total, constant(np.float32(x.size // total.size)))
    return rescaled(builder, request, _reduced(builder, _REDUCTIONS[name], x, axes), rounded=False)


def _reduced(builder: ModelBuilder, op: Op, x: NnapiOperand, axes: Sequence[int]) -> NnapiOperand:
    keep_axes = 1 if op is Op.MEAN else True  # MEAN alone takes an integer
    if axes and len(x.shape) <= MAX_RANK:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        return builder.emit(op, [x, axes, keep_axes], x, shape)
    for axis in axes:
        flat, middle = within_rank(x, axis)
        reduced = builder.emit(op, [flat, [middle], keep_axes], x, with_size(flat.shape, middle, 1))
        x = reshape(reduced, with_size(x.shape, axis, 1))
    return x


def as_windows(x: NnapiOperand, axes: Sequence[int]) -> NnapiOperand:
    """Bytes as images whose height and width are `axes`."""
    count = math.prod(x.shape[axis] for axis in axes)
    if not axes or axes[-1] - axes[0] != len(axes) - 1 or count > _MAX_SUMMED:
        raise Unsupported("NNAPI sums quantised numbers only over one run of neighbouring axes")
    batch, channels = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    return reshape(x, (batch, x.shape[axes[0]], count // x.shape[axes[0]], channels))


def _quantized_sum(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    """A depthwise convolution by ones, because MEAN cannot change the scale and REDUCE_SUM is for floats."""
    (x,), attrs = request.inputs, ReduceAttrs.of(request)
    image = as_windows(x, attrs.axes)
    batch, *window, channels = image.shape
    count = math.prod(window)
    weight = float(np.float32(1 / count if attrs.op == "mean" else 1))
    ones = constant(np.ones((*window, 1, channels), x.dtype), Quant(weight, 0))
    bias = constant(np.zeros(channels, INT32), Quant(x.quant.scale * weight, 0))
    inputs = [image, ones, bias]
    result = replace(request.result, shape=(batch, 1, 1, channels))
    return unstrided_conv(builder, replace(request, inputs=inputs, result=result), groups=channels)


def argreduce(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    attrs = ArgreduceAttrs.of(request)
    if attrs.last:
        raise Unsupported("NNAPI cannot give the last of several extremes")
    x, axis = within_rank(request.inputs[0], attrs.axis)
    op = Op.ARGMAX if attrs.op == "max" else Op.ARGMIN
    shape = x.shape[:axis] + x.shape[axis + 1 :] or (1,)
    return builder.emit(op, [x, axis], NnapiOperand(INT32, shape), bound=x.shape[axis])


def softmax(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    attrs = SoftmaxAttrs.of(request)
    x, axis = within_rank(request.inputs[0], attrs.axis)
    op = Op.LOG_SOFTMAX if attrs.log else Op.SOFTMAX
    implied = op is Op.SOFTMAX and axis == len(x.shape) - 1  # which devices before level 29 need
    arguments: list[OpArgument] = [x, 1.0] if implied else [x, 1.0, axis]
    return rescaled(builder, request, builder.emit(op, arguments, allowed_output(op, request.result), x.shape))
