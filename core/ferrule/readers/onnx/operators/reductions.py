"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import is_float
from ferrule.kinds.attributes import ArgreduceOp, ScanOp
from ferrule.ops import Tensor
from ferrule.readers.onnx.operators.shapes import listed
from ferrule.readers.onnx.table import operator

Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def _reduction(name: str, reduce: Reduction, needs_floats: bool = False) -> None:
    @operator(name)
    def build(
        x: Tensor,
        given: Tensor | None = None,
        *,
        axes: Sequence[int] | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        chosen = listed(given, axes) or range(0 if noop_with_empty_axes else x.ndim)
        source = x.astype(np.float64) if needs_floats and not is_float(x.dtype) else x
        y = reduce(source, chosen).astype(x.dtype)
        return y if keepdims else y.squeeze(chosen)


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ops.reduce("sum", x, axes)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    largest = ops.reduce("max", x, axes)
    shift = ops.where(abs(largest) < math.inf, largest, 0)
    return ops.log(_sum(ops.exp(x - shift), axes)) + shift


_reduction("ReduceSum", _sum)
_reduction("ReduceMean", lambda x, axes: ops.reduce("mean", x, axes))
_reduction("ReduceProd", lambda x, axes: ops.reduce("prod", x, axes))
_reduction("ReduceMax", lambda x, axes: ops.reduce("max", x, axes))
_reduction("ReduceMin", lambda x, axes: ops.reduce("min", x, axes))
_reduction("ReduceL1", lambda x, axes: _sum(abs(x), axes))
_reduction("ReduceSumSquare", lambda x, axes: _sum(x * x, axes))
_reduction("ReduceL2", lambda x, axes: ops.sqrt(_sum(x * x, axes)), needs_floats=True)
_reduction("ReduceLogSum", lambda x, axes: ops.log(_sum(x, axes)), needs_floats=True)
_reduction("ReduceLogSumExp", _log_sum_exp, needs_floats=True)


def _arg_reduction(op: ArgreduceOp) -> Callable[..., Tensor]:
    def build(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        return ops.argreduce(op, x, axis, bool(keepdims), bool(select_last_index))

    return build


def _running_total(op: ScanOp) -> Callable[..., Tensor]:
    return lambda x, axis, *, exclusive=0, reverse=0: ops.scan(op, x, ops.integer(axis), exclusive, reverse)


operator("ArgMax")(_arg_reduction("max"))
operator("ArgMin")(_arg_reduction("min"))
operator("CumSum")(_running_total("sum"))
operator("CumProd")(_running_total("prod"))


@operator("TopK")
def top_k(
    x: Tensor, count: Tensor | None = None, *, axis: int = -1, k: int | None = None, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    ops.check(k is not None or count is not None, "it does not say how many to take")
    return ops.top_k(x, k if count is None else ops.integer(count), axis, bool(largest))
