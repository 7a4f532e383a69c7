"""Slicing, gathering and scattering."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT64, is_float
from ferrule.kinds.attributes import ScatterOp
from ferrule.ops import Tensor
from ferrule.ops.selection import nonzero
from ferrule.readers.onnx.operators.shapes import listed
from ferrule.readers.onnx.table import operator

_REDUCTIONS: dict[str, ScatterOp] = {"none": "set", "add": "add", "mul": "mul", "max": "max", "min": "min"}


@operator("Slice")
def slice_(
    x: Tensor,
    given_starts: Tensor | None = None,
    given_ends: Tensor | None = None,
    given_axes: Tensor | None = None,
    given_steps: Tensor | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
) -> Tensor:
    ends_given = ends is not None if given_starts is None else given_ends is not None
    ops.check(ends_given and (starts is not None or given_starts is not None), "it needs starts and ends")
    firsts = ops.tensor(starts if given_starts is None else given_starts, INT64)
    lasts = ops.tensor(ends if given_ends is None else given_ends, INT64)
    count = int(firsts.size)
    chosen = listed(given_axes, axes) or range(count)
    steps = listed(given_steps, None) or [1] * count
    ops.check(len(chosen) == len(steps) == count == lasts.size, "its starts, ends, axes and steps differ in number")
    if not firsts.is_known and min(steps, default=1) > 0:
        for at, (axis, step) in enumerate(zip(chosen, steps)):
            x = _moving_slice(x, x.axis(axis), firsts.reshape([count])[at], lasts.reshape([count])[at], step)
        return x
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(map(x.axis, chosen), firsts.ints(), lasts.ints(), steps):
        # Going backwards from before the first element, Python takes nothing and ONNX takes that element.
        index[axis] = slice(0 if step < 0 and start < -x.shape[axis] else start, end, step)
    return x[tuple(index)]


def _moving_slice(x: Tensor, axis: int, start: Tensor, end: Tensor, step: int) -> Tensor:
    """A slice whose start is computed, as in a decoding loop. One plan serves every slice of its length."""
    size = ops.tensor(x.shape[axis], INT64)
    start, end = (ops.clip(ops.where(at < 0, at + size, at), 0, size) for at in (start, end))
    count = ops.where(end > start, (end - start - 1) / step + 1, 0).item()
    return ops.take(x, start + ops.arange(count) * step, axis)


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.take(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.gather_elements(x, indices, axis)


@operator("GatherND", "com.microsoft.GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return ops.gather_nd(x, indices, batch_dims)


def _scattered(
    scatter: Callable[[Tensor, Tensor, ScatterOp], Tensor], x: Tensor, updates: Tensor, reduction: str
) -> Tensor:
    if reduction != "mean":
        return scatter(x, updates, ops.choice(_REDUCTIONS, reduction, "reduction"))
    wide = np.float64 if is_float(x.dtype) else np.uint64 if x.dtype.kind == "u" else np.int64  # so that sums fit
    totals = scatter(x.astype(wide), updates.astype(wide), "add")
    counts = scatter(ops.full(x.shape, 1, wide), ops.full(updates.shape, 1, wide), "add")
    return (totals / counts if is_float(x.dtype) else ops.floor_divide(totals, counts)).astype(x.dtype)


@operator("ScatterElements", "Scatter")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scattered(lambda old, new, op: ops.scatter_elements(old, indices, new, axis, op), x, updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(lambda old, new, op: ops.scatter_nd(old, indices, new, op), x, updates, reduction)


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return nonzero(x).transpose([1, 0])


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    kept = non_zero(condition).reshape([-1])
    return ops.take(x.reshape([x.size]), kept) if axis is None else ops.take(x, kept, axis)
