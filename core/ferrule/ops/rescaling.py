"""Resizing by scales that a run computes, in one trace for all of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule.graph.dtypes import FLOAT32, INT32, is_float
from ferrule.graph.symbolic import FLOAT_STEPS, is_symbolic
from ferrule.kinds.attributes import ResizeAttrs, ResizeMode
from ferrule.kinds.base import with_size
from ferrule.kinds.resize import axis_taps
from ferrule.ops.builder import current
from ferrule.ops.layers import resize
from ferrule.ops.movement import derived, take
from ferrule.ops.tensor import Tensor, elementwise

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
    is_weighed = bool(gathered) and mode != "nearest"
    y = x.astype(FLOAT32) if is_weighed and (x.dtype.itemsize < 4 or not is_float(x.dtype)) else x
    y = resize(y, [x.shape[a] if a in gathered else n for a, n in enumerate(shape)], mode, scales=factors, **options)
    for axis, scale in gathered.items():
        y = _gather_axis(y, axis, shape[axis], scale, mode, options)
    return (y if y.dtype == x.dtype or is_float(x.dtype) else elementwise("round", y)).astype(x.dtype)


def _gather_axis(
    x: Tensor, axis: int, new_size: Any, scale: Scale, mode: ResizeMode, options: Mapping[str, Any]
) -> Tensor:
    defaults = {"coordinates": "half_pixel", "rounding": "round_prefer_floor"}
    attrs = ResizeAttrs.parse({**defaults, **options, "mode": mode, "shape": (), "scales": (), "roi": ((0.0, 1.0),)})
    arguments = (x.shape[axis], new_size, tuple(scale), attrs)
    count = _TAPS[mode]
    indices = derived(INT32, [count, new_size], _tap_table, 0, *arguments)
    if mode == "nearest":
        return take(x, indices[0], axis)
    weights = derived(x.dtype, [count, new_size], _tap_table, 1, *arguments)
    spread = with_size((1,) * x.ndim, axis, new_size)
    first, *rest = (take(x, indices[tap], axis) * weights[tap].reshape(spread) for tap in range(count))
    return sum(rest, first)


def _tap_table(which: int, size: int, new_size: int, scale: tuple[int, int], attrs: ResizeAttrs) -> np.ndarray:
    """The indices, or for `which` of 1 the weights, with a row for each tap."""
    return axis_taps(size, new_size, 0, attrs.replace(scales=(scale[0] / scale[1],)))[which].T
