"""Graphs of several nodes, shaped like those that backends fuse, and graphs whose sizes change between runs."""

from __future__ import annotations

from functools import partial

import numpy as np

from ferrule import ops
from ferrule.ops import Tensor
from ferrule.testing.case import case, constant, floats, integers, resized_case, title, weights
from ferrule.testing.layer_cases import SAME, conv, dense


def _inverted_residual(x: Tensor, stride: int = 1, expose: bool = False) -> list[Tensor]:
    wide = ops.clip(conv(x, (1, 1), 40), 0, 6)
    mixed = ops.clip(conv(wide, (3, 3), 40, groups=40, strides=(stride, stride), **SAME), 0, 6)
    y = conv(mixed, (1, 1), int(x.shape[-1]))
    return [y + x if stride == 1 else y, *([wide, mixed, y] if expose else [])]


def _residual(x: Tensor) -> Tensor:
    channels = int(x.shape[-1])
    return ops.relu(conv(ops.relu(conv(x, (3, 3), channels, **SAME)), (3, 3), channels, seed=1, **SAME) + x)


def _squeeze_excite(x: Tensor) -> Tensor:
    y = ops.hard_swish(conv(x, (5, 5), 12, groups=12, **SAME)) * 1.5 + 0.25
    gate = ops.hard_sigmoid(
        conv(ops.relu(conv(ops.reduce("mean", y, (1, 2)), (1, 1), 3)), (1, 1), 12), alpha=0.2, beta=0.5
    )
    return conv(y * gate, (1, 1), 7)


def _branches(x: Tensor) -> list[Tensor]:
    left, right = ops.relu(conv(x, (1, 1), 5)), ops.silu(conv(x, (3, 3), 19, **SAME))
    joined = ops.concat([left, x, right], 3)
    return [conv(joined[..., 2:23], (3, 3), 4), ops.pool("max", joined, (2, 2)), left]


def _heads(x: Tensor) -> Tensor:
    scales = [conv(x, (3, 3), 6, strides=(stride, stride), **SAME) for stride in (1, 2)]
    return ops.softmax(ops.concat([scale.reshape([x.shape[0], -1, 2]) for scale in scales], 1))


def _channels_first(x: Tensor) -> Tensor:
    return ops.channels_first(ops.prelu(conv(ops.channels_last(x), (3, 3), 9, strides=(2, 2), **SAME), weights(9)))


def _encoder(ids: Tensor, mask: Tensor) -> Tensor:
    batch, length = ids.shape
    x = ops.take(constant(floats(30, 24)), ids) + constant(floats(80, 24))[:length]
    q, k, v = (dense(x, 24, seed).reshape([batch, length, 3, 8]) for seed in range(3))
    seen = ops.attention(q, k, v, ((1 - mask.astype(np.float32)) * -100)[:, None, None], scale=0.35)
    x = ops.norm(dense(seen.reshape(x.shape), 24, 3) + x, [2], weights(24), weights(24, seed=1), epsilon=1e-12)
    return ops.norm(dense(ops.gelu(dense(x, 50)), 24) + x, [2], epsilon=1e-5)


def _packed_attention(x: Tensor) -> Tensor:
    q, k, v = (part.reshape([*x.shape[:2], 2, 5]) for part in ops.split(dense(x, 30), 3, 2))
    return ops.attention(q, k, v, scale=1)


def _pyramid(x: Tensor) -> Tensor:
    small = conv(x, (3, 3), 4, strides=(2, 2), **SAME)
    return ops.pad(ops.resize(small, x.shape, "linear") + x, [(0, 0), (1, 1), (0, 2), (0, 0)], "reflect")


def _shared_weights(x: Tensor) -> list[Tensor]:
    w = weights(1, 1, 6, 6)
    return [ops.conv(ops.conv(x, w), w, weights(6)), ops.matmul(x, w[0, 0].moveaxis(0, 1))]


for stride in (1, 2):
    case(title("graph-inverted-residual", stride), partial(_inverted_residual, stride=stride), floats(2, 9, 11, 8))
    case(
        title("graph-inverted-residual-large", stride),
        partial(_inverted_residual, stride=stride),
        floats(1, 97, 80, 16),
    )
case("graph-inner-tensors-are-outputs", partial(_inverted_residual, expose=True), floats(1, 6, 5, 8))
case("graph-residual", _residual, floats(1, 9, 7, 17))
case("graph-residual-large", _residual, floats(1, 29, 28, 64))
case("graph-residual-that-broadcasts", lambda x, y: conv(x, (1, 1), 5) + y, floats(1, 1, 4, 3), floats(2, 3, 1, 5))
case("graph-operand-made-later", lambda x: ops.sigmoid(dense(x, 6)) - dense(ops.tanh(x), 6, 1), floats(5, 9))
case("graph-result-read-twice", lambda x: (y := dense(x, 6)) * y + ops.reduce("max", y, [1]), floats(5, 9))
case("graph-squeeze-excite", _squeeze_excite, floats(2, 6, 7, 12))
case("graph-branches", _branches, floats(2, 5, 6, 3))
case("graph-heads", _heads, floats(2, 5, 4, 3))
case("graph-channels-first", _channels_first, floats(2, 3, 9, 12))
case("graph-packed-attention", _packed_attention, floats(2, 7, 6))
case("graph-shared-weights", _shared_weights, floats(1, 3, 4, 6))
case("graph-views-are-outputs", lambda x: [(y := ops.exp(x)), y.reshape([12]), y[1], y.moveaxis(0, 1)], floats(3, 4))
case("graph-reads-itself-transposed", lambda x: (y := ops.exp(x)) - y.moveaxis(0, 1), floats(9, 9))

resized_case(
    "resized-encoder",
    _encoder,
    [
        [integers(batch, length, low=0, high=29, dtype=np.int64), integers(batch, length, low=0, high=1)]
        for batch, length in [(2, 5), (3, 67), (2, 2), (1, 16), (1, 1)]
    ],
)
_PICTURES = [(1, 6, 7), (1, 19, 34), (1, 2, 2), (2, 5, 4)]
resized_case("resized-inverted-residual", _inverted_residual, [[floats(*shape, 8)] for shape in _PICTURES])
resized_case("resized-residual", _residual, [[floats(*shape, 16)] for shape in _PICTURES])
resized_case("resized-squeeze-excite", _squeeze_excite, [[floats(*shape, 12)] for shape in _PICTURES])
resized_case("resized-pyramid", _pyramid, [[floats(*shape, 4)] for shape in _PICTURES])
resized_case("resized-heads", _heads, [[floats(*shape, 3)] for shape in _PICTURES])

# Single nodes, so that a backend with few kinds meets free sizes too. The last is long enough for runs to overlap.
_ROWS = [(5, 9), (2, 16), (17, 3), (1, 8), (33, 1), (300, 257)]
resized_case("resized-neg", lambda x: -x, [[floats(*shape)] for shape in _ROWS])
resized_case("resized-add", lambda x, y: x + y, [[floats(*shape), floats(*shape)] for shape in _ROWS])
resized_case("resized-matmul", lambda x: dense(x, 7), [[floats(rows, 12)] for rows, _ in _ROWS])
resized_case("resized-softmax", ops.softmax, [[floats(*shape)] for shape in _ROWS])
resized_case("resized-slice", lambda x: x[x.shape[0] // 2 :], [[floats(*shape)] for shape in _ROWS])
