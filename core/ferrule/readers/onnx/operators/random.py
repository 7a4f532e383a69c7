"""Random numbers. They are drawn anew in each run, and a seed makes the series of runs repeatable."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64
from ferrule.ops import Tensor
from ferrule.readers.draws import source_of
from ferrule.readers.onnx.dtypes import code_of, dtype_of
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator

Distribution = Callable[[Any, tuple[int, ...]], np.ndarray]


def draw(function: Distribution, shape: Sequence[Any], dtype: Any, node: OnnxNode, seed: float | None) -> Tensor:
    """`function(generator, shape)` in each run."""
    ops.check_sizes(all(size >= 0 for size in shape), "shape {} has a negative size", shape)
    ops.check(seed is None or math.isfinite(seed), "its seed is {}", seed)
    source = source_of(node.memo, None if seed is None else int(seed) % 2**32, np.random.RandomState)

    def run(sizes: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(function(source(), tuple(sizes))).astype(dtype)]

    return ops.host(run, [ops.tensor(list(shape), INT64)], [(dtype, shape)], varies=True)[0]


@operator("RandomUniform")
def random_uniform(
    *, node: OnnxNode, shape: Sequence[int], dtype: int = 1, seed: float | None = None, low: float = 0, high: float = 1
) -> Tensor:
    return draw(lambda generator, sizes: generator.uniform(low, high, sizes), shape, dtype_of(dtype), node, seed)


@operator("RandomNormal")
def random_normal(
    *,
    node: OnnxNode,
    shape: Sequence[int],
    dtype: int = 1,
    seed: float | None = None,
    mean: float = 0,
    scale: float = 1,
) -> Tensor:
    return draw(lambda generator, sizes: generator.normal(mean, scale, sizes), shape, dtype_of(dtype), node, seed)


@operator("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, node: OnnxNode, dtype: int = 0, seed: float | None = None, low: float = 0, high: float = 1
) -> Tensor:
    return random_uniform(node=node, shape=x.shape, dtype=dtype or code_of(x.dtype), seed=seed, low=low, high=high)


@operator("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, node: OnnxNode, dtype: int = 0, seed: float | None = None, mean: float = 0, scale: float = 1
) -> Tensor:
    return random_normal(node=node, shape=x.shape, dtype=dtype or code_of(x.dtype), seed=seed, mean=mean, scale=scale)


@operator("Bernoulli")
def bernoulli(p: Tensor, *, node: OnnxNode, dtype: int = 0, seed: float | None = None) -> Tensor:
    return (random_uniform_like(p, node=node, seed=seed) < p).astype(dtype_of(dtype) if dtype else p.dtype)


@operator("Multinomial")
def multinomial(
    logits: Tensor, *, node: OnnxNode, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """A sample's class is the number of running totals that a uniform number passes."""
    ops.check_sizes(logits.ndim == 2, "it takes [batch, classes], not {}", logits.shape)
    totals = ops.scan("sum", ops.softmax(logits.astype(FLOAT32)), -1)
    chances = random_uniform(node=node, shape=[logits.shape[0], sample_size, 1], seed=seed) * totals[:, None, -1:]
    return ops.reduce("sum", (totals[:, None, :-1] < chances).astype(dtype_of(dtype)), [-1], keepdims=False)
