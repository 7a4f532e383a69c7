"""Operators of the com.microsoft domain that converters write where ONNX has none."""

from __future__ import annotations

from typing import Any

from ferrule import ops
from ferrule.graph.dtypes import INT32, INT64
from ferrule.ops import Tensor, matrices, sampling
from ferrule.readers.onnx.operators.layers import conv_transpose
from ferrule.readers.onnx.operators.shapes import arange
from ferrule.readers.onnx.table import operator

operator("com.microsoft.ExpandDims")(lambda x, axis: x.unsqueeze([ops.integer(axis)]))
operator("com.microsoft.Inverse")(matrices.inverse)
operator("com.microsoft.MatMulInteger16")(lambda a, b: ops.matmul(a.astype(INT32), b.astype(INT32)))


@operator("com.microsoft.Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    return arange(start, limit, ops.tensor(1, start.dtype) if delta is None else delta)


@operator("com.microsoft.ConvTransposeWithDynamicPads", forwards_to=conv_transpose)
def conv_transpose_with_pads(
    x: Tensor, w: Tensor, pads: Tensor, bias: Tensor | None = None, **attributes: Any
) -> Tensor:
    attributes["pads"] = pads.ints()
    return conv_transpose(x, w, bias, **attributes)


@operator("com.microsoft.CDist")
def distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    ops.check(metric in ("sqeuclidean", "euclidean"), "{!r} is not a distance", metric)
    b = b.transpose([1, 0])
    squares = ops.relu(ops.reduce("sum", a * a, [1]) + ops.reduce("sum", b * b, [0]) - ops.matmul(a, b) * 2)
    return ops.sqrt(squares) if metric == "euclidean" else squares


@operator("com.microsoft.UnfoldTensor")
def unfold(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    axis = x.axis(dim)
    ops.check_sizes(step > 0 and 0 < size <= x.shape[axis], "slices of {} by {} do not fit {}", size, step, x.shape)
    starts = ops.arange((x.shape[axis] - size) // step + 1) * step
    return ops.take(x, starts[:, None] + ops.arange(size), axis).moveaxis(axis + 1, -1)


@operator("com.microsoft.CropAndResize")
def crop_and_resize(
    x: Tensor, boxes: Tensor, owners: Tensor, size: Tensor, *, extrapolation_value: float = 0.0, mode: str = "bilinear"
) -> Tensor:
    ops.check(mode in ("bilinear", "nearest"), "{!r} is not a way to interpolate", mode)
    crops = sampling.crop_and_resize(
        ops.channels_last(x), boxes, owners.astype(INT64), size.ints(), mode == "nearest", extrapolation_value
    )
    return ops.channels_first(crops)
