"""Convolution, pooling and matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import is_float
from ferrule.kinds.heavy import span
from ferrule.ops import Tensor, channels_first, channels_last
from ferrule.ops.layers import Padding
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator

Ints = Sequence[int]


def pairs(pads: Sequence[Any]) -> list[tuple[Any, Any]]:
    """ONNX lists every axis's leading pad, then every trailing one."""
    half = len(pads) // 2
    return ops.paired("leading and trailing pads", pads[:half], pads[half:])


def padding(auto_pad: str, pads: Ints) -> Padding:
    if auto_pad in ("NOTSET", ""):
        return pairs(pads) or "valid"
    return auto_pad.lower()


def _geometry(strides: Ints, dilations: Ints, auto_pad: str, pads: Ints) -> dict[str, Any]:
    return {"strides": strides, "dilations": dilations, "pads": padding(auto_pad, pads)}


def filters_last(w: Tensor) -> Tensor:
    """Weights [O, C/groups, *window] as the graph has them."""
    return w.transpose([*range(2, w.ndim), 1, 0])


def _check_window(kernel_shape: Ints, w: Tensor) -> None:
    fits = w.ndim > 2 and (not kernel_shape or tuple(kernel_shape) == w.shape[2:])
    ops.check(fits, "kernel_shape {} does not fit weights {}", kernel_shape, w.shape)


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    _check_window(kernel_shape, w)
    geometry = _geometry(strides, dilations, auto_pad, pads)
    return channels_first(ops.conv(channels_last(x), filters_last(w), bias, groups=group, **geometry))


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    _check_window(kernel_shape, w)
    channels, per_group, *window = w.shape
    rank = len(window)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    extra = output_padding or (0,) * rank
    crops: list[tuple[Any, Any]] = pairs(pads) if pads and auto_pad != "VALID" else [(0, 0)] * rank
    ops.paired("axes, strides, dilations and pads", window, x.shape[2:], strides, dilations, extra, crops)
    ops.check(not output_shape or len(output_shape) >= rank, "output_shape {} has too few axes", output_shape)
    ops.check(group >= 1, "it has {} groups", group)
    if output_shape or auto_pad.startswith("SAME"):
        crops = []
        for axis, (size, stride) in enumerate(zip(x.shape[2:], strides)):
            whole = (size - 1) * stride + span(window[axis], dilations[axis]) + extra[axis]
            wanted = output_shape[axis - rank] if output_shape else min(size * stride, whole)
            side = "same_upper" if auto_pad == "SAME_UPPER" else "same_lower"
            before, after = ops.split_padding(max(whole - wanted, 0), side)
            crops.append((before, after + min(whole - wanted, 0)))
    crops = [(before, after - added) for (before, after), added in zip(crops, extra)]
    grouped = w.reshape([group, channels // group, per_group, *window]).transpose([*range(3, rank + 3), 1, 0, 2])
    w = grouped.reshape([*window, channels // group, group * per_group])
    y = ops.conv_transpose(channels_last(x), w, bias, strides=strides, dilations=dilations, pads=crops, groups=group)
    return channels_first(y)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    geometry = _geometry(strides, dilations, auto_pad, pads)
    geometry |= {"ceil_mode": bool(ceil_mode), "count_pads": bool(count_include_pad)}
    y = ops.pool("average", channels_last(x), kernel_shape, **geometry)
    return channels_first(y)


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    node: OnnxNode,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> tuple[Tensor, ...]:
    geometry = _geometry(strides, dilations, auto_pad, pads)
    geometry["ceil_mode"] = bool(ceil_mode)
    if node.wants(1):
        return tuple(ops.indexed_pool(x, kernel_shape, column_major=bool(storage_order), **geometry))
    return (channels_first(ops.pool("max", channels_last(x), kernel_shape, **geometry)),)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    positions: Tensor,
    shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    rank = len(kernel_shape)
    strides, pads = strides or (1,) * rank, pads or (0, 0) * rank
    axes = ops.paired("axes, taps, strides and pads", x.shape[2:], kernel_shape, strides, pairs(pads))
    unpooled = [(size - 1) * stride + taps - sum(pair) for size, taps, stride, pair in axes]
    sizes = [*x.shape[:2], *unpooled] if shape is None else shape.ints()
    return ops.scatter(ops.full([math.prod(sizes)], 0, x.dtype), positions, x).reshape(sizes)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: float = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    geometry = _geometry(strides, dilations, auto_pad, pads)
    powers = channels_last(ops.power(abs(x), p))
    # A mean times the window's size would round a count, so this convolves. Padding fills the windows of `ceil_mode`.
    sizes = ops.pool("average", powers, kernel_shape, ceil_mode=bool(ceil_mode), **geometry).shape[1:-1]
    attrs = ops.window_attrs(powers, kernel_shape, **geometry)
    whole = []
    for axis, (before, _) in enumerate(attrs.pads):
        end = (sizes[axis] - 1) * attrs.strides[axis] + span(kernel_shape[axis], attrs.dilations[axis])
        whole.append((before, max(end - before - x.shape[axis + 2], 0)))
    channels = int(x.shape[1])
    ones = ops.tensor(1, x.dtype).broadcast_to([*kernel_shape, 1, channels])
    sums = ops.conv(powers, ones, groups=channels, **attrs.replace(pads=whole))
    return channels_first(_root(sums, p))


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return _root(ops.reduce("sum", ops.power(abs(x), p), range(2, x.ndim)), p)


def _root(x: Tensor, p: float) -> Tensor:
    ops.check(p != 0, "its p is 0")
    return ops.power(x, 1 / p)


operator("GlobalAveragePool")(lambda x: ops.reduce("mean", x, range(2, x.ndim)))
operator("GlobalMaxPool")(lambda x: ops.reduce("max", x, range(2, x.ndim)))
operator("MatMul")(lambda a, b: ops.matmul(a, b))


def scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if is_float(x.dtype) else (x.astype(np.float64) * factor).astype(x.dtype)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    ops.check(b.ndim == 2, "its weights must be a matrix, not shape {}", b.shape)
    a = a.moveaxis(-1, -2) if transA and a.ndim > 1 else a
    b = b.transpose([1, 0]) if transB else b
    if c is None or beta == 0:
        return scaled(ops.matmul(a, b), alpha)
    c = scaled(c, beta)
    if alpha == 1 and c.ndim <= a.ndim and c.shape in ((b.shape[1],), (1, b.shape[1])):
        return ops.matmul(a, b, c.reshape([b.shape[1]]))
    return scaled(ops.matmul(a, b), alpha) + c
