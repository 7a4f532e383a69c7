"""Transposes, reshapes and slices of values, which cancel and merge as they are built."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ferrule.graph.ir import Node, Shape, Value
from ferrule.graph.symbolic import Sym, hint, larger, may_be_zero, same, same_shape, smaller
from ferrule.kinds.attributes import TransposeAttrs, ViewAttrs
from ferrule.kinds.base import check, check_sizes
from ferrule.ops.builder import current

_ENDLESS = 2**30  # exporters spell "to the end" as a position past this


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _source(value: Value, op: str) -> Node | None:
    """The node that writes a value, if it is a view of that `op`."""
    producer = current().producers.get(value)
    return producer if producer and producer.kind == "view" and ViewAttrs.of(producer).op == op else None


def transpose(value: Value, perm: tuple[int, ...]) -> Value:
    if perm == tuple(range(len(perm))):
        return value
    if earlier := _source(value, "transpose"):
        first = TransposeAttrs.of(earlier).perm
        return transpose(earlier.inputs[0], tuple(first[axis] for axis in perm))
    shape = tuple(value.shape[axis] for axis in perm)
    moved = [axis for axis in perm if not same(value.shape[axis], 1)]
    if moved == sorted(moved):
        return reshape(value, shape)
    return current().emit("view", [value], TransposeAttrs(shape=shape, perm=perm))[0]


def before_reshape(value: Value) -> Value:
    earlier = _source(value, "reshape")
    return earlier.inputs[0] if earlier else value


def reshape(value: Value, shape: Shape) -> Value:
    value = before_reshape(value)
    if same_shape(value.shape, shape):
        return value
    return current().emit("view", [value], ViewAttrs(op="reshape", shape=shape))[0]


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Split the axes of both shapes into the shortest runs that hold the same elements. Ones of `old` are left out."""
    old_axes = [axis for axis, size in enumerate(old) if not same(size, 1)]
    new_axes = list(range(len(new)))
    runs: list[tuple[list[int], list[int]]] = []
    old_count: Any = 1
    new_count: Any = 1
    while old_axes or new_axes:
        if not runs or (old_axes and runs[-1][0] and same(old_count, new_count)):
            runs.append(([], []))
            old_count = new_count = 1
        if old_axes and (not new_axes or hint(old_count) <= hint(new_count)):
            old_count *= old[old_axes[0]]
            runs[-1][0].append(old_axes.pop(0))
        else:
            new_count *= new[new_axes[0]]
            runs[-1][1].append(new_axes.pop(0))
    return runs


def reshape_in_place(stored: Value, order: tuple[int, ...], shape: Shape) -> tuple[Value, tuple[int, ...] | None]:
    """Reshape `stored.transpose(order)`, and leave as much of the transpose undone as possible."""
    if order == tuple(range(len(order))) or stored.data is not None:
        return reshape(transpose(stored, order), shape), None
    runs = _matching_runs(tuple(stored.shape[axis] for axis in order), shape)
    runs.sort(key=lambda run: order[run[0][-1]] if run[0] else -1)
    perm = [order[axis] for old_axes, _ in runs for axis in old_axes]
    perm[:0] = [axis for axis in range(len(order)) if axis not in perm]
    new_axes = [axis for _, axes in runs for axis in axes]
    stored_shape = tuple(shape[axis] for axis in new_axes)
    return reshape(transpose(stored, tuple(perm)), stored_shape), inverse_order(new_axes)


def _is_bound_by_data(position: Any, size: Any) -> bool:
    """Whether the data decide if a slice's end is cut short. A guard would then need a trace for each outcome."""
    if same(position, 0) or same(position, size):
        return False
    return may_be_zero(position) or (may_be_zero(size) and abs(hint(position)) < _ENDLESS)


def index_range(index: Any, size: Any) -> tuple[Any, int, Any]:
    """The start, step and count of an int or a slice on an axis of `size`, by Python's rules."""

    def integer(item: Any) -> Any:
        return item if isinstance(item, Sym) else operator.index(item)

    if not isinstance(index, slice):
        index = integer(index)
        check_sizes(-size <= index < size, "index {} is out of range for an axis of size {}", index, size)
        return index + size if index < 0 else index, 1, 1
    step = 1 if index.step is None else int(index.step)
    check(step != 0, "a slice has a step of 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(position: Any, default: Any) -> Any:
        if position is None:
            return default
        position = integer(position)
        if _is_bound_by_data(position, size):
            return larger(position + size, low) if position < 0 else smaller(position, high)
        return max(position + size, low) if position < 0 else min(position, high)

    start = clamped(index.start, low if step > 0 else high)
    stop = clamped(index.stop, high if step > 0 else low)
    distance = stop - start if step > 0 else start - stop
    count = (distance + abs(step) - 1) // abs(step)
    is_open = any(end is not None and _is_bound_by_data(integer(end), size) for end in (index.start, index.stop))
    count = larger(count, 0) if is_open else max(count, 0)
    return start, 1 if same(count, 1) else step, count
