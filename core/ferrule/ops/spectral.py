"""The discrete Fourier transform. A signal is [..., samples, 1] if it is real, and [..., samples, 2] if complex."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.graph.dtypes import is_float
from ferrule.graph.ir import Attrs
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import FourierAttrs
from ferrule.kinds.base import Kind, NodeArrays, Result, Values, check, check_sizes, common_dtype
from ferrule.ops.layers import matmul
from ferrule.ops.movement import arange, derived, pad, take
from ferrule.ops.tensor import Tensor, dim, node
from ferrule.ops.validation import with_axes, with_rank

#: Up to the first length a matrix product is the quickest way. Up to the second, it is quicker than the host.
_SHORT, _LONGEST_PRODUCT = 64, 1024
_POINTS_AT_A_TIME = 2**17


def _frame_shapes(length: Any, inverse: bool, onesided: bool) -> tuple[Any, tuple[Any, int]]:
    """The samples that a transform takes, and the shape that it gives."""
    half = length // 2 + 1
    if onesided and inverse:
        return half, (length, 1)
    return length, (half if onesided else length, 2)


def _transform(x: np.ndarray, length: int, inverse: bool, onesided: bool) -> np.ndarray:
    """Of each [samples, parts] in x, in float64."""
    signal = x[..., 0].astype(np.float64) if x.shape[-1] == 1 else x.astype(np.float64, order="C").view(complex)[..., 0]
    if inverse and onesided:
        return np.fft.irfft(signal, length)[..., None]
    spectrum = np.fft.ifft(signal) if inverse else np.fft.fft(signal)
    spectrum = spectrum[..., : length // 2 + 1 if onesided else length]
    return np.stack([spectrum.real, spectrum.imag], -1)


class Fourier(Kind[FourierAttrs]):
    name = "fourier"
    attrs_type = FourierAttrs
    suits_host = True

    def results(self, inputs: Values, attrs: FourierAttrs) -> list[Result]:
        (x, *window), dtype = inputs, common_dtype(inputs)
        check(is_float(dtype), "a Fourier transform is not defined on {}", dtype)
        taken, given = _frame_shapes(attrs.length, attrs.inverse, attrs.onesided)
        fits = len(x.shape) == 3 and x.shape[2] in (1, 2) and attrs.length > 0 and attrs.hop > 0 and taken <= x.shape[1]
        check_sizes(fits, "frames of {} by {} do not fit {}", taken, attrs.hop, x.shape)
        for value in window:
            check_sizes(value.shape == (taken,), "a window of shape {} does not fit frames of {}", value.shape, taken)
        return [(dtype, (x.shape[0], (x.shape[1] - taken) // attrs.hop + 1, *given))]

    def evaluate(self, inputs: NodeArrays, attrs: FourierAttrs) -> NodeArrays:
        x, *window = inputs
        taken, given = _frame_shapes(attrs.length, attrs.inverse, attrs.onesided)
        frames = np.lib.stride_tricks.sliding_window_view(x, taken, 1)[:, :: attrs.hop].swapaxes(2, 3)
        y = np.empty((*frames.shape[:2], *given), x.dtype)
        rows, step = y.reshape(-1, *given), _POINTS_AT_A_TIME // attrs.length + 1
        for start in range(0, len(rows), step):
            some = frames[np.divmod(np.arange(start, min(start + step, len(rows))), y.shape[1])]
            some = some * window[0][:, None] if window else some
            rows[start : start + step] = _transform(some, attrs.length, attrs.inverse, attrs.onesided)
        return [y]

    def expansion(self, attrs: Attrs) -> Callable[..., Any] | None:
        typed = FourierAttrs.parse(attrs)
        return functools.partial(_as_product, typed) if typed.length <= _LONGEST_PRODUCT else None


def _matrix(samples: int, parts: int, length: int, inverse: bool, onesided: bool) -> np.ndarray:
    """The transform is linear, so its matrix is what it makes of the identity."""
    identity = np.eye(samples * parts).reshape(-1, samples, parts)
    return _transform(identity, length, inverse, onesided).reshape(samples * parts, -1)


def _as_product(attrs: FourierAttrs, x: Tensor, window: Tensor | None = None) -> Tensor:
    signals, samples, parts = x.shape
    taken, given = _frame_shapes(attrs.length, attrs.inverse, attrs.onesided)
    count = (samples - taken) // attrs.hop + 1
    frames = x[:, None] if same(samples, taken) else take(x, arange(count)[:, None] * attrs.hop + arange(taken), 1)
    frames = frames if window is None else frames * window[:, None]
    shape = [taken * parts, given[0] * given[1]]
    matrix = derived(x.dtype, shape, _matrix, taken, parts, attrs.length, attrs.inverse, attrs.onesided)
    return matmul(frames.reshape([signals, count, shape[0]]), matrix).reshape([signals, count, *given])


def _transformed(attrs: FourierAttrs, x: Tensor, window: Tensor | None = None) -> Tensor:
    return _as_product(attrs, x, window) if attrs.length <= _SHORT else node("fourier", [x, window], attrs)


def dft(x: Tensor, length: Any, *, inverse: bool = False, onesided: bool = False) -> Tensor:
    """A transform of `length` points, to which x is cut or padded. A one-sided inverse gives a real signal."""
    *batch, samples, parts = with_axes(x, 2).shape
    check_sizes(parts in (1, 2) and length > 0, "cannot take a transform of {} points of shape {}", length, x.shape)
    taken, given = _frame_shapes(length, inverse, onesided)
    x = pad(x, [*[(0, 0)] * len(batch), (0, taken - samples), (0, 0)])
    attrs = FourierAttrs(length=dim(length), hop=1, inverse=inverse, onesided=onesided)
    return _transformed(attrs, x.reshape([math.prod(batch), taken, parts])).reshape([*batch, *given])


def stft(x: Tensor, points: Any, hop: Any, window: Tensor | None, *, onesided: bool) -> Tensor:
    """The transform of each frame of a batch of signals."""
    fits = with_rank(x, 3).shape[2] in (1, 2) and hop > 0 and 0 < points <= x.shape[1]
    check_sizes(fits, "frames of {} by {} do not fit {}", points, hop, x.shape)
    return _transformed(FourierAttrs(length=dim(points), hop=dim(hop), inverse=False, onesided=onesided), x, window)
