"""Random numbers. They are drawn anew in each run, and a seed makes the series of runs repeatable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64
from ferrule.ops import Tensor
from ferrule.readers.onnx.dtypes import dtype_of
from ferrule.readers.onnx.table import operator

Draw = Callable[[Any, tuple[int, ...]], np.ndarray]


def draw(function: Draw, shape: Sequence[Any], dtype: Any, seed: float | None) -> Tensor:
    """`function(generator, shape)` in each run."""
    ops.check_sizes(all(size >= 0 for size in shape), "shape {} has a negative size", shape)
    generator = np.random.RandomState(None if seed is None else int(seed) % 2**32)

    def run(sizes: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(function(generator, tuple(sizes))).astype(dtype)]

    return ops.host(run, [ops.tensor(list(shape), INT64)], [(dtype, shape)], varies=True)[0]


def _uniform(shape: Sequence[Any], dtype: np.dtype, seed: float | None, low: float = 0, high: float = 1) -> Tensor:
    return draw(lambda generator, sizes: generator.uniform(low, high, sizes), shape, dtype, seed)


def _normal(shape: Sequence[Any], dtype: np.dtype, seed: float | None, mean: float, scale: float) -> Tensor:
    return draw(lambda generator, sizes: generator.normal(mean, scale, sizes), shape, dtype, seed)


def _like(x: Tensor, dtype: int) -> np.dtype:
    return dtype_of(dtype) if dtype else x.dtype


operator("RandomUniform")(
    lambda *, shape, dtype=1, seed=None, low=0, high=1: _uniform(shape, dtype_of(dtype), seed, low, high)
)
operator("RandomUniformLike")(
    lambda x, *, dtype=0, seed=None, low=0, high=1: _uniform(x.shape, _like(x, dtype), seed, low, high)
)
operator("RandomNormal")(
    lambda *, shape, dtype=1, seed=None, mean=0, scale=1: _normal(shape, dtype_of(dtype), seed, mean, scale)
)
operator("RandomNormalLike")(
    lambda x, *, dtype=0, seed=None, mean=0, scale=1: _normal(x.shape, _like(x, dtype), seed, mean, scale)
)
operator("Bernoulli")(lambda p, *, dtype=0, seed=None: (_uniform(p.shape, p.dtype, seed) < p).astype(_like(p, dtype)))


@operator("Multinomial")
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    """A sample's class is the number of running totals that a uniform number passes."""
    totals = ops.scan("sum", ops.softmax(logits.astype(FLOAT32)), -1)
    chances = _uniform([logits.shape[0], sample_size, 1], FLOAT32, seed) * totals[:, None, -1:]
    return ops.reduce("sum", (totals[:, None, :-1] < chances).astype(dtype_of(dtype)), [-1], keepdims=False)
