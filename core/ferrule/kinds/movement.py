"""Kinds that only move values: `view`, `concat`, `pad`, `gather` and `scatter`."""

from __future__ import annotations

import math

import numpy as np

from ferrule.errors import InputError
from ferrule.graph.dtypes import INT32, INT64
from ferrule.graph.ir import Value
from ferrule.kinds.attributes import (
    ConcatAttrs,
    GatherAttrs,
    PadAttrs,
    ScatterAttrs,
    SliceAttrs,
    TransposeAttrs,
    ViewAttrs,
)
from ferrule.kinds.base import (
    Kind,
    NodeArrays,
    Result,
    Values,
    check,
    check_axis,
    check_broadcasts_to,
    check_sizes,
    common_dtype,
    with_size,
)


class View(Kind[ViewAttrs]):
    name = "view"
    attrs_type = ViewAttrs

    def results(self, inputs: Values, attrs: ViewAttrs) -> list[Result]:
        (x,), op, shape = inputs, attrs.op, attrs.shape
        check_sizes(all(size >= 0 for size in shape), "shape {} has a negative size", shape)
        if op == "reshape":
            check_sizes(math.prod(shape) == x.size, "cannot reshape {} to {}", x.shape, shape)
        elif op == "broadcast":
            check_broadcasts_to(shape, x)
        elif isinstance(attrs, TransposeAttrs):
            fits = len(shape) == len(x.shape) and shape == tuple(x.shape[axis] for axis in attrs.perm)
            check_sizes(fits, "shape {} in the order {} is not {}", x.shape, attrs.perm, shape)
        elif isinstance(attrs, SliceAttrs):
            for size, start, step, count in zip(x.shape, attrs.starts, attrs.steps, shape, strict=True):
                ends = (start, start + (count - 1) * step)
                lowest, highest = ends if step > 0 else ends[::-1]
                inside = (lowest >= 0 and highest < size) or count == 0
                check_sizes(inside, "a slice of shape {} reaches outside {}", shape, x.shape)
        return [(x.dtype, shape)]

    def evaluate(self, inputs: NodeArrays, attrs: ViewAttrs) -> NodeArrays:
        (x,), op, shape = inputs, attrs.op, attrs.shape
        if op == "reshape":
            return [x.reshape(shape)]
        if isinstance(attrs, TransposeAttrs):
            return [x.transpose(attrs.perm)]
        if op == "broadcast":
            return [np.broadcast_to(x, shape)]
        assert isinstance(attrs, SliceAttrs)
        stepped = x[tuple(slice(start, None, step) for start, step in zip(attrs.starts, attrs.steps))]
        return [stepped[tuple(map(slice, shape))]]


class Concat(Kind[ConcatAttrs]):
    name = "concat"
    attrs_type = ConcatAttrs

    def results(self, inputs: Values, attrs: ConcatAttrs) -> list[Result]:
        axis, first = attrs.axis, inputs[0]
        for x in inputs:
            check_axis(axis, x)
            fits = with_size(x.shape, axis, 0) == with_size(first.shape, axis, 0)
            check_sizes(fits, "cannot join shapes {} and {} on axis {}", first.shape, x.shape, axis)
        return [(common_dtype(inputs), with_size(first.shape, axis, sum(x.shape[axis] for x in inputs)))]

    def evaluate(self, inputs: NodeArrays, attrs: ConcatAttrs) -> NodeArrays:
        return [np.concatenate(inputs, attrs.axis)]


def _padded_positions(size: int, before: int, after: int, mode: str) -> np.ndarray:
    """Not by `np.pad`, whose older versions go wrong when a pad is longer than the axis."""
    positions, once = np.arange(-before, size + after), np.arange(size)
    if mode == "edge":
        return positions.clip(0, size - 1)
    back = {"wrap": once[:0], "symmetric": once[::-1], "reflect": once[-2:0:-1]}[mode]
    return np.concatenate([once, back]).take(positions, mode="wrap")


class Pad(Kind[PadAttrs]):
    name = "pad"
    attrs_type = PadAttrs

    def results(self, inputs: Values, attrs: PadAttrs) -> list[Result]:
        (x,), pads, mode = inputs, attrs.pads, attrs.mode
        is_text = isinstance(attrs.value, str | bytes)
        check(not is_text or x.dtype.kind in "OSUT", "{} cannot be padded with {!r}", x.dtype, attrs.value)
        check(len(pads) == len(x.shape), "{} pairs of pads do not fit shape {}", len(pads), x.shape)
        check_sizes(all(before >= 0 and after >= 0 for before, after in pads), "pads {} are negative", pads)
        has_source = mode == "constant" or all(size != 0 or sum(pair) == 0 for size, pair in zip(x.shape, pads))
        check_sizes(has_source, "an empty axis of shape {} has nothing to repeat", x.shape)
        return [(x.dtype, tuple(size + before + after for size, (before, after) in zip(x.shape, pads)))]

    def evaluate(self, inputs: NodeArrays, attrs: PadAttrs) -> NodeArrays:
        (x,), pads = inputs, attrs.pads
        if attrs.mode != "constant":
            for axis, pair in enumerate(pads):
                x = x.take(_padded_positions(x.shape[axis], *pair, attrs.mode), axis) if any(pair) else x
            return [x]
        padded = np.full([size + sum(pair) for size, pair in zip(x.shape, pads)], attrs.value, x.dtype)
        padded[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, pads))] = x
        return [padded]


def _check_index_dtype(indices: Value) -> None:
    check(indices.dtype in (INT32, INT64), "indices must be int32 or int64, not {}", indices.dtype)


def _check_indices(indices: np.ndarray, size: int) -> None:
    wrong = indices[(indices < -size) | (indices >= size)]
    if wrong.size:
        raise InputError(f"index {wrong[0]} is out of range for an axis of size {size}")


class Gather(Kind[GatherAttrs]):
    name = "gather"
    attrs_type = GatherAttrs

    def results(self, inputs: Values, attrs: GatherAttrs) -> list[Result]:
        (x, indices), axis = inputs, attrs.axis
        check_axis(axis, x)
        _check_index_dtype(indices)
        return [(x.dtype, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))]

    def evaluate(self, inputs: NodeArrays, attrs: GatherAttrs) -> NodeArrays:
        (x, indices), axis = inputs, attrs.axis
        _check_indices(indices, x.shape[axis])
        taken = x.take(indices.ravel().astype(np.intp), axis)
        return [taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])]


_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class Scatter(Kind[ScatterAttrs]):
    name = "scatter"
    attrs_type = ScatterAttrs

    def results(self, inputs: Values, attrs: ScatterAttrs) -> list[Result]:
        x, indices, updates = inputs
        check_axis(0, x)
        _check_index_dtype(indices)
        fits = len(indices.shape) == 1 and updates.shape == (*indices.shape, *x.shape[1:])
        check_sizes(fits, "updates {} do not fit indices {} and data {}", updates.shape, indices.shape, x.shape)
        return [(common_dtype([x, updates]), x.shape)]

    def evaluate(self, inputs: NodeArrays, attrs: ScatterAttrs) -> NodeArrays:
        x, indices, updates = inputs
        _check_indices(indices, len(x))
        result = x.copy()
        if attrs.op == "set":
            rows, last = np.unique(indices[::-1] % len(x), return_index=True)  # numpy leaves repeats unspecified
            result[rows] = updates[::-1][last]
        else:
            _COMBINE[attrs.op].at(result, indices, updates)
        return [result]
