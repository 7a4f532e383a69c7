"""The discrete Fourier transform. A signal is [..., samples, 1] if it is real, and [..., samples, 2] if complex."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule.kinds.attributes import FourierAttrs
from ferrule.kinds.base import check_sizes
from ferrule.kinds.fourier import frame_shapes, transform
from ferrule.ops.layers import matmul
from ferrule.ops.movement import arange, derived, pad, take
from ferrule.ops.tensor import Tensor, dim, node
from ferrule.ops.validation import with_axes, with_rank

# Up to this length one matrix product is quick, and every backend has one.
_LONGEST_PRODUCT = 1024


def dft(x: Tensor, length: Any, *, inverse: bool = False, onesided: bool = False) -> Tensor:
    """A transform of `length` points, to which x is cut or padded. A one-sided inverse gives a real signal."""
    *batch, samples, parts = with_axes(x, 2).shape
    check_sizes(parts in (1, 2) and length > 0, "cannot take a transform of {} points of shape {}", length, x.shape)
    taken, given = frame_shapes(length, inverse, onesided)
    x = pad(x, [*[(0, 0)] * len(batch), (0, taken - samples), (0, 0)])
    if length > _LONGEST_PRODUCT:
        attrs = FourierAttrs(length=dim(length), hop=1, inverse=inverse, onesided=onesided)
        return node("fourier", [x.reshape([math.prod(batch), taken, parts])], attrs).reshape([*batch, *given])
    shape = [taken * parts, given[0] * given[1]]
    matrix = derived(x.dtype, shape, _matrix, taken, parts, length, inverse, onesided)
    return matmul(x.reshape([*batch, shape[0]]), matrix).reshape([*batch, *given])


def stft(x: Tensor, points: Any, hop: Any, window: Tensor | None, *, onesided: bool) -> Tensor:
    """The transform of each frame of a batch of signals."""
    with_rank(x, 3)
    check_sizes(hop > 0 and 0 < points <= x.shape[1], "frames of {} by {} do not fit {}", points, hop, x.shape)
    if points > _LONGEST_PRODUCT:
        attrs = FourierAttrs(length=dim(points), hop=dim(hop), inverse=False, onesided=onesided)
        return node("fourier", [x, window], attrs)
    starts = arange((x.shape[1] - points) // hop + 1) * hop
    frames = take(x, starts[:, None] + arange(points), 1)
    return dft(frames if window is None else frames * window[:, None], points, onesided=onesided)


def _matrix(samples: int, parts: int, length: int, inverse: bool, onesided: bool) -> np.ndarray:
    """The transform is linear, so its matrix is what it makes of the identity."""
    identity = np.eye(samples * parts).reshape(-1, samples, parts)
    return transform(identity, length, inverse, onesided).reshape(samples * parts, -1)
