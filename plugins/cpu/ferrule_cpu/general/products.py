"""Convolutions and matrix products that no tuned kernel takes, rewritten until one does or a plain product is left."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule.plugin import ConvAttrs, MapAttrs, Node, Strided, Value, ViewAttrs, is_symbolic, larger, smaller
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.copies import copy_strided, copy_view, fill, pad_with
from ferrule_cpu.general.overlaps import has_few_outputs, lower_by_overlaps
from ferrule_cpu.general.parts import emit, permuted, reshaped, viewed
from ferrule_cpu.general.subpixels import has_subpixels, lower_by_subpixels
from ferrule_cpu.general.types import FLOAT32, WRAPPING, on
from ferrule_cpu.rules import lowers

_MOST_FILTER_CHANNELS = _MOST_MULTIPLIER = 4


def _repeated(draft: Draft, x: Value, shape: tuple[int, ...]) -> Value:
    return emit(draft, "view", [x], Value(x.dtype, shape), ViewAttrs(op="broadcast", shape=shape))


@lowers("matmul", when=on(WRAPPING))
def lower_matmul(draft: Draft, node: Node) -> None:
    (a, b, *bias), y = node.inputs, node.output
    batches, rows = 1, math.prod(y.shape[:-1])
    if len(b.shape) > 2:
        batch = y.shape[:-2]
        a, b = (_repeated(draft, x, batch + x.shape[-2:]) for x in (a, b))
        batches, rows = math.prod(batch), y.shape[-2]
    draft.step(
        f"product_{WRAPPING[y.dtype]}",
        left=a,
        right=b,
        bias=bias[0] if bias else None,
        target=y,
        batches=batches,
        rows=rows,
        depth=b.shape[-2],
        columns=b.shape[-1],
    )


def _padded(draft: Draft, x: Value, pads: Sequence[tuple[int, int]]) -> Value:
    """With zeros around the first spatial axes."""
    if not any(map(any, pads)):
        return x
    every = [(0, 0), *pads, *[(0, 0)] * (len(x.shape) - len(pads) - 1)]
    y = Value(x.dtype, tuple(size + sum(pair) for size, pair in zip(x.shape, every)))
    pad_with(draft, x, y, every, 0)
    return y


def _fold_first_axis(draft: Draft, node: Node) -> None:
    """Move the first spatial axis into the batch and its taps into the channels, which leaves a smaller convolution."""
    (x, w, *bias), y, attrs = node.inputs, node.output, ConvAttrs.of(node)
    x = _padded(draft, x, attrs.pads[:1])
    taps, *window, depth, filters = w.shape
    batch, positions, groups = y.shape[0], y.shape[1], attrs.groups
    plane, channels = math.prod(x.shape[2:]), x.shape[-1]
    shape = (batch, positions, math.prod(x.shape[2:-1]), groups, taps, depth)
    strides = (x.shape[1] * plane, attrs.strides[0] * plane, channels, depth, attrs.dilations[0] * plane, 1)
    x = viewed(draft, x, Strided(0, shape, strides), (batch * positions, *x.shape[2:-1], taps * channels))
    order = permuted((taps, math.prod(window), depth * filters), (1, 0, 2))
    w = viewed(draft, w, order, (*window, taps * depth, filters))
    rest = attrs.replace(strides=attrs.strides[1:], dilations=attrs.dilations[1:], pads=attrs.pads[1:])
    flat = Value(y.dtype, (batch * positions, *y.shape[2:]))
    draft.alias(y, emit(draft, "conv", [x, w, *bias], flat, rest))


def _multiply_patches(draft: Draft, node: Node) -> None:
    """Copy what each output pixel reads into a row, which leaves one matrix product for each group."""
    (x, w, *bias), y, attrs = node.inputs, node.output, ConvAttrs.of(node)
    x = _padded(draft, x, attrs.pads)
    *window, depth, filters = w.shape
    groups, pixels, patch = attrs.groups, math.prod(y.shape[:-1]), math.prod(w.shape[:-1])
    batch_stride, *steps, _ = Strided.contiguous(x.shape).strides
    moves = [stride * step for stride, step in zip(attrs.strides, steps)]
    taps = [dilation * step for dilation, step in zip(attrs.dilations, steps)]
    patches = Strided(0, (groups, *y.shape[:-1], *window, depth), (depth, batch_stride, *moves, *taps, 1))
    a = viewed(draft, x, patches, (groups, pixels, patch))
    b = viewed(draft, w, permuted((patch, groups, filters // groups), (1, 0, 2)))
    grouped = emit(draft, "matmul", [a, b], Value(y.dtype, (groups, pixels, filters // groups)))
    if bias:
        sums = viewed(draft, grouped, permuted(grouped.shape, (1, 0, 2)), y.shape)
        row = reshaped(draft, bias[0], (*[1] * (len(y.shape) - 1), filters))
        emit(draft, "map", [sums, row], y, MapAttrs(op="add"))
    else:
        copy_view(draft, grouped, permuted(grouped.shape, (1, 0, 2)), y)


def _multiplier(node: Node) -> int:
    """How many results a two-dimensional float32 convolution makes of each channel, or 0 if it is not depthwise."""
    shape, groups = node.inputs[1].shape, ConvAttrs.of(node).groups
    if groups == 1 or len(shape) != 4 or node.output.dtype != FLOAT32 or is_symbolic(shape[2:]) or shape[2] != 1:
        return 0
    return int(shape[3]) // groups


def is_multiplying(node: Node) -> bool:
    return 1 < _multiplier(node) <= _MOST_MULTIPLIER


def is_filter(node: Node) -> bool:
    attrs = ConvAttrs.of(node)
    return _multiplier(node) == 1 and attrs.groups <= _MOST_FILTER_CHANNELS and attrs.strides[1] == 1


def _repeat_channels(draft: Draft, node: Node) -> None:
    """Repeat each channel for each of its results, which leaves a plain depthwise convolution."""
    (x, *rest), y = node.inputs, node.output
    x = viewed(draft, x, Strided(0, (x.size, _multiplier(node)), (1, 0)), (*x.shape[:-1], y.shape[-1]))
    emit(draft, "conv", [x, *rest], y, ConvAttrs.of(node).replace(groups=y.shape[-1]))


def _filter_rows(draft: Draft, node: Node) -> None:
    (x, w, *bias), y, attrs = node.inputs, node.output, ConvAttrs.of(node)
    x, channels = _padded(draft, x, attrs.pads), attrs.groups
    picture, row, *_ = Strided.contiguous(x.shape).strides

    def for_each_lane(values: Value) -> Value:
        return viewed(draft, values, Strided(0, (values.size // channels, draft.lanes, channels), (channels, 0, 1)))

    draft.step(
        "filter",
        source=x,
        weights=for_each_lane(w),
        bias=for_each_lane(bias[0]) if bias else None,
        target=y,
        pictures=y.shape[0],
        rows=y.shape[1],
        length=y.shape[2] * channels,
        channels=channels,
        window_height=w.shape[0],
        window_width=w.shape[1],
        picture_step=picture,
        row_step=attrs.strides[0] * row,
        tap_down=attrs.dilations[0] * row,
        tap_across=attrs.dilations[1] * channels,
    )


@lowers("conv", when=on(WRAPPING))
def lower_conv(draft: Draft, node: Node) -> None:
    if node.output.dtype == FLOAT32 and len(node.output.shape) > 4:
        _fold_first_axis(draft, node)
    elif is_multiplying(node):
        _repeat_channels(draft, node)
    elif is_filter(node):
        _filter_rows(draft, node)
    else:
        _multiply_patches(draft, node)


def _spread(draft: Draft, x: Value, window: Sequence[int], y: Value, attrs: ConvAttrs) -> Value:
    """`x` with zeros between and around its pixels, cropped to what a convolution of stride 1 reads to give `y`."""
    sizes, firsts, counts, places = [], [], [], []
    for axis, (taps, stride, dilation) in enumerate(zip(window, attrs.strides, attrs.dilations)):
        reach = (taps - 1) * dilation
        # Pixel `i` of `x` lands on `origin + i * stride`, and those that land in `range(size)` are kept.
        size, origin = y.shape[axis + 1] + reach, reach - attrs.pads[axis][0]
        first = larger(-(origin // stride), 0)
        sizes.append(size)
        firsts.append(first)
        counts.append(smaller(x.shape[axis + 1], -((origin - size) // stride)) - first)
        places.append(origin + first * stride)
    spread = Value(x.dtype, (x.shape[0], *sizes, x.shape[-1]))
    whole, steps = Strided.contiguous(spread.shape), Strided.contiguous(x.shape).strides
    fill(draft, spread, whole, 0)
    if all(count > 0 for count in counts):
        shape = (x.shape[0], *counts, x.shape[-1])
        source = Strided(sum(first * step for first, step in zip(firsts, steps[1:])), shape, steps)
        start = sum(place * step for place, step in zip(places, whole.strides[1:]))
        gaps = tuple(stride * step for stride, step in zip((1, *attrs.strides, 1), whole.strides))
        copy_strided(draft, x, source, spread, Strided(start, shape, gaps))
    return spread


@lowers("conv_transpose", when=on(WRAPPING))
def lower_conv_transpose(draft: Draft, node: Node) -> None:
    if has_few_outputs(node):
        lower_by_overlaps(draft, node)
        return
    if has_subpixels(node):
        lower_by_subpixels(draft, node)
        return
    (x, w, *bias), y, attrs = node.inputs, node.output, ConvAttrs.of(node)
    window, matrix = w.shape[:-2], math.prod(w.shape[-2:])
    backwards = Strided(w.size - matrix, (math.prod(window), matrix), (-matrix, 1))
    mirrored = viewed(draft, w, backwards, w.shape)
    plain = attrs.replace(strides=(1,) * len(window), pads=((0, 0),) * len(window))
    emit(draft, "conv", [_spread(draft, x, window, y, attrs), mirrored, *bias], y, plain)
