"""Kinds that work along axes: `reduce`, `argreduce`, `scan` and `sort`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule.graph.dtypes import BOOL, INT64, bounds, is_float
from ferrule.kinds.attributes import ArgreduceAttrs, ReduceAttrs, ScanAttrs, SortAttrs
from ferrule.kinds.base import Kind, NodeArrays, Result, Values, check, check_axis, check_sizes, with_size


def _summing_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float64) if is_float(dtype) else dtype


def extremes(dtype: np.dtype) -> tuple[Any, Any]:
    """The values that never win a maximum, and a minimum."""
    if is_float(dtype):
        return -np.inf, np.inf
    return (False, True) if dtype == BOOL else bounds(dtype)


class Reduce(Kind[ReduceAttrs]):
    name = "reduce"
    attrs_type = ReduceAttrs

    def results(self, inputs: Values, attrs: ReduceAttrs) -> list[Result]:
        (x,) = inputs
        check(attrs.op != "mean" or is_float(x.dtype), "a mean is not defined on {}", x.dtype)
        for axis in attrs.axes:
            check_axis(axis, x)
        return [(x.dtype, tuple(1 if axis in attrs.axes else size for axis, size in enumerate(x.shape)))]

    def evaluate(self, inputs: NodeArrays, attrs: ReduceAttrs) -> NodeArrays:
        (x,), op, axes = inputs, attrs.op, attrs.axes
        if op == "max":
            return [x.max(axes, keepdims=True, initial=extremes(x.dtype)[0])]
        if op == "min":
            return [x.min(axes, keepdims=True, initial=extremes(x.dtype)[1])]
        combine = np.prod if op == "prod" else np.sum
        total = combine(x, axes, _summing_dtype(x.dtype), keepdims=True)
        if op == "mean":
            total = total / math.prod(x.shape[axis] for axis in axes)
        return [np.asarray(total, x.dtype)]


class ArgReduce(Kind[ArgreduceAttrs]):
    name = "argreduce"
    attrs_type = ArgreduceAttrs

    def results(self, inputs: Values, attrs: ArgreduceAttrs) -> list[Result]:
        (x,), axis = inputs, attrs.axis
        check_axis(axis, x)
        check_sizes(x.shape[axis] != 0, "an empty axis has no extreme: shape {}", x.shape)
        return [(INT64, with_size(x.shape, axis, 1))]

    def evaluate(self, inputs: NodeArrays, attrs: ArgreduceAttrs) -> NodeArrays:
        (x,), axis = inputs, attrs.axis
        find = np.argmax if attrs.op == "max" else np.argmin
        if attrs.last:
            from_the_end = find(np.flip(x, axis), axis, keepdims=True).astype(INT64)
            return [x.shape[axis] - 1 - from_the_end]
        return [find(x, axis, keepdims=True).astype(INT64)]


class Scan(Kind[ScanAttrs]):
    name = "scan"
    attrs_type = ScanAttrs

    def results(self, inputs: Values, attrs: ScanAttrs) -> list[Result]:
        check_axis(attrs.axis, inputs[0])
        return [(inputs[0].dtype, inputs[0].shape)]

    def evaluate(self, inputs: NodeArrays, attrs: ScanAttrs) -> NodeArrays:
        step = -1 if attrs.reverse else 1
        x = np.moveaxis(inputs[0], attrs.axis, 0)[::step]
        accumulate, neutral = (np.cumprod, 1) if attrs.op == "prod" else (np.cumsum, 0)
        if attrs.exclusive:
            x = np.concatenate([np.full_like(x[:1], neutral), x[:-1]])
        totals = accumulate(x, 0, _summing_dtype(x.dtype))
        return [np.moveaxis(totals[::step], 0, attrs.axis).astype(x.dtype)]


class Sort(Kind[SortAttrs]):
    name = "sort"
    attrs_type = SortAttrs

    def results(self, inputs: Values, attrs: SortAttrs) -> list[Result]:
        (x,), axis, k = inputs, attrs.axis, attrs.k
        check_axis(axis, x)
        check_sizes(0 <= k <= x.shape[axis], "cannot take the first {} of {} values", k, x.shape[axis])
        shape = with_size(x.shape, axis, k)
        return [(x.dtype, shape), (INT64, shape)]

    def evaluate(self, inputs: NodeArrays, attrs: SortAttrs) -> NodeArrays:
        (x,), axis = inputs, attrs.axis
        if attrs.descending:  # sorting the mirror image keeps ties in their order
            mirrored = np.argsort(np.flip(x, axis), axis, kind="stable")
            order = x.shape[axis] - 1 - np.flip(mirrored, axis)
        else:
            order = np.argsort(x, axis, kind="stable")
        order = order.take(np.arange(attrs.k), axis).astype(INT64)
        return [np.take_along_axis(x, order, axis), order]
