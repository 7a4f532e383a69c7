"""Local response normalisation."""

from __future__ import annotations

import math

from ferrule.ops.arithmetic import power
from ferrule.ops.layers import pool
from ferrule.ops.tensor import Tensor
from ferrule.ops.validation import with_axes


def local_response_norm(x: Tensor, before: int, after: int, *, bias: float, alpha: float, beta: float) -> Tensor:
    """`x / (bias + alpha * s) ** beta`, where `s` sums the squares of nearby channels. Channels come last."""
    with_axes(x, 1)
    window = before + 1 + after
    squares = (x * x).reshape([math.prod(x.shape[:-1]), 1, x.shape[-1], 1])
    means = pool("average", squares, [1, window], pads=[(0, 0), (before, after)], count_pads=True)
    return x * power(means.reshape(x.shape) * (alpha * window) + bias, -beta)
