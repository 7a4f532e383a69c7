"""Operators that make tensors from the file, from shapes and from scalars."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.ops import Tensor, selection
from ferrule.readers.draws import source_of_pair
from ferrule.readers.mnn.call import Call, Tagged, operator
from ferrule.readers.mnn.schema import NC4HW4, NHWC


@operator("Input")
def _input(call: Call) -> Tensor:
    raise ModelError("nothing is given for this input of a subgraph")


@operator("Const", "TrainableParam")
def _const(call: Call) -> Tagged:
    return Tagged(call.weights.tensor(), call.options.layout)


@operator("Shape")
def _shape(call: Call) -> Tagged:
    options, layout = call.options, call.operation.layout
    shape = call.image().shape if (call.layout(), layout) == (NC4HW4, NHWC) else call[0].shape
    part = slice(options.start if options.has_start else None, options.end if options.has_end else None)
    return Tagged(ops.tensor(list(shape[part]), INT32), layout)


@operator("Rank")
def _rank(call: Call) -> Tagged:
    return Tagged(ops.tensor(call[0].ndim, INT32), call.operation.layout)


@operator("Size")
def _size(call: Call) -> Tagged:
    return Tagged(ops.tensor(call[0].size, INT32), call.operation.layout)


@operator("Fill")
def _fill(call: Call) -> Tagged:
    return call.like(1, call[1].reshape(()).broadcast_to(call.ints(0)))


@operator("ZerosLike")
def _zeros_like(call: Call) -> Tensor:
    return ops.full(call[0].shape, 0, call[0].dtype)


@operator("Range")
def _range(call: Call) -> Tensor:
    return selection.steps_between(call[0], call[1], call[2])


@operator("LinSpace")
def _linspace(call: Call) -> Tensor:
    start, stop, count = call[0].reshape(()), call[1].reshape(()), int(call[2].item())
    return start + ops.arange(count, FLOAT32) * ((stop - start) / max(count - 1, 1))


@operator("RandomUniform", "RandomNormal")
def _random(call: Call) -> Tensor:
    """`low` and `high` are the mean and the deviation of a normal distribution."""
    options = call.options
    source = source_of_pair(call.operation.memo, [options.seed, options.second_seed])
    is_uniform = call.operation.operator == "RandomUniform"

    def run(shape: np.ndarray) -> list[np.ndarray]:
        draw = source().uniform if is_uniform else source().normal
        return [draw(options.low, options.high, tuple(shape)).astype(FLOAT32)]

    return ops.host(run, [call[0]], [(FLOAT32, call.ints(0))], varies=True)[0]
