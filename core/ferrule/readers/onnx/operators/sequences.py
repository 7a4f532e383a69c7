"""Sequences and optionals. They cost nothing in a run while their length is known, and are boxed when it is not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import InputError
from ferrule.graph.dtypes import BOOL, INT64
from ferrule.ops import Tensor
from ferrule.readers.limits import check_limit
from ferrule.readers.onnx.interpreter import Body
from ferrule.readers.onnx.items import Boxed, Item, boxed, boxing
from ferrule.readers.onnx.table import operator

TensorSequence = list[Tensor] | Boxed


def _fact(box: Boxed, function: Callable[[Any], Any], dtype: np.dtype) -> Tensor:
    """A scalar that depends on what a box holds."""
    return ops.host(lambda array: [np.array(function(array.item()), dtype)], [box.tensor], [(dtype, ())])[0]


def _part(box: Boxed, function: Callable[..., Any], *inputs: Tensor) -> Tensor:
    """A tensor made from what a box holds."""
    return ops.host(lambda array, *others: [np.array(function(array.item(), *others))], [box.tensor, *inputs])[0]


def _position(position: Any, length: int, *, after_last: bool = False) -> int:
    position = position.item()
    if not -length <= position < length + after_last:
        raise InputError(f"position {position} is out of range for a sequence of {length}")
    return int(position)


def _inserted(items: Sequence[Any], item: Any, position: Any = None) -> list[Any]:
    result = list(items)
    result.insert(len(items) if position is None else _position(position, len(items), after_last=True), item)
    return result


def _erased(items: Sequence[Any], position: Any = None) -> list[Any]:
    result = list(items)
    if not result:
        raise InputError("the sequence is empty")
    del result[-1 if position is None else _position(position, len(items))]
    return result


def _at(items: Sequence[Any], position: Any) -> Any:
    return items[_position(position, len(items))]


def _opened(sequence: TensorSequence) -> list[Tensor]:
    """The elements. For a box, this ties the trace to its length."""
    if not isinstance(sequence, Boxed):
        return sequence
    return [sequence_at(sequence, ops.tensor(index)) for index in range(sequence_length(sequence).item())]


operator("SequenceEmpty")(lambda *, dtype=1: [])
operator("SequenceConstruct")(lambda *inputs: list(inputs))


@operator("SequenceLength")
def sequence_length(sequence: TensorSequence) -> Tensor:
    return _fact(sequence, len, INT64) if isinstance(sequence, Boxed) else ops.tensor(len(sequence), INT64)


@operator("SequenceAt")
def sequence_at(sequence: TensorSequence, position: Tensor) -> Tensor:
    if isinstance(sequence, Boxed) or position.data is None:
        return _part(boxed(sequence), _at, position)
    return _at(sequence, position)


@operator("SequenceInsert")
def sequence_insert(sequence: TensorSequence, x: Tensor, *position: Tensor) -> TensorSequence:
    if isinstance(sequence, Boxed):
        return boxing(lambda box, array, *at: _inserted(box.item(), array.copy(), *at), sequence.tensor, x, *position)
    return _inserted(sequence, x, *position)


@operator("SequenceErase")
def sequence_erase(sequence: TensorSequence, *position: Tensor) -> TensorSequence:
    if isinstance(sequence, Boxed):
        return boxing(lambda box, *at: _erased(box.item(), *at), sequence.tensor, *position)
    return _erased(sequence, *position)


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Tensor:
    if isinstance(sequence, Boxed):
        return _part(sequence, lambda items: np.stack(items, axis) if new_axis else np.concatenate(items, axis))
    return ops.stack(sequence, axis) if new_axis else ops.concat(sequence, axis)


@operator("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is not None and split.ndim:
        return ops.split(x, split.ints(), axis)
    piece = 1 if split is None else ops.integer(split)
    ops.check(piece > 0, "it cannot split into pieces of {}", piece)
    count = int((x.shape[x.axis(axis)] + piece - 1) // piece)
    check_limit(ops.limits(), "nodes", count, "the number of its pieces")
    pieces = [ops.slice_axis(x, axis, index * piece, (index + 1) * piece) for index in range(count)]
    return pieces if keepdims or split is not None else [part.squeeze([axis]) for part in pieces]


@operator("SequenceMap")
def sequence_map(first: TensorSequence, *others: Tensor | TensorSequence, body: Body) -> tuple[list[Any], ...]:
    elements = _opened(first)
    columns = [[other] * len(elements) if isinstance(other, Tensor) else _opened(other) for other in others]
    rows = [body(*inputs) for inputs in ops.paired("sequences' elements", elements, *columns)]
    return tuple([row[index] for row in rows] for index in range(len(body.graph.outputs)))


@operator("Optional")
def optional(item: Item = None, *, type: Any = None) -> Item:
    return item


@operator("OptionalHasElement")
def optional_has_element(item: Item = None) -> Tensor:
    if isinstance(item, Boxed):
        return _fact(item, lambda held: held is not None, BOOL)
    return ops.tensor(item is not None)


def _is_tensor(held: Any) -> bool:
    if held is None:
        raise InputError("the optional is empty")
    return not isinstance(held, list | tuple | dict)


@operator("OptionalGetElement")
def optional_get_element(item: Item) -> Item:
    if isinstance(item, Boxed) and _fact(item, _is_tensor, BOOL).item():
        return _part(item, lambda held: held)
    return item
