"""Quantised operators. Each is written as dequantize, float operator, quantize, and a pass makes it one node."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, is_float
from ferrule.kinds.base import with_size
from ferrule.ops import Tensor
from ferrule.readers.onnx.dtypes import dtype_of
from ferrule.readers.onnx.operators.layers import conv
from ferrule.readers.onnx.table import operator


def _spread_blocks(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """One entry for each element along `axis`, from one for each block."""
    axis = x.axis(axis)
    ops.check(block_size > 0, "its blocks have a size of {}", block_size)
    blocks = (x.shape[axis] + block_size - 1) // block_size
    fits = parameter.shape == with_size(x.shape, axis, blocks)
    ops.check_sizes(fits, "shape {} does not fit {} in blocks of {}", parameter.shape, x.shape, block_size)
    return ops.take(parameter, ops.arange(x.shape[axis]) / block_size, axis)


def _parameters(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, block_size: int) -> tuple[Any, ...]:
    if not block_size:
        return scale, zero_point, axis
    return tuple(p if p.size == 1 else _spread_blocks(p, x, axis, block_size) for p in (scale, zero_point))


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    if zero_point is None:
        zero_point = ops.tensor(0, dtype_of(output_dtype) if output_dtype else np.uint8)
    real = scale.dtype if scale.dtype.itemsize > 1 and is_float(scale.dtype) else FLOAT32
    real = dtype_of(precision) if precision else real
    x, scale = x.astype(real), scale.astype(real)
    if is_float(zero_point.dtype) and not saturate:
        wide = zero_point.astype(real)
        return ops.quantize(x, *_parameters(x, scale, wide, axis, block_size)).astype(zero_point.dtype)
    return ops.quantize(x, *_parameters(x, scale, zero_point, axis, block_size))


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    q: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    real = dtype_of(output_dtype) if output_dtype else scale.dtype
    zero_point = ops.tensor(0, q.dtype) if zero_point is None else zero_point
    # In float32, because half floats cannot hold every 16-bit integer.
    scale = scale.astype(FLOAT32)
    if block_size > 0 and q.stored.data is not None and q.shape[q.axis(axis)] % block_size == 0:
        return _dequantize_blocks(q, scale, zero_point, q.axis(axis), block_size).astype(real)
    return ops.dequantize(q, *_parameters(q, scale, zero_point, axis, block_size)).astype(real)


def _dequantize_blocks(q: Tensor, scale: Tensor, zero_point: Tensor, axis: int, block_size: int) -> Tensor:
    """With an axis for the blocks, so that no scale is repeated and a pass can keep the weights as they are."""
    blocks = with_size(q.shape, axis, q.shape[axis] // block_size)
    for parameter in (scale, zero_point):
        fits = parameter.size == 1 or parameter.shape == blocks
        ops.check_sizes(fits, "shape {} does not fit {} in blocks of {}", parameter.shape, q.shape, block_size)
    scale, zero_point = (each if each.size == 1 else each.unsqueeze([axis + 1]) for each in (scale, zero_point))
    cut = q.reshape([*blocks[: axis + 1], block_size, *blocks[axis + 1 :]])
    return ops.dequantize(cut, scale, zero_point).reshape(q.shape)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return ops.dynamic_quantize(x)


def per_row(parameter: Tensor) -> Tensor:
    """A left matrix's parameter. A list of them runs down its rows, and one of higher rank is lined up already."""
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter[:, None] if parameter.ndim == 1 else parameter


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return ops.matmul(ops.centered(a, None if a_zero is None else per_row(a_zero)), ops.centered(b, b_zero))


@operator("ConvInteger", forwards_to=conv)
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    w_zero = None if w_zero is None else w_zero.reshape([-1, *[1] * (w.ndim - 1)])
    return conv(ops.centered(x, x_zero), ops.centered(w, w_zero), **attributes)


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    left = ops.dequantize(a, per_row(a_scale.astype(FLOAT32)), per_row(a_zero))
    right = ops.dequantize(b, b_scale.astype(FLOAT32), b_zero)
    return ops.quantize(ops.matmul(left, right), per_row(scale.astype(FLOAT32)), per_row(zero))


@operator("QLinearConv", forwards_to=conv)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    real_bias = None if bias is None else ops.dequantize(bias, x_scale.reshape(()) * w_scale, axis=0)
    y = conv(ops.dequantize(x, x_scale, x_zero), ops.dequantize(w, w_scale, w_zero, axis=0), real_bias, **attributes)
    return ops.quantize(y, scale, zero)
