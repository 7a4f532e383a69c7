"""The kinds that take most of a model's time: `conv`, `conv_transpose`, `matmul` and `pool`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ferrule.graph.dtypes import is_float
from ferrule.graph.ir import Shape
from ferrule.graph.symbolic import hint
from ferrule.kinds.attributes import ConvAttrs, NoAttrs, PoolAttrs, WindowAttrs
from ferrule.kinds.base import Kind, NodeArrays, Result, Values, broadcast, check, check_sizes, common_dtype
from ferrule.kinds.general import extremes

WindowAttrsT = TypeVar("WindowAttrsT", bound=WindowAttrs)

_LONGEST_REACH = 2**24  # kernels multiply these in 32 bits


def span(taps: Any, dilation: int) -> Any:
    """How many input positions a dilated window covers."""
    return (taps - 1) * dilation + 1


def _geometry(x: Shape, window: Shape, attrs: WindowAttrs) -> Iterator[tuple[Any, Any, int, Any]]:
    """For each spatial axis: its size, the window's span, the stride and the total padding."""
    strides, dilations, pads = attrs.strides, attrs.dilations, attrs.pads
    ranks = {len(x) - 2, len(window), len(strides), len(dilations), len(pads)}
    check(len(ranks) == 1 and len(window) >= 2, "window {} and its attributes do not fit shape {}", window, x)
    check(all(n >= 1 for n in (*window, *strides, *dilations)), "windows, strides and dilations must be positive")
    for reach in (*strides, *dilations, *(n for pair in pads for n in pair)):
        is_within = -_LONGEST_REACH <= reach <= _LONGEST_REACH
        check(is_within, "a stride, dilation or pad of {} is past the most, 2**24", reach)
    return zip(x[1:-1], map(span, window, dilations), strides, map(sum, pads))


def windowed_sizes(x: Shape, window: Shape, attrs: WindowAttrs) -> Shape:
    sizes = []
    for size, covered, stride, padding in _geometry(x, window, attrs):
        check_sizes(size + padding >= covered, "window {} is larger than the padded input {}", window, x)
        sizes.append((size + padding - covered) // stride + 1)
    check(all(n >= 0 for pair in attrs.pads for n in pair), "pads {} are negative", attrs.pads)
    return tuple(sizes)


def _taps(window: Shape, sizes: Shape, attrs: WindowAttrs) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    """Each tap of a window, and the positions that it touches as the window makes `sizes` steps."""
    for tap in np.ndindex(*window):
        touched = [slice(None)]
        for index, dilation, stride, steps in zip(tap, attrs.dilations, attrs.strides, sizes):
            first = index * dilation
            touched.append(slice(first, first + span(steps, stride), stride))
        yield tap, tuple(touched)


def _padded(x: np.ndarray, pads: Sequence[tuple[int, int]], value: Any = 0) -> np.ndarray:
    return np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=np.array(value, x.dtype))


