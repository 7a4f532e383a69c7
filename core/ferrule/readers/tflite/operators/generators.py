"""Operators that make tensors from shapes and scalars."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64
from ferrule.kinds.base import broadcast
from ferrule.ops import Tensor, selection
from ferrule.readers.tflite.call import Call, operator


@operator("SHAPE")
def _shape(call: Call) -> Tensor:
    return ops.tensor(list(call.raw(0).shape), INT64)


@operator("RANK")
def _rank(call: Call) -> Tensor:
    return ops.tensor(call.raw(0).ndim, INT64)


@operator("BROADCAST_ARGS")
def _broadcast_args(call: Call) -> Tensor:
    shapes = call.ints(0), call.ints(1)
    rank = max(map(len, shapes))
    return ops.tensor(list(broadcast(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes))), INT64)


@operator("FILL")
def _fill(call: Call) -> Tensor:
    return call.raw(1).reshape(()).broadcast_to(call.ints(0))


@operator("ZEROS_LIKE")
def _zeros_like(call: Call) -> Tensor:
    x = call.raw(0)
    return ops.full(x.shape, call.zero(0), x.dtype)


@operator("RANGE")
def _range(call: Call) -> Tensor:
    return selection.steps_between(*call.reals(3))


def _generator(call: Call) -> np.random.Generator:
    """Seeds of 0 ask for different numbers in every session."""
    seeds = [call.options.seed, call.options.second_seed]
    return np.random.default_rng(seeds if any(seeds) else None)


@operator("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def _random(call: Call) -> Tensor:
    generator = _generator(call)
    draw = generator.random if call.operation.operator == "RANDOM_UNIFORM" else generator.standard_normal
    results = [(FLOAT32, call.ints(0))]
    return ops.host(lambda shape: [draw(tuple(shape), np.float32)], [call.raw(0)], results, varies=True)[0]


@operator("MULTINOMIAL")
def _multinomial(call: Call) -> Tensor:
    generator, chances, count = _generator(call), ops.softmax(call.real(0)), int(call.item(1))
    batch, classes = chances.shape

    def draw(array: np.ndarray) -> list[np.ndarray]:
        totals = array.cumsum(1, np.float64)
        return [np.array([row.searchsorted(generator.random(count) * row[-1], "right") for row in totals], INT64)]

    return ops.minimum(ops.host(draw, [chances], [(INT64, (batch, count))], varies=True)[0], classes - 1)
