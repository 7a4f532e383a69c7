"""`resize`: every way to resample comes down to a table of taps for each axis."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule.graph.dtypes import is_float
from ferrule.graph.ir import Node, Shape
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import ResizeAttrs
from ferrule.kinds.base import Kind, NodeArrays, Result, Values, check, check_sizes

AxisTaps = tuple[int, np.ndarray, np.ndarray]

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def cropped_positions(size: int, new_size: int, region: tuple[float, float]) -> np.ndarray:
    """Where `tf_crop_and_resize` samples. The region's ends are shares of the axis."""
    start, end = region
    shares = np.arange(new_size) / (new_size - 1) if new_size > 1 else np.full(new_size, 0.5)
    return (start + shares * (end - start)) * (size - 1)


def _source_positions(size: int, new_size: int, axis: int, attrs: ResizeAttrs) -> np.ndarray:
    """Where each output position lies in the input."""
    mode, given = attrs.coordinates, attrs.scales[axis]
    # As a fraction, so that positions that lie exactly on or between two samples stay exact.
    numerator, denominator = (size, new_size) if given is None else (1.0, given)
    steps = np.arange(new_size, dtype=np.float64)
    if mode == "align_corners":
        return steps * (size - 1) / max(new_size - 1, 1)
    if mode == "tf_crop_and_resize":
        return cropped_positions(size, new_size, attrs.roi[axis])
    if mode == "asymmetric":
        return steps * numerator / denominator
    centres = (steps + 0.5) * numerator / denominator
    if mode == "tf_half_pixel_for_nn":
        return centres
    if mode == "pytorch_half_pixel" and new_size == 1:
        return steps
    if mode == "half_pixel_symmetric":
        centres += (size - new_size * numerator / denominator) / 2
    return centres - 0.5


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def axis_taps(size: int, new_size: int, axis: int, attrs: ResizeAttrs) -> tuple[np.ndarray, np.ndarray]:
    positions = _source_positions(size, new_size, axis, attrs)[:, None]
    if attrs.mode == "nearest":
        # A scale is a float32, and so is exact only to that precision.
        indices = _ROUNDINGS[attrs.rounding](positions.astype(np.float32))
        return indices.clip(0, size - 1), np.ones_like(indices)
    scale = attrs.scales[axis] or new_size / size
    sharpness = min(scale, 1) if attrs.antialias else 1
    reach = int(np.ceil((2 if attrs.mode == "cubic" else 1) / sharpness))
    indices = np.floor(positions) + np.arange(1 - reach, reach + 1)
    distance = np.abs(indices - positions) * sharpness
    weights = _cubic(distance, attrs.cubic_a) if attrs.mode == "cubic" else np.maximum(1 - distance, 0)
    if attrs.exclude_outside:
        weights = np.where((indices >= 0) & (indices < size), weights, 0)
    total = weights.sum(1, keepdims=True)
    return indices.clip(0, size - 1), weights / np.where(total == 0, 1, total)


def _all_taps(shape: Shape, attrs: ResizeAttrs) -> list[AxisTaps]:
    found = []
    for axis, (size, new_size) in enumerate(zip(shape, attrs.shape)):
        if size == new_size and attrs.scales[axis] in (None, 1) and attrs.roi[axis] == (0, 1):
            continue
        indices, weights = axis_taps(size, new_size, axis, attrs)
        found.append((axis, indices.astype(np.int32), weights.astype(np.float32)))
    return found


def resize_taps(node: Node) -> list[AxisTaps]:
    """For each axis that a `resize` changes: the axis, and int32 indices and float32 weights of shape [size, taps]."""
    return _all_taps(node.inputs[0].shape, ResizeAttrs.of(node))


class Resize(Kind[ResizeAttrs]):
    name = "resize"
    attrs_type = ResizeAttrs

    def results(self, inputs: Values, attrs: ResizeAttrs) -> list[Result]:
        (x,), shape, mode = inputs, attrs.shape, attrs.mode
        check(mode == "nearest" or is_float(x.dtype), "{} resizing is not defined on {}", mode, x.dtype)
        ranks = {len(x.shape), len(shape), len(attrs.scales), len(attrs.roi)}
        check_sizes(len(ranks) == 1 and all(size >= 0 for size in shape), "cannot resize {} to {}", x.shape, shape)
        has_source = all(same(size, new_size) or size != 0 for size, new_size in zip(x.shape, shape))
        check_sizes(has_source or 0 in shape, "cannot resize the empty shape {} to {}", x.shape, shape)
        return [(x.dtype, shape)]

    def evaluate(self, inputs: NodeArrays, attrs: ResizeAttrs) -> NodeArrays:
        (x,) = inputs
        for axis, indices, weights in _all_taps(x.shape, attrs):
            if attrs.mode == "nearest":
                x = x.take(indices[:, 0], axis)
            else:
                spread = weights.reshape(weights.shape + (1,) * (x.ndim - axis - 1))
                x = (x.take(indices, axis) * spread).sum(axis + 1).astype(x.dtype)
        return [x]
