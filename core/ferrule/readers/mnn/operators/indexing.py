"""Operators that pick or place values by index."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.graph.dtypes import INT32
from ferrule.kinds.attributes import ScatterOp
from ferrule.ops import Tensor, check, selection
from ferrule.readers.mnn.call import Call, Tagged, operator

#: By the number of the BinaryOp that combines an update with what is there.
_COMBINATIONS: dict[int, ScatterOp] = {-1: "set", 0: "add", 2: "mul", 8: "min", 9: "max"}


def _axis(call: Call, index: int) -> int:
    return call.integer(index) if call.has(index) else 0


@operator("Gather", "GatherV2")
def _gather(call: Call) -> Tensor:
    return ops.take(call[0], call[1], call.options.axis if call.options else _axis(call, 2))


@operator("GatherND")
def _gather_nd(call: Call) -> Tensor:
    """With batch axes, the converter has added each item's place in the batch to its indices."""
    x, merged = call[0], call.options.axis + 1
    return ops.gather_nd(x.reshape([math.prod(x.shape[:merged]), *x.shape[merged:]]), call[1])


@operator("GatherElements")
def _gather_elements(call: Call) -> Tensor:
    return ops.take_along_axis(call[0], call[1], _axis(call, 2))


def _combination(call: Call) -> ScatterOp:
    function = call.options.function if call.options else -1
    check(function in _COMBINATIONS, "{} is not a way to combine updates", function)
    return _COMBINATIONS[function]


@operator("ScatterNd")
def _scatter_nd(call: Call) -> Tagged:
    x = call[3] if call.has(3) else ops.full(call.ints(2), 0, call[1].dtype)
    return call.like(1, ops.scatter_nd(x, call[0], call[1], _combination(call)))


@operator("ScatterElements")
def _scatter_elements(call: Call) -> Tensor:
    return ops.scatter_along_axis(call[0], call[1], call[2], _axis(call, 3), _combination(call))


@operator("OneHot")
def _one_hot(call: Call) -> Tensor:
    depth, indices = int(call[1].astype(INT32).item()), call[0].astype(INT32)
    indices = ops.where(indices < 0, indices + depth, indices)
    return selection.one_hot(indices, depth, call[2], call[3], call.options.axis)


@operator("ReverseSequence")
def _reverse_sequence(call: Call) -> Tensor:
    return selection.reverse_sequence(call[0], call[1], call.options.time_axis, call.options.batch_axis)


@operator("MatrixBandPart")
def _band_part(call: Call) -> Tensor:
    x, below, above = ops.with_axes(call[0], 2), call[1].reshape(()), call[2].reshape(())
    distance = ops.arange(x.shape[-2], INT32)[:, None] - ops.arange(x.shape[-1], INT32)
    return ops.where(((below < 0) | (distance <= below)) & ((above < 0) | (-distance <= above)), x, 0)


@operator("UnravelIndex")
def _unravel_index(call: Call) -> Tensor:
    flat, sizes = call[0], [*map(int, call.ints(1))]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return ops.stack([ops.elementwise("rem", flat / stride, size) for stride, size in zip(strides, sizes)])


@operator("Where")
def _where(call: Call) -> Tensor:
    found = selection.nonzero(call[0] > 0).astype(INT32)
    # In old files it has a row for every element.
    return found if call.options else ops.pad(found, [(0, call[0].size - found.shape[0]), (0, 0)])


@operator("Unique")
def _unique(call: Call) -> list[Tensor]:
    values, *others = selection.unique(call[0].reshape([call[0].size]), ascending=True)
    firsts, inverse, counts = (x.astype(INT32) for x in others)
    return [values, inverse] if len(call.operation.outputs) <= 2 else [values, firsts, inverse, counts]
