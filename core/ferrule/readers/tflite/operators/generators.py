"""Operators that make tensors from shapes and scalars."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64
from ferrule.kinds.base import broadcast
from ferrule.ops import Tensor, selection
from ferrule.readers.draws import DrawSource, source_of_pair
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


def _source(call: Call) -> DrawSource:
    return source_of_pair(call.operation.memo, [call.options.seed, call.options.second_seed])


@operator("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def _random(call: Call) -> Tensor:
    source, is_uniform = _source(call), call.operation.operator == "RANDOM_UNIFORM"

    def run(shape: np.ndarray) -> list[np.ndarray]:
        draw = source().random if is_uniform else source().standard_normal
        return [draw(tuple(shape), np.float32)]

    return ops.host(run, [call.raw(0)], [(FLOAT32, call.ints(0))], varies=True)[0]


@operator("MULTINOMIAL")
def _multinomial(call: Call) -> Tensor:
    source, chances, count = _source(call), ops.softmax(call.real(0)), int(call.item(1))
    batch, classes = chances.shape

    def draw(array: np.ndarray) -> list[np.ndarray]:
        generator, totals = source(), array.cumsum(1, np.float64)
        return [np.array([row.searchsorted(generator.random(count) * row[-1], "right") for row in totals], INT64)]

    return ops.minimum(ops.host(draw, [chances], [(INT64, (batch, count))], varies=True)[0], classes - 1)
