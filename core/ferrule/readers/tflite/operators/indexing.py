"""Operators that pick or place values by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64, bounds, is_float, is_integer
from ferrule.kinds.attributes import ScatterOp
from ferrule.kinds.base import with_size
from ferrule.ops import Tensor, check_sizes, selection
from ferrule.readers.tflite.call import Call, operator, to_real


@operator("GATHER")
def _gather(call: Call) -> Tensor:
    indices, batch_dims = call.raw(1), call.options.batch_dims
    batch_dims += indices.ndim if batch_dims < 0 else 0
    return selection.take_batched(call.raw(0), indices, call.options.axis, batch_dims)


@operator("GATHER_ND")
def _gather_nd(call: Call) -> Tensor:
    return ops.gather_nd(call.raw(0), call.raw(1))


@operator("EMBEDDING_LOOKUP")
def _embedding_lookup(call: Call) -> Tensor:
    if blocks := call.blocks(1):
        return ops.block_gather(blocks, call.raw(0))
    ids, quantization = call.raw(0), call.spec(1).quantization
    rows = ops.take(call.raw(1), ids)
    if quantization is None or not is_float(call.output.dtype):
        return rows
    if len(quantization.scale) == 1 or quantization.axis != 0:
        return to_real(rows, call.spec(1))
    # Only the rows that are looked up are dequantised, each with its own scale.
    return rows.astype(FLOAT32) * ops.take(ops.tensor(quantization.scale), ids).unsqueeze(range(ids.ndim, rows.ndim))


@operator("SCATTER_ND")
def _scatter_nd(call: Call) -> Tensor:
    updates = call.raw(1)
    op: ScatterOp = "max" if updates.dtype == np.bool_ else "add"
    return ops.scatter_nd(ops.full(call.ints(2), 0, updates.dtype), call.raw(0), updates, op)


@operator("SPARSE_TO_DENSE")
def _sparse_to_dense(call: Call) -> Tensor:
    shape = call.ints(1)
    indices = call.raw(0).reshape([-1, len(shape)])
    dense = call.raw(3).reshape(()).broadcast_to(shape)
    return ops.scatter_nd(dense, indices, call.raw(2).broadcast_to(indices.shape[:1]))


@operator("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(call: Call) -> Tensor:
    x, update, starts = call.raw(0), call.raw(1), call.raw(2).astype(INT64)
    fits = update.ndim == x.ndim and all(part <= whole for part, whole in zip(update.shape, x.shape))
    check_sizes(fits, "an update of {} does not fit {}", update.shape, x.shape)
    # The axes after the last one that the update does not fill move as whole rows.
    depth = max((axis + 1 for axis in range(x.ndim) if update.shape[axis] != x.shape[axis]), default=0)
    if depth == 0:
        return update
    rows = ops.tensor(0, INT64)
    for axis in range(depth):
        start = ops.minimum(ops.maximum(starts[axis], 0), ops.tensor(x.shape[axis] - update.shape[axis], INT64))
        steps = ops.arange(update.shape[axis]).reshape(with_size((1,) * depth, axis, -1))
        rows = rows * x.shape[axis] + start + steps
    return ops.scatter(x.reshape([-1, *x.shape[depth:]]), rows, update).reshape(x.shape)


@operator("ONE_HOT")
def _one_hot(call: Call) -> Tensor:
    return selection.one_hot(call.raw(0), call.integer(1), call.raw(2), call.raw(3), call.options.axis)


@operator("REVERSE_SEQUENCE")
def _reverse_sequence(call: Call) -> Tensor:
    return selection.reverse_sequence(call.raw(0), call.raw(1), call.options.time_axis, call.options.batch_axis)


def _with_diagonal(matrices: Tensor, diagonal: Tensor) -> Tensor:
    rows, columns = ops.with_axes(matrices, 2).shape[-2:]
    check_sizes(diagonal.shape[-1:] == (min(rows, columns),), "the diagonal does not fit {}", matrices.shape)
    along = diagonal[..., None] if rows <= columns else diagonal[..., None, :]
    return ops.where(ops.equal(ops.arange(rows)[:, None], ops.arange(columns)), along, matrices)


@operator("MATRIX_DIAG")
def _matrix_diag(call: Call) -> Tensor:
    diagonal = call.raw(0)
    return _with_diagonal(ops.full(diagonal.shape[-1:] * 2, 0, diagonal.dtype), diagonal)


@operator("MATRIX_SET_DIAG")
def _matrix_set_diag(call: Call) -> Tensor:
    return _with_diagonal(call.raw(0), call.raw(1))


@operator("WHERE")
def _where(call: Call) -> Tensor:
    return selection.nonzero(call.raw(0))


@operator("UNIQUE")
def _unique(call: Call) -> list[Tensor]:
    check_sizes(call.raw(0).ndim == 1, "expected a vector, not shape {}", call.raw(0).shape)
    values, _, inverse, _ = selection.unique(call.raw(0))
    return [values, inverse]


def _segments(op: ScatterOp, x: Tensor, ids: Tensor, count: Any) -> Tensor:
    ops.check(is_float(x.dtype) or is_integer(x.dtype), "it cannot combine {}", x.dtype)
    lowest, highest = bounds(x.dtype)
    start = {"add": 0, "mul": 1, "max": lowest, "min": highest}[op]
    # A negative id is dropped, by sending it to a spare first row.
    totals = ops.full([count + 1, *x.shape[ids.ndim :]], start, x.dtype)
    return ops.scatter(totals, ops.maximum(ids.astype(INT64) + 1, 0), x, op)[1:]


@operator("SEGMENT_SUM")
def _segment_sum(call: Call) -> Tensor:
    ids = call.raw(1)
    return _segments("add", call.real(0), ids, ops.integer(ids[-1]) + 1)


@operator("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def _unsorted_segments(call: Call) -> Tensor:
    by_suffix: dict[str, ScatterOp] = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}
    op = by_suffix[call.operation.operator.rpartition("_")[2]]
    return _segments(op, call.real(0), call.raw(1), call.integer(2))
