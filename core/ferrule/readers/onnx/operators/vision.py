"""Sampling, regions and detection."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32
from ferrule.kinds.base import with_size
from ferrule.ops import Tensor, channels_first, channels_last, sampling
from ferrule.ops.regions import align_regions, max_pool_regions
from ferrule.ops.response_norm import local_response_norm
from ferrule.ops.windows import fold_columns, window_counts
from ferrule.readers.onnx.operators.layers import Ints, pairs
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator


@operator("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    ops.check(size > 0, "its size is {}", size)
    y = local_response_norm(channels_last(x), (size - 1) // 2, size // 2, bias=bias, alpha=alpha / size, beta=beta)
    return channels_first(y)


@operator("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    y = sampling.grid_sample(channels_last(x), grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))
    return channels_first(y)


def _base_grid(sizes: Sequence[int], align_corners: int) -> np.ndarray:
    """Each pixel's centre from -1 to 1, innermost axis first, and a 1 for the translation."""
    lines = [np.linspace(-1, 1, size) * (1 if align_corners else 1 - 1 / size) for size in sizes]
    return np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1).reshape(-1, len(sizes) + 1)


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    shape = size.ints()
    ops.check_sizes(len(shape) > 2 and min(shape[2:]) > 0, "it cannot make a grid of shape {}", shape)
    batch, _, *sizes = shape
    base = ops.derived(theta.dtype, [math.prod(sizes), len(sizes) + 1], _base_grid, tuple(sizes), bool(align_corners))
    return ops.matmul(base, theta.transpose([0, 2, 1])).reshape([batch, *sizes, len(sizes)])


@operator("Col2Im")
def col2im(
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    return fold_columns(columns, image_shape.ints(), block_shape.ints(), strides, dilations, pairs(pads) or "valid")


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    ops.check(offset_group > 0, "it has {} groups of offsets", offset_group)
    batch, channels, *sizes = ops.with_axes(x, 3).shape
    window = w.shape[2:]
    attrs = ops.window_attrs(channels_last(x), window, strides, dilations, pairs(pads) or "valid")
    counts = window_counts(sizes, window, attrs)
    rank, images = len(window), batch * offset_group
    offsets = offsets.reshape([images, *window, rank, *counts])
    positions, ones = [], (1,) * 2 * rank
    for axis, (stride, dilation, (before, _)) in enumerate(zip(attrs.strides, attrs.dilations, attrs.pads)):
        taps = ops.arange(window[axis]).reshape(with_size(ones, axis, -1)) * dilation
        origins = ops.arange(counts[axis]).reshape(with_size(ones, rank + axis, -1)) * stride - before
        positions.append(ops.take(offsets, ops.tensor(axis), rank + 1) + (taps + origins).astype(x.dtype))
    sampled = sampling.sample(channels_last(x.reshape([images, channels // offset_group, *sizes])), positions)
    if mask is not None:
        sampled = sampled * mask.reshape([images, *window, *counts, 1])
    # With every tap as a channel of its own, what is left is a pointwise convolution.
    columns = channels_first(sampled).reshape([batch, channels * math.prod(window), *counts])
    filters = w.reshape([w.shape[0], -1]).transpose([1, 0]).unsqueeze(range(rank))
    return channels_first(ops.conv(channels_last(columns), filters, bias, groups=group))


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    regions: Tensor,
    owners: Tensor,
    *,
    node: OnnxNode,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    bins = output_height, output_width
    shifted = node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    pooled = align_regions(
        channels_last(x), regions, owners, bins, ratio=sampling_ratio, scale=spatial_scale, shifted=shifted, mode=mode
    )
    return channels_first(pooled)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, regions: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Tensor:
    return max_pool_regions(x, regions, pooled_shape, spatial_scale)


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    lowest: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    fits = scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    ops.check_sizes(fits, "boxes {} do not fit scores {}", boxes.shape, scores.shape)
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = ops.concat([centres - halves, centres + halves], -1)
    most = ops.tensor(0) if most is None else most
    overlap = ops.tensor(0.0, FLOAT32) if overlap is None else overlap
    lowest = ops.tensor(-math.inf, FLOAT32) if lowest is None else lowest
    return ops.suppress_boxes(boxes, scores, most, overlap, lowest)
