"""Lists of tensors, from TensorFlow's loops and ONNX's sequences. They run on the host.

Each operator takes a handle first, which says nothing, and the list last. A list crosses the graph as a boxed tuple.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.errors import InputError
from ferrule.graph.dtypes import INT32, OBJECT
from ferrule.ops import Tensor
from ferrule.readers.mnn.call import Call, Tagged, operator

Items = list[np.ndarray | None]


def _on_items(call: Call, function: Callable[..., np.ndarray], *result: object) -> Tensor:
    """Run `function(items, *other inputs)`. Without the result's dtype and shape, they depend on the data."""

    ops.check(len(call.values) > 1, "it is given no list")

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        return [function(list(arrays[-1].item()), *arrays[:-1])]

    return ops.host(run, call.all()[1:], [result] if result else None)[0]  # type: ignore[list-item]


def _changed(call: Call, change: Callable[..., None], layout_of: int) -> list[Tagged]:
    def run(items: Items, *arrays: np.ndarray) -> np.ndarray:
        change(items, *arrays)
        return ops.box(tuple(items))

    return [call.like(layout_of, _on_items(call, run, OBJECT, ()))] * 2


def _item(items: Items, index: int) -> np.ndarray:
    item = items[index] if -len(items) <= index < len(items) else None
    if item is None:
        raise InputError(f"item {index} of a list of {len(items)} has no value")
    return item


def _grow(items: Items, length: int, most: int) -> None:
    if length > most:
        raise InputError(f"a list is longer than {most}. Raise `loop_trips` under [limits] in the settings")
    items += [None] * (length - len(items))


@operator("TensorArray")
def _new(call: Call) -> list[Tagged]:
    most = ops.limits().loop_trips

    def make(length: np.ndarray) -> list[np.ndarray]:
        items: Items = []
        _grow(items, length.item(), most)
        return [ops.box(tuple(items))]

    return [Tagged(ops.host(make, [call[0]], [(OBJECT, ())])[0], call.operation.layout)] * 2


@operator("TensorArraySize")
def _size(call: Call) -> Tensor:
    return _on_items(call, lambda items: np.array([len(items)], INT32), INT32, [1])


@operator("TensorArrayRead")
def _read(call: Call) -> Tagged:
    return call.like(2, _on_items(call, lambda items, index: _item(items, index.item())))


@operator("TensorArrayGather")
def _gather(call: Call) -> Tagged:
    return call.like(2, _on_items(call, lambda items, indices: np.stack([_item(items, i) for i in indices.flat])))


@operator("TensorArrayConcat")
def _concat(call: Call) -> Tagged:
    new_axis, axis = call.options.new_axis, call.options.axis

    def join(items: Items) -> np.ndarray:
        arrays = [_item(items, index) for index in range(len(items))]
        return np.stack(arrays, axis) if new_axis else np.concatenate(arrays, axis)

    return call.like(1, _on_items(call, join))


@operator("TensorArrayWrite", "TensorArrayScatter")
def _write(call: Call) -> list[Tagged]:
    several, most = call.operation.operator == "TensorArrayScatter", ops.limits().loop_trips

    def write(items: Items, indices: np.ndarray, values: np.ndarray) -> None:
        for index, value in zip(indices.ravel().tolist(), values if several else [values], strict=True):
            _grow(items, index + 1, most)
            items[index] = np.array(value)

    return _changed(call, write, layout_of=2)


@operator("TensorArrayInsert")
def _insert(call: Call) -> list[Tagged]:
    return _changed(call, lambda items, index, value: items.insert(index.item(), value.copy()), layout_of=2)


@operator("TensorArrayErase")
def _erase(call: Call) -> list[Tagged]:
    return _changed(call, lambda items, index: items.pop(index.item()), layout_of=2)


@operator("TensorArraySplit")
def _split(call: Call) -> list[Tagged]:
    """One length is that of every piece."""
    axis, keep_dims = call.options.axis, call.options.keep_dims

    def split(items: Items, value: np.ndarray, lengths: np.ndarray) -> None:
        if lengths.size == 1:
            ends = np.arange(lengths.item(), value.shape[axis], lengths.item())
        else:
            ends = lengths.cumsum()[:-1]
        pieces = np.split(value.copy(), ends, axis)
        items[:] = pieces if keep_dims or lengths.size > 1 else [piece.squeeze(axis) for piece in pieces]

    return _changed(call, split, layout_of=1)
