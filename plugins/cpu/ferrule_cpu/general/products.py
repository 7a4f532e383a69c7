"""Convolutions and matrix products that no tuned kernel takes, rewritten until one does or a plain product is left."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule.plugin import Node, Strided, Value
from ferrule_cpu.general.copies import copy_strided, copy_view, fill, pad_with
from ferrule_cpu.general.parts import emit, permuted, reshaped, viewed
from ferrule_cpu.general.types import FLOAT32, WRAPPING, on
from ferrule_cpu.plan import Plan
from ferrule_cpu.rules import lowers


def _repeated(plan: Plan, x: Value, shape: tuple[int, ...]) -> Value:
    return emit(plan, "view", [x], Value(x.dtype, shape), op="broadcast", shape=shape)


@lowers("matmul", when=on(WRAPPING))
def lower_matmul(plan: Plan, node: Node) -> None:
    (a, b, *bias), y = node.inputs, node.output
    (depth, columns), batches = b.shape[-2:], 1
    if len(b.shape) > 2:
        batch = y.shape[:-2]
        a, b = (_repeated(plan, x, batch + x.shape[-2:]) for x in (a, b))
        batches = math.prod(batch)
    rows = y.size // columns
    pointers = [a, b, bias[0] if bias else None, y]
    numbers = [batches, rows // batches, depth, columns]
    plan.shared_step(f"product_{WRAPPING[y.dtype]}", rows, 1 + depth * columns // 4, pointers, numbers)


def _padded(plan: Plan, x: Value, pads: Sequence[tuple[int, int]]) -> Value:
    """With zeros around the first spatial axes."""
    if not any(map(any, pads)):
        return x
    every = [(0, 0), *pads, *[(0, 0)] * (len(x.shape) - len(pads) - 1)]
    y = Value(x.dtype, tuple(size + sum(pair) for size, pair in zip(x.shape, every)))
    pad_with(plan, x, y, every, 0)
    return y


def _fold_first_axis(plan: Plan, node: Node) -> None:
    """Move the first spatial axis into the batch and its taps into the channels, which leaves a smaller convolution."""
    (x, w, *bias), y, attrs = node.inputs, node.output, node.attrs
    x = _padded(plan, x, attrs["pads"][:1])
    taps, *window, depth, filters = w.shape
    batch, positions, groups = y.shape[0], y.shape[1], attrs["groups"]
    plane, channels = math.prod(x.shape[2:]), x.shape[-1]
    shape = (batch, positions, plane // channels, groups, taps, depth)
    strides = (x.shape[1] * plane, attrs["strides"][0] * plane, channels, depth, attrs["dilations"][0] * plane, 1)
    x = viewed(plan, x, Strided(0, shape, strides), (batch * positions, *x.shape[2:-1], taps * channels))
    order = permuted((taps, math.prod(window), depth * filters), (1, 0, 2))
    w = viewed(plan, w, order, (*window, taps * depth, filters))
    rest = {name: attrs[name][1:] for name in ("strides", "dilations", "pads")}
    flat = Value(y.dtype, (batch * positions, *y.shape[2:]))
    plan.alias(y, emit(plan, "conv", [x, w, *bias], flat, groups=groups, **rest))


def _multiply_patches(plan: Plan, node: Node) -> None:
    """Copy what each output pixel reads into a row, which leaves one matrix product for each group."""
    (x, w, *bias), y, attrs = node.inputs, node.output, node.attrs
    x = _padded(plan, x, attrs["pads"])
    *window, depth, filters = w.shape
    groups, pixels, patch = attrs["groups"], y.size // filters, w.size // filters
    batch_stride, *steps, _ = Strided.contiguous(x.shape).strides
    moves, taps = ([n * step for n, step in zip(attrs[name], steps)] for name in ("strides", "dilations"))
    patches = Strided(0, (groups, *y.shape[:-1], *window, depth), (depth, batch_stride, *moves, *taps, 1))
    a = viewed(plan, x, patches, (groups, pixels, patch))
    b = viewed(plan, w, permuted((patch, groups, filters // groups), (1, 0, 2)))
    grouped = emit(plan, "matmul", [a, b], Value(y.dtype, (groups, pixels, filters // groups)))
    if bias:
        sums = viewed(plan, grouped, permuted(grouped.shape, (1, 0, 2)), y.shape)
        emit(plan, "map", [sums, reshaped(plan, bias[0], (*[1] * (len(y.shape) - 1), filters))], y, op="add")
    else:
        copy_view(plan, grouped, permuted(grouped.shape, (1, 0, 2)), y)


@lowers("conv", when=on(WRAPPING))
def lower_conv(plan: Plan, node: Node) -> None:
    if node.output.dtype == FLOAT32 and len(node.output.shape) > 4:
        _fold_first_axis(plan, node)
    else:
        _multiply_patches(plan, node)


def _spread(plan: Plan, x: Value, window: Sequence[int], y: Value, attrs: Mapping[str, Any]) -> Value:
    """`x` with zeros between and around its pixels, cropped to what a convolution of stride 1 reads to give `y`."""
    sizes, firsts, counts, places = [], [], [], []
    for axis, (taps, stride, dilation) in enumerate(zip(window, attrs["strides"], attrs["dilations"])):
        reach = (taps - 1) * dilation
        # Pixel `i` of `x` lands on `origin + i * stride`, and those that land in `range(size)` are kept.
        size, origin = y.shape[axis + 1] + reach, reach - attrs["pads"][axis][0]
        first = max(-(origin // stride), 0)
        sizes.append(size)
        firsts.append(first)
        counts.append(min(x.shape[axis + 1], -((origin - size) // stride)) - first)
        places.append(origin + first * stride)
    spread = Value(x.dtype, (x.shape[0], *sizes, x.shape[-1]))
    whole, steps = Strided.contiguous(spread.shape), Strided.contiguous(x.shape).strides
    fill(plan, spread, whole, 0)
    if min(counts) > 0:
        shape = (x.shape[0], *counts, x.shape[-1])
        source = Strided(sum(first * step for first, step in zip(firsts, steps[1:])), shape, steps)
        start = sum(place * step for place, step in zip(places, whole.strides[1:]))
        gaps = tuple(stride * step for stride, step in zip((1, *attrs["strides"], 1), whole.strides))
        copy_strided(plan, x, source, spread, Strided(start, shape, gaps))
    return spread


@lowers("conv_transpose", when=on(WRAPPING))
def lower_conv_transpose(plan: Plan, node: Node) -> None:
    (x, w, *bias), y, attrs = node.inputs, node.output, node.attrs
    window, matrix = w.shape[:-2], math.prod(w.shape[-2:])
    mirrored = viewed(plan, w, Strided(w.size - matrix, (w.size // matrix, matrix), (-matrix, 1)), w.shape)
    plain = {**attrs, "strides": (1,) * len(window), "pads": ((0, 0),) * len(window)}
    emit(plan, "conv", [_spread(plan, x, window, y, attrs), mirrored, *bias], y, **plain)
