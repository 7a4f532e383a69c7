"""Reductions, argmax and softmax."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ferrule_nnapi.codes import MAX_RANK, Op
from ferrule_nnapi.lowering.builder import Builder, Step, Unsupported, constant, reshape, with_size, within_rank
from ferrule_nnapi.lowering.convolution import dense
from ferrule_nnapi.lowering.elementwise import check_fixed_output
from ferrule_nnapi.model import INT32, Operand, Quant

_REDUCTIONS = {
    "sum": Op.REDUCE_SUM,
    "prod": Op.REDUCE_PROD,
    "max": Op.REDUCE_MAX,
    "min": Op.REDUCE_MIN,
    "mean": Op.MEAN,
}
#: So many bytes can be summed in an int32.
_MAX_SUMMED = 2**23


def reduce(builder: Builder, step: Step) -> Operand:
    (x,), name, axes = step.inputs, step.attrs["op"], step.attrs["axes"]
    if step.quantized and name in ("mean", "sum"):
        return _quantized_sum(builder, step)
    if step.quantized and x.quant != step.result.quant:
        raise Unsupported(f"NNAPI's quantised {name} cannot change the scale")
    op = _REDUCTIONS[name]
    keep_axes = 1 if op is Op.MEAN else True  # MEAN alone takes an integer
    if axes and len(x.shape) <= MAX_RANK:
        return builder.emit(op, [x, axes, keep_axes], x, step.result.shape)
    for axis in axes:
        flat, middle = within_rank(x, axis)
        reduced = builder.emit(op, [flat, [middle], keep_axes], x, with_size(flat.shape, middle, 1))
        x = reshape(reduced, with_size(x.shape, axis, 1))
    return x


def _quantized_sum(builder: Builder, step: Step) -> Operand:
    """A depthwise convolution by ones, because MEAN cannot change the scale and REDUCE_SUM is for floats."""
    (x,), axes = step.inputs, step.attrs["axes"]
    count = x.size // step.result.size
    if not axes or axes[-1] - axes[0] != len(axes) - 1 or count > _MAX_SUMMED:
        raise Unsupported("NNAPI sums quantised numbers only over one run of neighbouring axes")
    batch, channels = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    window = x.shape[axes[0]], count // x.shape[axes[0]]
    weight = float(np.float32(1 / count if step.attrs["op"] == "mean" else 1))
    ones = constant(np.ones((*window, 1, channels), x.dtype), Quant(weight, 0))
    bias = constant(np.zeros(channels, INT32), Quant(x.quant.scale * weight, 0))
    inputs = [reshape(x, (batch, *window, channels)), ones, bias]
    result = replace(step.result, shape=(batch, 1, 1, channels))
    return dense(builder, replace(step, inputs=inputs, result=result), groups=channels)


def argreduce(builder: Builder, step: Step) -> Operand:
    if step.attrs["last"]:
        raise Unsupported("NNAPI cannot give the last of several extremes")
    x, axis = within_rank(step.inputs[0], step.attrs["axis"])
    op = Op.ARGMAX if step.attrs["op"] == "max" else Op.ARGMIN
    shape = x.shape[:axis] + x.shape[axis + 1 :] or (1,)
    return builder.emit(op, [x, axis], Operand(INT32, shape), bound=x.shape[axis])


def softmax(builder: Builder, step: Step) -> Operand:
    x, axis = within_rank(step.inputs[0], step.attrs["axis"])
    op = Op.LOG_SOFTMAX if step.attrs["log"] else Op.SOFTMAX
    check_fixed_output(op, step.result)
    implied = op is Op.SOFTMAX and axis == len(x.shape) - 1  # which devices before level 29 need
    return builder.emit(op, [x, 1.0] if implied else [x, 1.0, axis], step.result, x.shape)
