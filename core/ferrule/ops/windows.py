"""The windows of a convolution or a pool, spelled out. Here channels come first, and `attrs` from `window_attrs`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrule.kinds.attributes import WindowAttrs
from ferrule.kinds.base import check, with_size
from ferrule.kinds.heavy import span
from ferrule.ops.layers import Padding, channels_last, window_attrs
from ferrule.ops.movement import arange, full, pad, scatter, take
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
