"""Resizing by scales and regions that a run computes, in one trace for all of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule.graph.dtypes import FLOAT32, INT32, is_float
from ferrule.graph.symbolic import FLOAT_STEPS, is_symbolic, same
from ferrule.kinds.attributes import ResizeAttrs, ResizeMode
from ferrule.kinds.base import check_sizes, with_size
from ferrule.kinds.resize import axis_taps, cropped_positions
from ferrule.ops.arithmetic import where
from ferrule.ops.builder import current
from ferrule.ops.layers import resize
from ferrule.ops.movement import derived, take
from ferrule.ops.tensor import Tensor, elementwise

Pair = tuple[Any, ...]

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


class Scale(NamedTuple):
    """A fraction whose terms may be symbols."""

    numerator: Any
    denominator: Any

    def __float__(self) -> float:
        return int(self.numerator) / int(self.denominator)


def scales_of(x: Tensor) -> list[Scale]:
    """The elements of a short float32 vector that is computed. NaN and inf come as 0."""
    steps = current().observe(x.astype(FLOAT32).value, exactly=False)
    return [Scale(count, FLOAT_STEPS) for count in steps.flat]


def rescale(x: Tensor, shape: Sequence[Any], scales: Mapping[int, Scale], mode: ResizeMode, **options: Any) -> Tensor:
    """`resize`, with a scale for some axes and no region.

    A backend's kernel takes its scale as a constant. So where a scale varies and is not the ratio of the sizes, the
    samples are gathered by tables that follow from it.
    """
    factors: list[float | None] = [None] * x.ndim
    gathered = {}
    for axis, scale in scales.items():
        if not is_symbolic(scale):
            factors[axis] = float(scale)
        elif x.shape[axis] * scale.numerator != shape[axis] * scale.denominator:
            if options.get("antialias"):  # the number of taps follows the scale
                factors[axis] = float(scale)
            else:
                gathered[axis] = scale
    y = _for_weighing(x, mode) if gathered else x
    y = resize(y, [x.shape[a] if a in gathered else n for a, n in enumerate(shape)], mode, scales=factors, **options)
    for axis, scale in gathered.items():
        y = _gather_axis(y, axis, shape[axis], tuple(scale), (0, FLOAT_STEPS), mode, options)
    return _rounded_to(y, x.dtype)


def crop_and_rescale(
    x: Tensor, shape: Sequence[Any], regions: Mapping[int, Sequence[Scale]], mode: ResizeMode, **options: Any
) -> Tensor:
    """`resize` of a region whose ends come from `scales_of`, with no antialiasing."""
    y = _for_weighing(x, mode)
    for axis, (size, new_size) in enumerate(zip(x.shape, shape)):
        ends = tuple(end.numerator for end in regions[axis]) if axis in regions else (0, FLOAT_STEPS)
        if not same(size, new_size) or ends != (0, FLOAT_STEPS):
            check_sizes(size != 0 or new_size == 0, "cannot resize the empty shape {} to {}", x.shape, shape)
            y = _gather_axis(y, axis, new_size, (1, 1), ends, mode, options)
    return _rounded_to(y, x.dtype)


def extrapolate(y: Tensor, axis: int, size: Any, ends: Sequence[Scale], value: float) -> Tensor:
    """`y` with `value` wherever its region lay outside an axis that had `size`."""
    inside = derived(bool, [y.shape[axis]], _inside, size, y.shape[axis], tuple(map(tuple, ends)))
    return where(inside.reshape(with_size((1,) * y.ndim, axis, y.shape[axis])), y, value)


def _inside(size: int, new_size: int, ends: Sequence[tuple[int, int]]) -> np.ndarray:
    start, end = (numerator / denominator for numerator, denominator in ends)
    positions = cropped_positions(size, new_size, (start, end))
    return (positions >= 0) & (positions <= size - 1)


def _for_weighing(x: Tensor, mode: ResizeMode) -> Tensor:
    return x.astype(FLOAT32) if mode != "nearest" and (x.dtype.itemsize < 4 or not is_float(x.dtype)) else x


def _rounded_to(y: Tensor, dtype: np.dtype) -> Tensor:
    return (y if y.dtype == dtype or is_float(dtype) else elementwise("round", y)).astype(dtype)


def _gather_axis(
    x: Tensor, axis: int, new_size: Any, scale: Pair, ends: Pair, mode: ResizeMode, options: Mapping[str, Any]
) -> Tensor:
    """`scale` is a fraction, and `ends` are in steps of a float."""
    defaults = {"coordinates": "half_pixel", "rounding": "round_prefer_floor"}
    attrs = ResizeAttrs.parse({**defaults, **options, "mode": mode, "shape": (), "scales": (), "roi": ()})
    arguments = (x.shape[axis], new_size, scale, ends, attrs)
    count = _TAPS[mode]
    indices = derived(INT32, [count, new_size], _tap_table, 0, *arguments)
    if mode == "nearest":
        return take(x, indices[0], axis)
    weights = derived(x.dtype, [count, new_size], _tap_table, 1, *arguments)
    spread = with_size((1,) * x.ndim, axis, new_size)
    first, *rest = (take(x, indices[tap], axis) * weights[tap].reshape(spread) for tap in range(count))
    return sum(rest, first)


def _tap_table(which: int, size: int, new_size: int, scale: Pair, ends: Pair, attrs: ResizeAttrs) -> np.ndarray:
    """The indices, or for `which` of 1 the weights, with a row for each tap."""
    attrs = attrs.replace(scales=(scale[0] / scale[1],), roi=((ends[0] / FLOAT_STEPS, ends[1] / FLOAT_STEPS),))
    return axis_taps(size, new_size, 0, attrs)[which].T
