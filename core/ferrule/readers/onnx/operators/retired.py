"""Experimental operators that ONNX has dropped. Models converted from Core ML, Caffe2 and CNTK still hold them."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.ops import Tensor
from ferrule.ops.selection import block_at
from ferrule.readers.onnx.operators.indexing import slice_
from ferrule.readers.onnx.operators.normalization import per_channel
from ferrule.readers.onnx.table import operator

operator("Affine")(lambda x, *, alpha=1.0, beta=0.0: x * alpha + beta)
operator("Scale")(lambda x, *, scale=1.0: x * scale)
operator("DynamicSlice")(lambda x, starts, ends, axes=None: slice_(x, starts, ends, axes))


@operator("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return ops.tanh(x * beta) * alpha


@operator("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return ops.softplus(x * beta) * alpha


@operator("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    return x * scale + per_channel(ops.tensor(bias), x) if bias else x * scale


@operator("Crop")
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`scale` is the height and the width to keep. Without it, all four borders count."""
    ops.check(len(border) == 4 and len(scale) in (0, 2), "it cannot crop by {} to {}", border, scale)
    ops.with_rank(x, 4)
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    ops.check_sizes(height >= 0 and width >= 0, "borders {} crop more than shape {} has", border, x.shape)
    return block_at(x, [0, 0, top, left], [*x.shape[:2], height, width])