def _mix_channels(x: np.ndarray, w: np.ndarray, groups: int) -> np.ndarray:
    """`x[..., C]` times one tap's weights `[C/groups, O]`."""
    rows = x.reshape(math.prod(x.shape[:-1]), groups, len(w)).transpose(1, 0, 2)
    grouped = w.reshape(len(w), groups, w.shape[-1] // groups).transpose(1, 0, 2)
    mixed = rows * grouped if len(w) == 1 else rows @ grouped
    return mixed.transpose(1, 0, 2).reshape(*x.shape[:-1], w.shape[-1])


def _check_bias(bias: Values, channels: Any) -> None:
    for value in bias:
        check_sizes(value.shape == (channels,), "a bias of shape {} does not fit {} channels", value.shape, channels)


class _Windowed(Kind[WindowAttrsT]):
    def scratch(self, inputs: Values, attrs: WindowAttrsT) -> list[Shape]:
        batch, *sizes, channels = inputs[0].shape
        margins = [abs(hint(before)) + abs(hint(after)) for before, after in attrs.pads]
        return [(batch, *(size + margin for size, margin in zip(sizes, margins)), channels)]


class Conv(_Windowed[ConvAttrs]):
    name = "conv"
    attrs_type = ConvAttrs

    def sizes(self, x: Shape, window: Shape, attrs: ConvAttrs) -> Shape:
        return windowed_sizes(x, window, attrs)

    def results(self, inputs: Values, attrs: ConvAttrs) -> list[Result]:
        (x, w, *bias), groups = inputs, attrs.groups
        sizes = self.sizes(x.shape, w.shape[:-2], attrs)
        fits = groups >= 1 and x.shape[-1] == w.shape[-2] * groups and w.shape[-1] % groups == 0
        check_sizes(fits, "{} channels in {} groups do not fit weights {}", x.shape[-1], groups, w.shape)
        _check_bias(bias, w.shape[-1])
        return [(common_dtype(inputs), (x.shape[0], *sizes, w.shape[-1]))]

    def evaluate(self, inputs: NodeArrays, attrs: ConvAttrs) -> NodeArrays:
        x, w, *bias = inputs
        sizes = self.sizes(x.shape, w.shape[:-2], attrs)
        padded = _padded(x, attrs.pads)
        y = np.zeros((len(x), *sizes, w.shape[-1]), x.dtype)
        for tap, touched in _taps(w.shape[:-2], sizes, attrs):
            y += _mix_channels(padded[touched], w[tap], attrs.groups)
        return [y + bias[0] if bias else y]


class ConvTranspose(Conv):
    name = "conv_transpose"

    def sizes(self, x: Shape, window: Shape, attrs: ConvAttrs) -> Shape:
        axes = _geometry(x, window, attrs)
        sizes = tuple((size - 1) * stride + covered - padding for size, covered, stride, padding in axes)
        check_sizes(all(size > 0 for size in sizes), "pads {} leave nothing of input {}", attrs.pads, x)
        return sizes

    def evaluate(self, inputs: NodeArrays, attrs: ConvAttrs) -> NodeArrays:
        (x, w, *bias), pads = inputs, attrs.pads
        sizes = self.sizes(x.shape, w.shape[:-2], attrs)
        uncropped = [size + sum(pair) for size, pair in zip(sizes, pads)]
        y = np.zeros((len(x), *uncropped, w.shape[-1]), x.dtype)
        for tap, touched in _taps(w.shape[:-2], x.shape[1:-1], attrs) if x.size else ():
            y[touched] += _mix_channels(x, w[tap], attrs.groups)
        y = _padded(y, [(max(-before, 0), max(-after, 0)) for before, after in pads])
        starts = [max(before, 0) for before, _ in pads]
        y = y[:, *(slice(start, start + size) for start, size in zip(starts, sizes))]
        return [y + bias[0] if bias else y]


class MatMul(Kind[NoAttrs]):
    name = "matmul"
    attrs_type = NoAttrs

    def results(self, inputs: Values, attrs: NoAttrs) -> list[Result]:
        a, b, *bias = inputs
        fits = len(a.shape) >= 2 and len(b.shape) in (2, len(a.shape)) and a.shape[-1] == b.shape[-2]
        check_sizes(fits, "cannot multiply matrices {} and {}", a.shape, b.shape)
        _check_bias(bias, b.shape[-1])
        batch = a.shape[:-2] if len(b.shape) == 2 else broadcast(a.shape[:-2], b.shape[:-2])
        return [(common_dtype(inputs), (*batch, a.shape[-2], b.shape[-1]))]

    def evaluate(self, inputs: NodeArrays, attrs: NoAttrs) -> NodeArrays:
        a, b, *bias = inputs
        y = (a @ b).astype(a.dtype, copy=False)
        return [y + bias[0] if bias else y]


class Pool(_Windowed[PoolAttrs]):
    name = "pool"
    attrs_type = PoolAttrs

    def results(self, inputs: Values, attrs: PoolAttrs) -> list[Result]:
        (x,) = inputs
        check(len(attrs.counted) == len(attrs.pads), "counted pads {} do not fit pads {}", attrs.counted, attrs.pads)
        check(attrs.op == "max" or is_float(x.dtype), "an average is not defined on {}", x.dtype)
        return [(x.dtype, (x.shape[0], *windowed_sizes(x.shape, attrs.window, attrs), x.shape[-1]))]

    def evaluate(self, inputs: NodeArrays, attrs: PoolAttrs) -> NodeArrays:
        (x,), pads = inputs, attrs.pads
        sizes = windowed_sizes(x.shape, attrs.window, attrs)

        def slide(combine: np.ufunc, padded: np.ndarray, start: Any) -> np.ndarray:
            result = np.full((len(padded), *sizes, padded.shape[-1]), start, padded.dtype)
            for _, touched in _taps(attrs.window, sizes, attrs):
                combine(result, padded[touched], out=result)
            return result

        if attrs.op == "max":
            lowest = extremes(x.dtype)[0]
            return [slide(np.maximum, _padded(x, pads, lowest), lowest)]
        counted = _padded(np.ones((1, *x.shape[1:-1], 1)), attrs.counted, 1)
        counts = slide(np.add, _padded(counted, np.subtract(pads, attrs.counted).tolist()), 0)
        sums = slide(np.add, _padded(x.astype(np.float64), pads), 0)
        return [(sums / counts).astype(x.dtype)]
