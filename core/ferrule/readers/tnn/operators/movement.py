"""Shapes, slices, padding and indexing. Where a layer has both, an input takes the place of an option."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.kinds.attributes import PadMode
from ferrule.ops import Tensor, check, check_sizes, choice
from ferrule.ops.selection import one_hot, steps_between
from ferrule.readers.tnn.call import Call, operator
from ferrule.readers.tnn.steps import Steps
from ferrule.readers.tnn.stored import INT8

_PAD_MODES: dict[int, PadMode] = {0: "constant", 1: "reflect", 2: "edge"}


def _given(call: Call, index: int, option: list[int]) -> list[Any]:
    return call[index].ints() if call.has(index) else option


@operator("Const")
def _constant(call: Call) -> Tensor:
    shape = call.options.counted_integers() if call.options.left else None
    return call.stored().flat().reshape(shape) if shape else call.stored().tensor()


@operator("ConstantOfShape")
def _fill(call: Call) -> Tensor:
    return call.stored().flat()[0].broadcast_to(call[0].ints())


@operator("Shape")
def _shape(call: Call) -> Tensor:
    return ops.tensor(list(call[0].shape), INT32)


@operator("Size")
def _size(call: Call) -> Tensor:
    return ops.tensor([call[0].size], INT32)


@operator("Dropout", "Split")
def _copies(call: Call) -> list[Tensor]:
    """Caffe's Split gives each of its readers the whole tensor."""
    return [call[0]] * len(call.layer.outputs)


@operator("Range")
def _range(call: Call) -> Tensor:
    return steps_between(call[0], call[1], call[2])


@operator("Reshape", "QuantizedReshape")
def _reshape(call: Call) -> Tensor:
    """A size of 0 is the input's. TensorFlow's kind counts through both tensors with their channels last."""
    x, (start, _) = call[0], call.options.integers(2)
    sizes = _given(call, 1, call.options.counted_integers())
    check(0 <= start <= x.ndim, "it cannot keep {} axes of {}", start, x.shape)
    old = [*x.shape, *[1] * len(sizes)]
    shape = [*old[:start], *(old[axis] if size == 0 else size for axis, size in enumerate(sizes, start))]
    if not choice({0: False, 1: True}, call.options.integer(0), "order"):
        return x.reshape(shape)
    x = ops.channels_last(x) if x.ndim > 2 else x
    return ops.channels_first(x.reshape([shape[0], *shape[2:], shape[1]])) if len(shape) > 2 else x.reshape(shape)


@operator("Flatten")
def _flatten(call: Call) -> Tensor:
    x, axis = call[0], call.options.integer()
    check(-x.ndim <= axis <= x.ndim, "axis {} is out of range for shape {}", axis, x.shape)
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@operator("Squeeze")
def _squeeze(call: Call) -> Tensor:
    return call[0].squeeze(call.options.counted_integers())


@operator("Unsqueeze")
def _unsqueeze(call: Call) -> Tensor:
    return call[0].unsqueeze(call.options.counted_integers())


@operator("Permute", "QuantizedPermute")
def _permute(call: Call) -> Tensor:
    order = call.options.counted_integers()
    x = call[0].unsqueeze(range(call[0].ndim, len(order)))
    return x.transpose([*order, *range(len(order), x.ndim)])


@operator("Concat", "QuantizedConcat")
def _concat(call: Call) -> Tensor:
    return ops.concat(call.all(), call.options.integer(1))


@operator("SplitV")
def _split(call: Call) -> list[Tensor]:
    axis, count = call.options.integer(), len(call.layer.outputs)
    sizes = call.options.integers(call.options.integer(0))
    check(len(sizes) in (0, count), "it has {} sizes for {} outputs", len(sizes), count)
    size = call[0].shape[call[0].axis(axis)]
    check_sizes(sizes or size % count == 0, "{} does not split into {} equal parts", size, count)
    return ops.split(call[0], sizes or count, axis)


def _sliced(x: Tensor, *columns: Sequence[Any]) -> Tensor:
    for axis, start, stop, step in ops.paired("axes, starts, ends and steps", *columns):
        x = ops.slice_axis(x, axis, start, stop, step)
    return x


@operator("StridedSlice")
def _slice_every_axis(call: Call) -> Tensor:
    """An end of 0 is the end of the axis. A second input has the result's shape."""
    starts, stops, steps = (call.options.counted_integers() for _ in range(3))
    if call.has(1):
        stops = [start + size for start, size in zip(starts, call[1].shape)]
    return _sliced(call[0], range(call[0].ndim), starts, [None if stop == 0 else stop for stop in stops], steps)


@operator("StridedSliceV2")
def _slice(call: Call) -> Tensor:
    starts, stops, axes, steps = (_given(call, index, call.options.counted_integers()) for index in range(1, 5))
    return _sliced(call[0], axes, starts, stops, steps)


def _padded(call: Call, pairs: Sequence[Sequence[Any]]) -> Tensor:
    mode = choice(_PAD_MODES, call.options.integer(0), "mode")
    return ops.pad(call[0], [*pairs, *[(0, 0)] * (call[0].ndim - len(pairs))], mode, call.options.number(0))


@operator("Pad")
def _pad_image(call: Call) -> Tensor:
    _, rows, columns = (call.options.integers(2) for _ in range(3))
    return _padded(call, [(0, 0), call.options.integers(2, 0), rows, columns])


@operator("PadV2")
def _pad(call: Call) -> Tensor:
    pads = _given(call, 1, call.options.integers(2 * call.options.integer()))
    return _padded(call, ops.paired("leading and trailing sizes", pads[: len(pads) // 2], pads[len(pads) // 2 :]))


@operator("Expand")
def _expand(call: Call) -> Tensor:
    shape = _given(call, 1, call.options.integers(call.options.integer(0)))
    return call[0].broadcast_to([1 if size == -1 else size for size in shape])


@operator("Tile", "Repeat")
def _tile(call: Call) -> Tensor:
    repeats = _given(call, 1, call.options.integers(call.options.left))
    x = call[0].unsqueeze(range(len(repeats) - call[0].ndim))
    return ops.tile(x, [*[1] * (x.ndim - len(repeats)), *repeats])


@operator("Gather", "DynamicRangeQuantizedGather")
def _gather(call: Call) -> Tensor:
    axis, has_table, has_indices = (call.options.integer(default) for default in (0, 0, 1))
    table = call.stored().tensor() if has_table else call[0]
    indices = call.stored("indices").tensor() if has_indices else call.all()[-1]
    if has_table and table.dtype == INT8:
        table = Steps.of(call.entry).reals(table, 0)
    return ops.take(table, indices, axis)


@operator("GatherND")
def _gather_points(call: Call) -> Tensor:
    return ops.gather_nd(call[0], call[1], call.options.integer(0))


@operator("ScatterND")
def _scatter_points(call: Call) -> Tensor:
    if call.has(2):
        return ops.scatter_nd(call[0], call[1], call[2])
    return ops.scatter_nd(call[0], call.stored("indices").tensor(), call[1])


@operator("OneHot")
def _one_hot(call: Call) -> Tensor:
    axis, depth = call.options.integer(-1), call.options.integer(-1)
    values = ops.tensor([call.options.number(0), call.options.number(1)], FLOAT32)
    if call.has(2):
        depth, values = ops.integer(call[1]), call[2].astype(FLOAT32).reshape([2])
    return one_hot(call[0], depth, values[1], values[0], axis)
