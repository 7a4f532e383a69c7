"""Resize and Upsample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import Coordinates, ResizeMode, Rounding
from ferrule.ops import Tensor
from ferrule.ops.rescaling import Scale, crop_and_rescale, extrapolate, rescale, scales_of
from ferrule.readers.onnx.operators.layers import pairs
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator


def _scaled_size(size: Any, scale: float) -> Any:
    ops.check(0 < scale < math.inf, "a scale of {} is not positive and finite", scale)
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= 256:  # the product is exact in float32
        return size * numerator // denominator
    return (ops.tensor(size, FLOAT32) * scale).astype(INT64).item()


def _scaled(x: Tensor, axes: Sequence[int], scales: Tensor) -> tuple[list[Any], dict[int, Scale]]:
    """The new shape, and the scale of each of the axes."""
    ops.check(scales.shape == (len(axes),), "scales {} do not fit {} axes", scales.shape, len(axes))
    shape, factors = list(x.shape), {}
    if scales.data is not None:
        for axis, factor in zip(axes, scales.astype(np.float64).numpy().tolist()):
            shape[axis], factors[axis] = _scaled_size(shape[axis], factor), Scale(*factor.as_integer_ratio())
        return shape, factors
    computed = scales_of(scales)
    ops.check(all(scale.numerator > 0 for scale in computed), "a scale is not positive and finite")
    sizes = (ops.tensor([shape[axis] for axis in axes], FLOAT32) * scales.astype(FLOAT32)).astype(INT64).ints()
    for axis, scale, size in zip(axes, computed, sizes):
        if scale.numerator != scale.denominator:
            shape[axis], factors[axis] = size, scale
    return shape, factors


@operator("Upsample")
def upsample(x: Tensor, given: Tensor | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()) -> Tensor:
    shape, factors = _scaled(x, range(x.ndim), ops.tensor(list(scales), np.float64) if given is None else given)
    way = ops.one_of(ResizeMode, mode.replace("bilinear", "linear"), "mode")
    # As in onnxruntime, whose rule old models were checked against: round down when growing and up when shrinking.
    shrinking = {axis: scale for axis, scale in factors.items() if scale.numerator < scale.denominator}
    growing = {axis: scale for axis, scale in factors.items() if axis not in shrinking}
    grown = [x.shape[axis] if axis in shrinking else size for axis, size in enumerate(shape)]
    x = rescale(x, grown, growing, way, coordinates="asymmetric", rounding="floor")
    return rescale(x, shape, shrinking, way, coordinates="asymmetric", rounding="ceil")


@operator("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    node: OnnxNode,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    if node.opset < 11:
        return upsample(x, roi, mode=mode)
    chosen = [*map(x.axis, axes)] or range(x.ndim)
    shape, factors = _target(x, chosen, scales, sizes, keep_aspect_ratio_policy)
    way = ops.one_of(ResizeMode, mode, "mode")
    options: dict[str, Any] = {
        "coordinates": ops.one_of(Coordinates, coordinate_transformation_mode, "coordinate_transformation_mode"),
        "rounding": ops.one_of(Rounding, nearest_mode, "nearest_mode"),
        "cubic_a": cubic_coeff_a,
        "exclude_outside": bool(exclude_outside),
        "antialias": bool(antialias),
    }
    if coordinate_transformation_mode != "tf_crop_and_resize" or roi is None:
        return rescale(x, shape, factors, way, **options)
    roi = roi.reshape([roi.size])
    varies = roi.data is None and roi.dtype.itemsize <= FLOAT32.itemsize and not antialias
    edges = scales_of(roi) if varies else [*map(_fraction, roi.astype(np.float64).numpy().tolist())]
    regions = dict(ops.paired("axes and regions", chosen, pairs(edges)))
    if varies:
        y = crop_and_rescale(x, shape, regions, way, **options)
    else:
        by_axis = {axis: (float(start), float(end)) for axis, (start, end) in regions.items()}
        region = [by_axis.get(axis, (0.0, 1.0)) for axis in range(x.ndim)]
        numbers = [float(factors[axis]) if axis in factors else None for axis in range(x.ndim)]
        y = ops.resize(x, shape, way, scales=numbers, roi=region, **options)
    for axis, ends in regions.items():
        is_resampled = varies and not same(x.shape[axis], shape[axis])  # a guard would then tell its regions apart
        if is_resampled or not all(0 <= end.numerator <= end.denominator for end in ends):
            y = extrapolate(y, axis, x.shape[axis], ends, extrapolation_value)
    return y


def _fraction(edge: float) -> Scale:
    ops.check(math.isfinite(edge), "its region has an edge at {}", edge)
    return Scale(*edge.as_integer_ratio())


def _target(
    x: Tensor, axes: Sequence[int], scales: Tensor | None, sizes: Tensor | None, policy: str
) -> tuple[list[Any], dict[int, Scale]]:
    """The new shape, and each axis's scale where it is not just the ratio of the sizes."""
    if sizes is None or sizes.size == 0:
        ops.check(scales is not None, "it needs scales or sizes")
        return _scaled(x, axes, ops.tensor(scales))
    shape = list(x.shape)
    ratios = [Scale(size, shape[axis]) for axis, size in ops.paired("axes and sizes", axes, sizes.ints())]
    if policy == "stretch":
        for axis, ratio in zip(axes, ratios):
            shape[axis] = ratio.numerator
        return shape, {}
    ops.check_sizes(ratios and 0 not in shape, "an input of shape {} has no aspect ratio", x.shape)
    wants_smaller = ops.choice({"not_larger": True, "not_smaller": False}, policy, "policy")
    scale = ratios[0]
    for ratio in ratios[1:]:
        is_smaller = ratio.numerator * scale.denominator < scale.numerator * ratio.denominator
        scale = ratio if is_smaller == wants_smaller else scale
    for axis in axes:
        shape[axis] = (2 * shape[axis] * scale.numerator + scale.denominator) // (2 * scale.denominator)
    return shape, dict.fromkeys(axes, scale)
