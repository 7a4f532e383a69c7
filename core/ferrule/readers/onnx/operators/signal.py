"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT64
from ferrule.ops import Tensor, spectral
from ferrule.readers.onnx.dtypes import dtype_of
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator


@operator("DFT")
def dft(
    x: Tensor,
    length: Tensor | None = None,
    given_axis: Tensor | None = None,
    *,
    node: OnnxNode,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    if node.opset >= 20:
        axis = -2 if given_axis is None else ops.integer(given_axis)
    axis = x.axis(axis)
    ops.check(axis < x.ndim - 1, "the last axis holds the real and imaginary parts")
    usual = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    points = usual if length is None else ops.integer(length)
    return spectral.dft(x.moveaxis(axis, -2), points, inverse=bool(inverse), onesided=bool(onesided)).moveaxis(-2, axis)


@operator("STFT")
def stft(
    x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    x = x[..., None] if x.ndim == 2 else x  # PyTorch exports real signals so
    if length is not None:
        points = ops.integer(length)
    else:
        points = ops.with_rank(x, 3).shape[1] if window is None else ops.with_rank(window, 1).shape[0]
    return spectral.stft(x, points, ops.integer(step), window, onesided=bool(onesided))


def _window(size: Tensor, periodic: int, output_datatype: int, *weights: float) -> Tensor:
    """A sum of cosines."""
    length, factors = ops.integer(size), [*map(float, weights)]

    def compute(count: int) -> np.ndarray:
        angles = 2 * np.pi * np.arange(count) / max(count if periodic else count - 1, 1)
        return np.cos(np.outer(angles, range(len(factors)))) @ factors

    return ops.derived(dtype_of(output_datatype), [length], compute, length)


operator("HannWindow")(
    lambda size, *, periodic=1, output_datatype=1: _window(size, periodic, output_datatype, 0.5, -0.5)
)


@operator("HammingWindow")
def hamming(
    size: Tensor,
    *,
    node: OnnxNode,
    periodic: int = 1,
    output_datatype: int = 1,
    alpha: float = 0.54,
    beta: float = 0.46,
) -> Tensor:
    if node.opset < 29:
        alpha, beta = 25 / 46, 21 / 46
    return _window(size, periodic, output_datatype, alpha, -beta)


@operator("BlackmanWindow")
def blackman(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


def _mel_filters(bands: int, length: int, rate: int, low: float, high: float) -> np.ndarray:
    """Triangles whose corners are evenly spaced in mels, and rounded down to the transform's bins."""
    low, high = 2595 * np.log10(1 + np.array([low, high]) / 700)
    hertz = 700 * (10 ** (np.linspace(low, high, bands + 2, endpoint=False) / 2595) - 1)
    corners = (length + 1) * hertz // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(peak - left, 1)
    falling = (right - bins) / np.maximum(right - peak, 1)
    slopes = np.where(bins < peak, rising, falling)
    return np.where(bins == peak, 1, np.maximum(slopes, 0))


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor, length: Tensor, rate: Tensor, low: Tensor, high: Tensor, *, output_datatype: int = 1
) -> Tensor:
    count, points, hertz = (x.astype(INT64).item() for x in (bands, length, rate))
    ops.check(hertz > 0, "a sample rate of {} is not positive", hertz)
    arguments = count, points, hertz, low.item(), high.item()
    return ops.derived(dtype_of(output_datatype), [points // 2 + 1, count], _mel_filters, *arguments)
