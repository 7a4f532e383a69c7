"""`fourier`: the discrete Fourier transform of each frame of some signals."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.graph.dtypes import is_float
from ferrule.kinds.attributes import FourierAttrs
from ferrule.kinds.base import Kind, NodeArrays, Result, Values, check, check_sizes, common_dtype

_POINTS_AT_A_TIME = 2**17


def frame_shapes(length: Any, inverse: bool, onesided: bool) -> tuple[Any, tuple[Any, int]]:
    """The samples that a transform takes, and the shape that it gives."""
    half = length // 2 + 1
    if onesided and inverse:
        return half, (length, 1)
    return length, (half if onesided else length, 2)


def transform(x: np.ndarray, length: int, inverse: bool, onesided: bool) -> np.ndarray:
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
        taken, given = frame_shapes(attrs.length, attrs.inverse, attrs.onesided)
        fits = len(x.shape) == 3 and x.shape[2] in (1, 2) and attrs.length > 0 and attrs.hop > 0 and taken <= x.shape[1]
        check_sizes(fits, "frames of {} by {} do not fit {}", taken, attrs.hop, x.shape)
        for value in window:
            check_sizes(value.shape == (taken,), "a window of shape {} does not fit frames of {}", value.shape, taken)
        return [(dtype, (x.shape[0], (x.shape[1] - taken) // attrs.hop + 1, *given))]

    def evaluate(self, inputs: NodeArrays, attrs: FourierAttrs) -> NodeArrays:
        x, *window = inputs
        taken, given = frame_shapes(attrs.length, attrs.inverse, attrs.onesided)
        frames = np.lib.stride_tricks.sliding_window_view(x, taken, 1)[:, :: attrs.hop].swapaxes(2, 3)
        y = np.empty((*frames.shape[:2], *given), x.dtype)
        rows, step = y.reshape(-1, *given), _POINTS_AT_A_TIME // attrs.length + 1
        for start in range(0, len(rows), step):
            some = frames[np.divmod(np.arange(start, min(start + step, len(rows))), y.shape[1])]
            some = some * window[0][:, None] if window else some
            rows[start : start + step] = transform(some, attrs.length, attrs.inverse, attrs.onesided)
        return [y]
