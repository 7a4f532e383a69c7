"""Convolutions, matrix products, pooling and resizing, at sizes on both sides of a vector or a tile."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.kinds.attributes import Cell
from ferrule.ops import Tensor
from ferrule.testing.case import case, constant, exactly, flags, floats, integers, title, weights


def conv(
    x: Tensor, window: tuple[int, ...], channels: int, layer: Any = ops.conv, seed: int = 0, **attrs: Any
) -> Tensor:
    w = weights(*window, int(x.shape[-1]) // attrs.get("groups", 1), channels, seed=seed)
    return layer(x, w, weights(channels, seed=seed), **attrs)


def _pads(top: int, bottom: int, left: int, right: int) -> dict[str, Any]:
    return {"pads": [(top, bottom), (left, right)]}


SAME: dict[str, Any] = {"pads": "same_upper"}
_HALVING: dict[str, Any] = {"strides": (2, 2), **SAME}

_CONVS: dict[str, tuple[tuple[int, ...], tuple[int, ...], int, dict[str, Any]]] = {
    "one-pixel": ((1, 1, 1, 1), (1, 1), 1, {}),
    "pointwise-odd": ((1, 5, 7, 3), (1, 1), 5, {}),
    "pointwise-past-a-tile": ((2, 3, 11, 17), (1, 1), 65, {}),
    "pointwise-strided": ((1, 7, 8, 16), (1, 1), 24, {"strides": (2, 2)}),
    "pointwise-padded": ((1, 3, 4, 8), (1, 1), 8, _pads(1, 0, 2, 1)),
    "stem": ((1, 15, 17, 3), (3, 3), 16, _HALVING),
    "stem-7x7": ((2, 13, 12, 3), (7, 7), 20, {"strides": (2, 2), **_pads(3, 3, 3, 3)}),
    "3x3": ((1, 9, 10, 16), (3, 3), 16, SAME),
    "3x3-odd": ((2, 5, 7, 7), (3, 3), 33, SAME),
    "3x3-valid": ((1, 6, 5, 8), (3, 3), 4, {}),
    "3x3-on-one-pixel": ((1, 1, 1, 32), (3, 3), 32, SAME),
    "3x3-large": ((2, 27, 30, 48), (3, 3), 72, SAME),
    "3x3-deep-large": ((1, 7, 7, 260), (3, 3), 130, SAME),
    "uneven": ((1, 9, 11, 4), (2, 5), 6, {"strides": (1, 3), **_pads(0, 1, 3, 1)}),
    "dilated": ((1, 11, 9, 8), (3, 3), 8, {"dilations": (2, 3), **SAME}),
    "pads-past-the-window": ((1, 3, 3, 4), (2, 2), 4, _pads(3, 2, 2, 4)),
    "grouped": ((2, 6, 5, 12), (3, 3), 18, {"groups": 3, **SAME}),
    "grouped-pointwise": ((1, 4, 5, 32), (1, 1), 32, {"groups": 2}),
    "depthwise": ((1, 9, 10, 32), (3, 3), 32, {"groups": 32, **SAME}),
    "depthwise-odd-strided": ((2, 8, 13, 19), (3, 3), 19, {"groups": 19, **_HALVING}),
    "depthwise-5x5": ((1, 7, 4, 24), (5, 5), 24, {"groups": 24, **SAME}),
    "depthwise-dilated": ((1, 9, 9, 8), (3, 3), 8, {"groups": 8, "dilations": (4, 2), **SAME}),
    "depthwise-multiplier": ((1, 5, 6, 3), (3, 2), 6, {"groups": 3}),
    "1d": ((2, 21, 5), (4,), 7, {"strides": (3,), "pads": [(2, 1)]}),
    "3d": ((1, 4, 5, 6, 4), (2, 3, 2), 6, {"strides": (1, 2, 1), "groups": 2, **SAME}),
}
for name, (shape, window, channels, attrs) in _CONVS.items():
    case(title("conv", name), partial(conv, window=window, channels=channels, **attrs), floats(*shape))
case("conv-no-bias", lambda x: ops.conv(x, weights(3, 3, 5, 9)), floats(1, 6, 6, 5))
case("conv-computed-weights", partial(ops.conv, **SAME), floats(1, 5, 6, 3), floats(3, 3, 3, 4), floats(4))
case("conv-computed-depthwise", partial(ops.conv, groups=5), floats(1, 5, 6, 5), floats(2, 3, 1, 5))
case("conv-int32", ops.conv, integers(1, 4, 5, 3), integers(2, 2, 3, 4))

_TRANSPOSED: dict[str, tuple[tuple[int, ...], tuple[int, ...], int, dict[str, Any]]] = {
    "2x2": ((1, 5, 6, 24), (2, 2), 17, {"strides": (2, 2)}),
    "overlapping": ((2, 4, 3, 5), (4, 3), 6, {"strides": (2, 2), **_pads(1, 1, 1, 0)}),
    "extended": ((1, 3, 3, 4), (3, 3), 2, {"strides": (3, 2), **_pads(0, -1, 1, -1)}),
    "with-gaps": ((1, 3, 4, 3), (2, 1), 4, {"strides": (3, 2)}),
    "dilated-grouped": ((1, 4, 4, 6), (3, 2), 9, {"dilations": (2, 3), "groups": 3}),
    "depthwise": ((1, 3, 5, 8), (4, 4), 8, {"strides": (2, 2), "groups": 8, **_pads(1, 1, 1, 1)}),
    "1d": ((1, 9, 4), (8,), 3, {"strides": (4,), "pads": [(2, 2)]}),
    "3d": ((1, 2, 3, 2, 3), (2, 2, 3), 4, {"strides": (2, 1, 2)}),
}
for name, (shape, window, channels, attrs) in _TRANSPOSED.items():
    layer = partial(conv, window=window, channels=channels, layer=ops.conv_transpose, **attrs)
    case(title("conv_transpose", name), layer, floats(*shape))
case("conv_transpose-computed-weights", ops.conv_transpose, floats(1, 3, 4, 2), floats(3, 3, 2, 3))


def dense(x: Tensor, columns: int, seed: int = 0) -> Tensor:
    return ops.matmul(x, weights(int(x.shape[-1]), columns, seed=seed), weights(columns, seed=seed))


for shape, columns in [((1, 1), 1), ((1, 67), 130), ((7, 3), 15), ((13, 33), 17), ((2, 3, 5, 16), 64), ((65, 9), 1)]:
    case(title("matmul", shape, columns), partial(dense, columns=columns), floats(*shape))
case("matmul-deep-large", partial(dense, columns=200), floats(70, 1100))
for a, b in [((5, 7), (7, 3)), ((3, 9, 17), (3, 17, 19)), ((2, 1, 4, 5), (1, 3, 5, 6)), ((2, 3, 4), (4, 1))]:
    case(title("matmul-computed", a, b), ops.matmul, floats(*a), floats(*b))
case("matmul-transposed", lambda a, b: ops.matmul(a.moveaxis(1, 2), b.moveaxis(1, 2)), floats(2, 7, 5), floats(2, 9, 7))
case("matmul-constant-left", lambda b: ops.matmul(weights(6, 5), b), floats(2, 5, 9))
case("matmul-constant-batches", lambda a: ops.matmul(a, weights(3, 5, 4)), floats(3, 2, 5))
case("matmul-int32", ops.matmul, integers(3, 5), integers(5, 4))
case("matmul-float64", ops.matmul, floats(3, 5, dtype=np.float64), floats(5, 4, dtype=np.float64), tolerance=1e-12)

_POOLS: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
    "2x2": ((1, 6, 8, 16), (2, 2), {"strides": (2, 2)}),
    "padded": ((2, 7, 9, 19), (3, 3), _HALVING),
    "dilated": ((1, 8, 7, 3), (2, 3), {"dilations": (2, 2), **_pads(1, 0, 1, 2)}),
    "ceil-counting-pads": (
        (1, 9, 6, 2),
        (7, 3),
        {"strides": (3, 2), "ceil_mode": True, "count_pads": True, **_pads(3, 3, 1, 1)},
    ),
    "1d": ((2, 11, 5), (3,), {"strides": (2,), **SAME}),
    "3d": ((1, 4, 5, 4, 3), (2, 2, 3), {"strides": (2, 1, 1), **SAME}),
}
for name, (shape, window, attrs) in _POOLS.items():
    for op in ("max", "average"):  # negative values, which a padding of zeros would beat
        case(title("pool", op, name), partial(ops.pool, op, window=window, **attrs), floats(*shape, high=0.5))
case("pool-max-int8", partial(ops.pool, "max", window=(3, 3), **SAME), integers(1, 4, 5, 6, high=-1, dtype=np.int8))
case("pool-max-no-strides", partial(ops.pool, "max", window=(2, 2)), exactly(np.arange(1, 10).reshape(1, 3, 3, 1)))

_RESIZES: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
    "nearest-double": ((1, 3, 5, 17), (1, 6, 10, 17), {"coordinates": "asymmetric", "rounding": "floor"}),
    "nearest-uneven": ((2, 7, 5, 3), (2, 4, 12, 3), {}),
    "linear": ((2, 4, 5, 19), (2, 9, 7, 19), {"mode": "linear"}),
    "linear-corners": ((1, 3, 3, 4), (1, 17, 9, 4), {"mode": "linear", "coordinates": "align_corners"}),
    "linear-asymmetric": ((1, 4, 6, 8), (1, 8, 3, 8), {"mode": "linear", "coordinates": "asymmetric"}),
    "linear-from-one-pixel": ((1, 1, 1, 5), (1, 3, 4, 5), {"mode": "linear"}),
    "linear-channels-first": ((1, 3, 4, 5), (1, 3, 7, 11), {"mode": "linear"}),
    "linear-3d": ((1, 2, 3, 4, 2), (1, 5, 4, 3, 2), {"mode": "linear"}),
    "cubic": ((1, 5, 6, 2), (1, 8, 4, 2), {"mode": "cubic"}),
    "antialias": ((1, 13, 11, 3), (1, 4, 3, 3), {"mode": "linear", "antialias": True}),
}
for name, (shape, new_shape, attrs) in _RESIZES.items():
    case(title("resize", name), partial(ops.resize, shape=new_shape, **attrs), floats(*shape))
case("resize-int64", partial(ops.resize, shape=(5, 7)), integers(2, 3, dtype=np.int64))

for shape, axis in [((1, 1), 1), ((3, 2), 1), ((2, 1000), 1), ((2, 5, 17), 1), ((7, 3), 0)]:
    case(title("softmax", shape, axis), partial(ops.softmax, axis=axis), floats(*shape, low=-5, high=5))
case("softmax-log", partial(ops.softmax, log=True), floats(3, 33, low=-40, high=40))
case("softmax-huge", ops.softmax, exactly([[1000, 1001, 999], [-1000, -1001, -np.inf]]))


def _norm(x: Tensor, axes: tuple[int, ...], center: bool = True) -> Tensor:
    scale, bias = (weights(int(x.shape[-1]), seed=seed) for seed in (1, 2))
    return ops.norm(x, axes, scale, bias, epsilon=1e-5, center=center)


for shape, axes in [
    ((3, 7), (1,)),
    ((2, 5, 384), (2,)),
    ((2, 4, 5, 6), (1, 2)),
    ((2, 6, 3, 4), (1, 3)),
    ((2, 3, 9), (1, 2)),
]:
    case(title("norm", shape, axes), partial(_norm, axes=axes), floats(*shape))
case("norm-rms", partial(_norm, axes=(1,), center=False), floats(5, 33))
case("norm-far-from-zero", partial(_norm, axes=(1,)), floats(2, 70, low=99, high=101), tolerance=1e-3)
case("norm-computed-scale", lambda x, s, b: ops.norm(x, [1], s, b, epsilon=1e-3), floats(3, 9), floats(3, 1), floats(9))

_attention = partial(ops.attention, scale=0.3)
for batch, queries, keys, heads, groups, depth, width in [
    (1, 1, 1, 1, 1, 1, 1),
    (2, 9, 9, 3, 3, 32, 32),
    (1, 5, 70, 4, 2, 15, 7),
    (1, 64, 64, 12, 12, 32, 32),
]:
    case(
        title("attention", (batch, queries, keys, heads, groups, depth, width)),
        _attention,
        floats(batch, queries, heads, depth),
        floats(batch, keys, groups, depth),
        floats(batch, keys, groups, width),
    )
_QKV = [floats(2, 6, 2, 8), floats(2, 19, 2, 8), floats(2, 19, 2, 8)]
for shape in [(2, 1, 1, 19), (2, 2, 6, 19), (1, 1, 6, 1)]:
    case(title("attention-mask", shape), _attention, *_QKV, floats(*shape))
case("attention-first-keys-masked", _attention, *_QKV, exactly(np.triu(np.full((19, 6), -np.inf), -11).T))
case("attention-all-keys-masked", _attention, *_QKV, exactly(np.full((1, 19), np.finfo(np.float32).min)))


def _hidden_keys(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, seen: Tensor, spoiler: Tensor) -> Tensor:
    """The first three keys are seen by no query, so it does not matter what they hold."""
    return _attention(q, k + spoiler, v, mask, seen & ops.tensor(np.arange(19) >= 3))


for shape in [(2, 1, 1, 19), (2, 2, 6, 19), (1, 1, 6, 1)]:
    case(title("masked-attention", shape), _attention, *_QKV, floats(*shape), flags(*shape))
_SPOILER = exactly(np.reshape([np.nan, np.inf, -np.inf, *[0] * 16], (19, 1, 1)))
case("masked-attention-hides-non-finite-keys", _hidden_keys, *_QKV, floats(6, 19), flags(6, 19), _SPOILER)
case("attention-large", _attention, *[floats(1, 150, 2, 64)] * 3)


def _rnn(gates: Tensor, h: Tensor, *c: Tensor, cell: Cell, **attrs: Any) -> list[Tensor]:
    hidden = h.shape[1]
    extra = [constant(floats(hidden))] if cell == "gru" else c
    return ops.rnn(cell, gates, weights(hidden, gates.shape[2]), h, *extra, **attrs)


_CELLS: list[tuple[Cell, int, dict[str, Any]]] = [
    ("lstm", 4, {}),
    ("gru", 3, {}),
    ("gru", 3, {"linear_before_reset": True}),
    ("tanh", 1, {}),
]
for reverse, (steps, batch, hidden) in [(False, (4, 2, 17)), (True, (3, 1, 4))]:
    for cell, gates, attrs in _CELLS:
        case(
            title("rnn", cell, *attrs, "reverse" if reverse else "forward"),
            partial(_rnn, cell=cell, reverse=reverse, **attrs),
            floats(steps, batch, gates * hidden),
            *[floats(batch, hidden)] * (2 if cell == "lstm" else 1),
        )
