"""Resize and Upsample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64
from ferrule.kinds.attributes import Coordinates, ResizeMode, Rounding
from ferrule.kinds.base import with_size
from ferrule.kinds.resize import cropped_positions
from ferrule.ops import Tensor
from ferrule.readers.onnx.operators.layers import pairs
from ferrule.readers.onnx.structure import Node
from ferrule.readers.onnx.table import operator


def _scaled_size(size: Any, scale: float) -> Any:
    ops.check(0 < scale < math.inf, "a scale of {} is not positive and finite", scale)
    numerator, denominator = scale.as_integer_ratio()
    if denominator <= 256:  # the product is exact in float32
        return size * numerator // denominator
    return (ops.tensor(size, FLOAT32) * scale).astype(INT64).item()


def _numbers(x: Tensor) -> list[float]:
    return ops.with_rank(x, 1).astype(np.float64).numpy().tolist()


@operator("Upsample")
def upsample(x: Tensor, given: Tensor | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()) -> Tensor:
    factors = list(scales) if given is None else _numbers(given)
    shape = [_scaled_size(size, factor) for size, factor in ops.paired("axes and scales", x.shape, factors)]
    way = ops.one_of(ResizeMode, mode.replace("bilinear", "linear"), "mode")
    # As in onnxruntime, whose rule old models were checked against: round down when growing and up when shrinking.
    grown = [size if factor < 1 else new for size, new, factor in zip(x.shape, shape, factors)]
    x = ops.resize(x, grown, way, coordinates="asymmetric", rounding="floor", scales=[max(f, 1) for f in factors])
    return ops.resize(x, shape, way, coordinates="asymmetric", rounding="ceil", scales=[min(f, 1) for f in factors])


@operator("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    node: Node,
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
    region = None
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None:
        by_axis = dict(ops.paired("axes and regions", chosen, pairs(_numbers(roi.reshape([roi.size])))))
        region = [by_axis.get(axis, (0.0, 1.0)) for axis in range(x.ndim)]
    y = ops.resize(
        x,
        shape,
        ops.one_of(ResizeMode, mode, "mode"),
        coordinates=ops.one_of(Coordinates, coordinate_transformation_mode, "coordinate_transformation_mode"),
        rounding=ops.one_of(Rounding, nearest_mode, "nearest_mode"),
        scales=factors,
        roi=region,
        cubic_a=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
    )
    for axis, ends in enumerate(region or ()):
        if min(ends) < 0 or max(ends) > 1:
            inside = ops.derived(bool, [shape[axis]], _inside, x.shape[axis], shape[axis], ends)
            y = ops.where(inside.reshape(with_size((1,) * x.ndim, axis, -1)), y, extrapolation_value)
    return y


def _inside(size: int, new_size: int, ends: tuple[float, float]) -> np.ndarray:
    positions = cropped_positions(size, new_size, ends)
    return (positions >= 0) & (positions <= size - 1)


def _target(
    x: Tensor, axes: Sequence[int], scales: Tensor | None, sizes: Tensor | None, policy: str
) -> tuple[list[Any], list[float | None]]:
    """The new shape, and each axis's scale where it is not just the ratio of the sizes."""
    shape = list(x.shape)
    factors: list[float | None] = [None] * x.ndim
    if sizes is None or sizes.size == 0:
        ops.check(scales is not None, "it needs scales or sizes")
        for axis, factor in ops.paired("axes and scales", axes, _numbers(ops.tensor(scales))):
            shape[axis], factors[axis] = _scaled_size(shape[axis], factor), factor
    elif policy == "stretch":
        for axis, size in ops.paired("axes and sizes", axes, sizes.ints()):
            shape[axis] = size
    else:
        ops.check_sizes(0 not in shape, "an input of shape {} has no aspect ratio", x.shape)
        ratios = [int(size) / int(shape[axis]) for axis, size in ops.paired("axes and sizes", axes, sizes.ints())]
        factor = ops.choice({"not_larger": min, "not_smaller": max}, policy, "policy")(ratios)
        for axis in axes:
            shape[axis], factors[axis] = int(int(shape[axis]) * factor + 0.5), factor
    return shape, factors
