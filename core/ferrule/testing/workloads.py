"""What `ferrule doctor --check` times: the layers of common networks, with random weights."""

from __future__ import annotations

from ferrule import ops
from ferrule.ops import Tensor
from ferrule.testing.case import Case, floats, weights
from ferrule.testing.layer_cases import SAME, conv, dense


def _inverted_residuals(x: Tensor) -> Tensor:
    for seed in range(4):
        wide = ops.clip(conv(x, (1, 1), 192, seed=seed), 0, 6)
        mixed = ops.clip(conv(wide, (3, 3), 192, groups=192, seed=seed, **SAME), 0, 6)
        x = conv(mixed, (1, 1), 32, seed=seed) + x
    return x


def _residuals(x: Tensor) -> Tensor:
    for seed in (0, 2):
        inner = ops.relu(conv(x, (3, 3), 64, seed=seed, **SAME))
        x = ops.relu(conv(inner, (3, 3), 64, seed=seed + 1, **SAME) + x)
    return x


def _encoder_layer(x: Tensor) -> Tensor:
    q, k, v = (dense(x, 384, seed).reshape([1, 64, 12, 32]) for seed in range(3))
    seen = ops.attention(q, k, v, scale=32**-0.5)
    x = ops.norm(dense(seen.reshape(x.shape), 384, 3) + x, [2], weights(384), weights(384, seed=1), epsilon=1e-5)
    return ops.norm(dense(ops.gelu(dense(x, 1536)), 384) + x, [2], epsilon=1e-5)


def _one_token(x: Tensor) -> Tensor:
    return dense(ops.silu(dense(x, 2048)), 1024)


WORKLOADS = [
    Case(name, function, [[floats(*shape)]], tolerance=1e-4, steps=0)
    for name, function, shape in [
        ("inverted residuals", _inverted_residuals, (1, 28, 28, 32)),
        ("3x3 residuals", _residuals, (1, 28, 28, 64)),
        ("encoder layer", _encoder_layer, (1, 64, 384)),
        ("dense layers on one row", _one_token, (1, 1024)),
    ]
]
