"""The windows of a convolution or a pool, spelled out. Here channels come first, and `attrs` from `window_attrs`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrule.graph.dtypes import INT32, INT64
from ferrule.kinds.attributes import IndexedPoolAttrs, WindowAttrs
from ferrule.kinds.base import Result, Values, check, with_size
from ferrule.kinds.heavy import span, windowed_sizes
from ferrule.ops.arithmetic import argreduce, equal
from ferrule.ops.builder import current
from ferrule.ops.composites import Composite
from ferrule.ops.layers import Padding, channels_first, channels_last, pool, whole_windows, window_attrs
from ferrule.ops.movement import arange, full, pad, scatter, take, take_along_axis
from ferrule.ops.tensor import Tensor
from ferrule.ops.validation import with_rank


def window_counts(sizes: Sequence[Any], window: Sequence[Any], attrs: WindowAttrs) -> list[Any]:
    """How many whole windows fit along each axis."""
    check(min(*window, *attrs.strides, *attrs.dilations) > 0, "a window, a stride or a dilation is not positive")
    axes = zip(sizes, map(span, window, attrs.dilations), attrs.strides, attrs.pads, strict=True)
    return [(size + sum(pads) - covered) // stride + 1 for size, covered, stride, pads in axes]


def window_taps(x: Tensor, window: Sequence[int], sizes: Sequence[Any], attrs: WindowAttrs, filler: Any) -> Tensor:
    """Every window of x [N, C, *spatial], as [N, C, *sizes, taps]."""
    axes = zip(window, sizes, attrs.strides, attrs.dilations, attrs.pads, strict=True)
    for axis, (taps, count, stride, dilation, (before, _)) in enumerate(axes, 2):
        reached = span(count, stride) + span(taps, dilation) - 1
        after = max(reached - before - x.shape[axis], 0)
        x = pad(x, with_size(((0, 0),) * x.ndim, axis, (before, after)), value=filler)
        positions = arange(count)[:, None] * stride + arange(taps) * dilation
        x = take(x, positions, axis).moveaxis(axis + 1, -1)
    return x.reshape([*x.shape[:2], *sizes, math.prod(window)])


def fold_columns(
    columns: Tensor,
    sizes: Sequence[Any],
    window: Sequence[Any],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Padding,
) -> Tensor:
    """The image [N, C, *sizes] in which the windows [N, C * taps, windows] add up."""
    pixels, taps, batch = math.prod(sizes), math.prod(window), with_rank(columns, 3).shape[0]
    numbers = arange(pixels).reshape([1, 1, *sizes])
    attrs = window_attrs(channels_last(numbers), window, strides, dilations, pads)
    # Taps in the padding go to one extra pixel, which is dropped.
    targets = window_taps(numbers, window, window_counts(sizes, window, attrs), attrs, pixels)
    channels = columns.shape[1] // taps
    updates = columns.reshape([batch * channels, taps, columns.shape[2]]).transpose([2, 1, 0])
    image = scatter(full([pixels + 1, batch * channels], 0, columns.dtype), targets, updates, "add")
    return image[:pixels].transpose([1, 0]).reshape([batch, channels, *sizes])


class IndexedPool(Composite[IndexedPoolAttrs]):
    name = "indexed_pool"
    attrs_type = IndexedPoolAttrs

    def results(self, inputs: Values, attrs: IndexedPoolAttrs) -> list[Result]:
        (x,) = inputs
        shape = (x.shape[0], *windowed_sizes(x.shape, attrs.window, attrs), x.shape[-1])
        return [(x.dtype, shape), (INT64, shape)]

    def expand(self, attrs: IndexedPoolAttrs, x: Tensor) -> tuple[Tensor, Tensor]:
        y = pool("max", x, attrs.window, strides=attrs.strides, dilations=attrs.dilations, pads=attrs.pads)
        x, sizes = channels_first(x), y.shape[1:-1]
        axes = [0, 1, *(range(x.ndim - 1, 1, -1) if attrs.column_major else range(2, x.ndim))]
        numbers = arange(x.size).reshape([x.shape[axis] for axis in axes]).transpose(axes)
        positions = window_taps(numbers, attrs.window, sizes, attrs, -1)
        values = window_taps(x, attrs.window, sizes, attrs, 0)
        wins = equal(values, channels_first(y)[..., None]) | ~equal(values, values)
        first = argreduce("max", (wins & (positions >= 0)).astype(INT32), -1)
        return y, channels_last(take_along_axis(positions, first, -1).squeeze([-1]))


def indexed_pool(
    x: Tensor, window: Sequence[int], *, ceil_mode: bool = False, column_major: bool = False, **geometry: Any
) -> list[Tensor]:
    """The maximum of each window of x [N, C, *spatial], and its flat position in x. `geometry` is `window_attrs`'s."""
    attrs = window_attrs(channels_last(x), window, **geometry)
    if ceil_mode:
        attrs = whole_windows(channels_last(x), window, attrs)
    batch, channels, *sizes = x.shape
    if x.order[1] != x.ndim - 1:  # each plane is a picture of one channel, which needs no transpose
        x = x.reshape([batch * channels, 1, *sizes])
    if len(window) == 1:
        x, window = x[:, :, None], (1, *window)
        attrs = attrs.replace(strides=(1, *attrs.strides), dilations=(1, *attrs.dilations), pads=((0, 0), *attrs.pads))
    whole = IndexedPoolAttrs(**attrs, window=tuple(window), column_major=column_major)
    results = map(Tensor, current().emit("indexed_pool", [channels_last(x).value], whole))
    return [y.reshape([batch, channels, *y.shape[-len(sizes) :]]) for y in map(channels_first, results)]
