"""Ways to pick and place elements that several formats have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.graph.dtypes import INT64, is_float
from ferrule.kinds.base import check, check_sizes, with_size
from ferrule.ops.arithmetic import equal, maximum, where
from ferrule.ops.host import host, host_rows
from ferrule.ops.movement import arange, gather_nd, stack, take
from ferrule.ops.tensor import Tensor, elementwise
from ferrule.ops.validation import integer, paired


def one_hot(indices: Tensor, depth: Any, on: Tensor, off: Tensor, axis: int = -1) -> Tensor:
    """An index outside `range(depth)`, a negative one too, turns nothing on."""
    indices = indices.astype(INT64).unsqueeze([axis])
    positions = arange(depth).reshape(with_size((1,) * indices.ndim, indices.axis(axis), depth))
    return where(equal(indices, positions), on.reshape(()), off.reshape(()))


def reverse_sequence(x: Tensor, lengths: Tensor, time_axis: int, batch_axis: int) -> Tensor:
    """Reverse the first `lengths[b]` steps of each sequence."""
    time_axis, batch_axis = x.axis(time_axis), x.axis(batch_axis)
    check(time_axis != batch_axis, "the time axis is also the batch axis")
    steps, ends = arange(x.shape[time_axis])[:, None], lengths.astype(INT64).reshape([1, x.shape[batch_axis]])
    times = where(steps < ends, ends - 1 - steps, steps)
    pairs = stack([times, arange(x.shape[batch_axis])[None].broadcast_to(times.shape)], -1)
    if batch_axis < time_axis:
        pairs = pairs.transpose([1, 0, 2])[..., ::-1]
    first, second = sorted([time_axis, batch_axis])
    return gather_nd(x.moveaxis(first, 0).moveaxis(second, 1), pairs).moveaxis(1, second).moveaxis(0, first)


def take_batched(x: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Tensor:
    """`take`, with its own indices for each item of the first `batch_dims` axes, which x and the indices share."""
    axis = x.axis(axis)
    if batch_dims == 0:
        return take(x, indices, axis)
    check(0 < batch_dims <= axis, "{} batch axes do not come before axis {}", batch_dims, axis)
    picked = indices.shape[batch_dims:]
    rows = indices.reshape([*indices.shape[:batch_dims], math.prod(picked), 1])
    taken = gather_nd(x.moveaxis(axis, batch_dims), rows, batch_dims).moveaxis(batch_dims, axis)
    return taken.reshape([*x.shape[:axis], *picked, *x.shape[axis + 1 :]])


def strided_slice(
    x: Tensor,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[Any],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_mask: int = 0,
) -> Tensor:
    """TensorFlow's encoding of a Python index. Bit `i` of each mask speaks of entry `i`."""
    index: list[Any] = []
    for at, (start, stop, step) in enumerate(paired("starts, ends and strides", begin, end, strides)):
        bit = 1 << at
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_mask & bit:
            index.append(0 if begin_mask & bit else start)
        else:
            index.append(slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
    return x[tuple(index)]


def block_at(x: Tensor, begin: Sequence[Any], sizes: Sequence[Any]) -> Tensor:
    """The block that starts at `begin`. A size of -1 reaches the end of its axis."""
    index = []
    for start, size, length in paired("starts, sizes and axes", begin, sizes, x.shape):
        stop = length if size == -1 else start + size
        check_sizes(0 <= start <= stop <= length, "a block of {} at {} reaches outside {}", sizes, begin, x.shape)
        index.append(slice(start, stop))
    return x[tuple(index)]


def _coordinates(array: np.ndarray) -> list[np.ndarray]:
    """Several times faster than `argwhere`: numpy is quick only on a line of bools, and at dividing by one number."""
    places = np.flatnonzero(array if array.dtype.kind in "bO" else array != 0).astype(INT64, copy=False)
    if array.ndim == 1:
        return [places[:, None]]
    found = np.empty((array.ndim, len(places)), INT64)
    for axis in reversed(range(array.ndim)):
        outer = places // max(array.shape[axis], 1)
        found[axis], places = places - outer * array.shape[axis], outer
    return [np.ascontiguousarray(found.T)]


def nonzero(x: Tensor) -> Tensor:
    """The int64 coordinates of the elements that are not zero, as [count, rank]."""
    return host_rows(_coordinates, [x], INT64, x.ndim)


def unique(x: Tensor, axis: int = 0, *, ascending: bool = False) -> list[Tensor]:
    """The distinct slices, sorted or as they appear, where each first is, which each slice is, and their counts."""
    along = x.axis(axis)

    def find(array: np.ndarray) -> list[np.ndarray]:
        keys = array.astype(str) if array.dtype.hasobject else array
        _, firsts, inverse, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True, axis=along if array.ndim > 1 else None
        )
        order = np.arange(len(firsts)) if ascending else firsts.argsort()
        numbers = (firsts[order], order.argsort()[inverse.ravel()], counts[order])
        return [array.take(firsts[order], along), *(part.astype(INT64) for part in numbers)]

    return host(find, [x])


def steps_between(start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    """`numpy.arange` of three scalars."""
    start, limit, step = (x.reshape(()) for x in (start, limit, step))
    check(step.data is None or step.item() != 0, "the step is 0")
    if is_float(start.dtype):  # only the count is looked at, so that one trace serves every range
        steps = elementwise("ceil", (limit - start) / step)
        count = where(steps - steps < 1, maximum(steps, 0), -1).astype(INT64).item()
        check_sizes(count >= 0, "its bounds or its step do not give a finite range")
    else:
        check(step.item() != 0, "the step is 0")
        count = -((integer(start) - integer(limit)) // integer(step))
    return arange(max(count, 0), start.dtype) * step + start
