"""Making, joining, padding and indexing tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ferrule.graph.dtypes import INT32, INT64, is_integer
from ferrule.graph.symbolic import Sym, is_empty, is_symbolic, larger, may_be_zero, same, smaller
from ferrule.kinds.attributes import ConcatAttrs, GatherAttrs, PadAttrs, PadMode, ScatterAttrs, ScatterOp
from ferrule.kinds.base import check, check_sizes, with_size
from ferrule.ops.arithmetic import reduce, where
from ferrule.ops.builder import current
from ferrule.ops.tensor import Tensor, dim, leading_order, node, tensor

_NUMBERS: WeakValueDictionary[str, np.ndarray] = WeakValueDictionary()


def full(shape: Sequence[Any], value: Any, dtype: Any = None) -> Tensor:
    return tensor(value, dtype).reshape(()).broadcast_to(shape)


def derived(dtype: Any, shape: Sequence[Any], function: Any, *arguments: Any) -> Tensor:
    """The tensor that numpy code computes from sizes, which may be symbols, alone or in tuples."""
    check_sizes(all(size >= 0 for size in shape), "shape {} has a negative size", shape)
    return Tensor(current().derive(np.dtype(dtype), tuple(map(dim, shape)), function, *arguments))


def arange(count: Any, dtype: Any = INT64) -> Tensor:
    if isinstance(count, Sym):
        return derived(dtype, [count], _first_numbers, count, np.dtype(dtype).name)
    return derived(dtype, [count], np.arange, dim(count))


def _first_numbers(count: int, dtype: str) -> np.ndarray:
    """The plans for all lengths share one array, which lives as long as one of them does."""
    numbers = _NUMBERS.get(dtype)
    if numbers is None or not count <= len(numbers) <= 4 * count:
        numbers = _NUMBERS[dtype] = np.arange(count + count // 4).astype(dtype, copy=False)
        numbers.setflags(write=False)
    return numbers[:count]


def _is_cache(x: Tensor, axis: int) -> bool:
    """An input that is free along the axis may be short when it is traced, and long in the runs that count."""
    return isinstance(x.shape[axis], Sym) and x.stored not in current().producers


def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    check(tensors, "there is nothing to join")
    axis = tensors[0].axis(axis)
    check(all(x.ndim == tensors[0].ndim for x in tensors), "cannot join tensors of different ranks")
    tensors = [x for x in tensors if not is_empty([x.shape[axis]])] or tensors[:1]
    if len(tensors) == 1:
        return tensors[0]
    order = leading_order([x for x in tensors if _is_cache(x, axis)] or tensors)
    pieces = [x.stored_like(order) for x in tensors]
    (joined,) = current().emit("concat", pieces, ConcatAttrs(axis=order[axis]))
    return Tensor(joined, order)


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([x.unsqueeze([axis]) for x in tensors], axis)


def slice_axis(x: Tensor, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Tensor:
    return x[(*[slice(None)] * x.axis(axis), slice(start, stop, step))]


def split(x: Tensor, sizes: Sequence[Any] | int, axis: int) -> list[Tensor]:
    """Pieces of the given sizes, or that many equal ones."""
    length = x.shape[x.axis(axis)]
    if isinstance(sizes, int):
        check(sizes > 0, "it cannot split into {} pieces", sizes)
        sizes = [length // sizes] * sizes
    fits = sum(sizes) == length and all(size >= 0 for size in sizes)
    check_sizes(fits, "pieces {} do not make up an axis of {}", sizes, length)
    return [slice_axis(x, axis, *ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def tile(x: Tensor, repeats: Sequence[Any]) -> Tensor:
    check(len(repeats) == x.ndim, "{} repeats do not fit shape {}", len(repeats), x.shape)
    for axis, count in enumerate(repeats):
        if not same(count, 1):
            spread = x.unsqueeze([axis])
            spread = spread.broadcast_to(with_size(spread.shape, axis, count))
            x = spread.reshape(with_size(x.shape, axis, x.shape[axis] * count))
    return x


def _cropped(x: Tensor, axes: Sequence[tuple[Any, Any, Any]]) -> tuple[Tensor, list[tuple[Any, Any]]]:
    """What negative pads leave, and the pads that remain. A crop that passes the far end goes on into the padding."""
    kept = tuple(slice(larger(-before, 0), larger(size + smaller(after, 0), 0)) for before, after, size in axes)

    def left(own: Any, opposite: Any, size: Any) -> Any:
        return larger(own + smaller(size + opposite, 0), 0)

    return x[kept], [(left(before, after, size), left(after, before, size)) for before, after, size in axes]


def pad(x: Tensor, pads: Sequence[Sequence[Any]], mode: PadMode = "constant", value: Any = 0) -> Tensor:
    """`pads` is a (before, after) pair for each axis, and a negative one crops. `value` may be a tensor."""
    check(len(pads) == x.ndim, "{} pairs of pads do not fit shape {}", len(pads), x.shape)
    axes = [(dim(before), dim(after), size) for (before, after), size in zip(pads, x.shape)]
    check_sizes(all(sum(axis) >= 0 for axis in axes), "pads {} crop more than shape {} has", pads, x.shape)
    pads = [(before, after) for before, after, _ in axes]
    # Such as one of relative positions, which is cropped for a short text. With no guard, one trace serves all lengths.
    is_table = x.stored.data is not None and mode == "constant" and is_symbolic(tuple(pads))
    if is_table or any(before < 0 or after < 0 for before, after in pads):
        x, pads = _cropped(x, axes)
        is_whole = all(same(amount, 0) for pair in pads for amount in pair)
        return (x if is_whole else _padded(x, pads, mode, value)).reshape([sum(axis) for axis in axes])
    if not any(may_be_zero(amount) or amount for pair in pads for amount in pair):
        return x
    return _padded(x, pads, mode, value)


def _padded(x: Tensor, pads: Sequence[Sequence[Any]], mode: PadMode, value: Any) -> Tensor:
    if isinstance(value, Tensor) and value.data is None and mode == "constant":
        return where(pad(full(x.shape, True), pads, value=False), pad(x, pads), value.reshape(()))
    if mode != "constant":
        value = 0
    elif isinstance(value, Tensor):
        value = value.reshape(()).numpy().item()
    return x.apply("pad", PadAttrs(pads=x.by_stored_axis(pads), mode=mode, value=value))


def _as_indices(indices: Tensor) -> Tensor:
    check(is_integer(indices.dtype), "indices must be integers, not {}", indices.dtype)
    return indices if indices.dtype in (INT32, INT64) else indices.astype(INT64)


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """`numpy.take`. Here and below, negative indices count from the end."""
    axis, indices = x.axis(axis), _as_indices(indices)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.data is not None and indices.size == 1:
        return x[(*[slice(None)] * axis, indices.data.item())].reshape(shape)
    if indices.ndim == 1:
        (taken,) = current().emit("gather", [x.stored, indices.value], GatherAttrs(axis=x.order[axis]))
        return Tensor(taken, x.order)
    return node("gather", [x, indices], GatherAttrs(axis=axis))


def _flat_indices(coordinates: Sequence[Tensor], sizes: Sequence[Any], trusted: Sequence[int] = ()) -> Tensor:
    """Row-major positions. A coordinate that is out of range gives a position that is, so that kernels refuse it."""
    if len(coordinates) == len(sizes) == 1:  # kernels count from the end and check the range themselves
        return _as_indices(coordinates[0])
    flat, valid = tensor(0, INT64), None
    for axis, (coordinate, size) in enumerate(zip(coordinates, sizes, strict=True)):
        coordinate = _as_indices(coordinate).astype(INT64)
        if axis not in trusted:
            coordinate = where(coordinate < 0, coordinate + size, coordinate)
            inside = (coordinate >= 0) & (coordinate < size)
            valid = inside if valid is None else valid & inside
        flat = flat * size + coordinate if axis else coordinate
    return flat if valid is None else where(valid, flat, math.prod(sizes))


def _positions(shape: Sequence[Any], axis: int) -> Tensor:
    return arange(shape[axis]).reshape(with_size((1,) * len(shape), axis, shape[axis]))


def _element_indices(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    others = [other for other in range(x.ndim) if other != axis]
    fits = indices.ndim == x.ndim and all(indices.shape[other] <= x.shape[other] for other in others)
    check_sizes(fits, "indices {} do not fit data {}", indices.shape, x.shape)
    coordinates = [_positions(indices.shape, other) if other != axis else indices for other in range(x.ndim)]
    return _flat_indices(coordinates, x.shape, others)


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return take(x.reshape([x.size]), _element_indices(x, indices, axis))


def _as_rows(x: Tensor, indices: Tensor, batch_dims: int) -> tuple[Tensor, Tensor]:
    """`x` with its indexed axes made one, and the row for each tuple of indices."""
    check(0 <= batch_dims < indices.ndim, "indices {} have no axis after {} batch axes", indices.shape, batch_dims)
    depth = batch_dims + int(indices.shape[-1])
    fits = depth <= x.ndim and indices.shape[:batch_dims] == x.shape[:batch_dims]
    check_sizes(fits, "indices {} do not fit data {}", indices.shape, x.shape)
    coordinates = [_positions(indices.shape[:-1], axis) for axis in range(batch_dims)]
    coordinates += [indices[..., axis] for axis in range(depth - batch_dims)]
    rows = _flat_indices(coordinates, x.shape[:depth], range(batch_dims)).broadcast_to(indices.shape[:-1])
    return x.reshape([math.prod(x.shape[:depth]), *x.shape[depth:]]), rows


def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    return take(*_as_rows(x, indices, batch_dims))


def scatter(x: Tensor, rows: Tensor, updates: Tensor, op: ScatterOp = "set") -> Tensor:
    """A copy of `x` with `x[rows]` updated."""
    if is_empty(rows.shape):
        return x
    flat = _as_indices(rows).reshape([rows.size])
    updates = updates.reshape([rows.size, *x.shape[1:]])
    return node("scatter", [x, flat, updates], ScatterAttrs(op=op))


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, op: ScatterOp = "set") -> Tensor:
    return scatter(*_as_rows(x, indices, 0), updates, op).reshape(x.shape)


def scatter_along_axis(x: Tensor, indices: Tensor, updates: Tensor, axis: int, op: ScatterOp = "set") -> Tensor:
    return scatter(x.reshape([x.size]), _element_indices(x, indices, axis), updates, op).reshape(x.shape)


def any_of(x: Tensor, axes: Sequence[int] | None = None, keepdims: bool = True) -> Tensor:
    return reduce("max", x.astype(bool), axes, keepdims)


def all_of(x: Tensor, axes: Sequence[int] | None = None, keepdims: bool = True) -> Tensor:
    return reduce("min", x.astype(bool), axes, keepdims)
