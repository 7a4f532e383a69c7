"""Elementwise functions, reductions and sorting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.graph.dtypes import is_float
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import (
    ArgreduceAttrs,
    ArgreduceOp,
    ReduceAttrs,
    ReduceOp,
    ScanAttrs,
    ScanOp,
    SortAttrs,
)
from ferrule.kinds.base import check_op
from ferrule.ops.builder import current
from ferrule.ops.tensor import Tensor, dim, elementwise


def scalar_function(op: str) -> Callable[..., Tensor]:
    """The function of tensors that builds a `map` of that name."""
    return lambda *operands: elementwise(op, *operands)


exp = scalar_function("exp")
log = scalar_function("log")
sqrt = scalar_function("sqrt")
tanh = scalar_function("tanh")
erf = scalar_function("erf")
floor = scalar_function("floor")
maximum = scalar_function("max")
minimum = scalar_function("min")
equal = scalar_function("eq")
where = scalar_function("where")


def power(x: Tensor, exponent: Any) -> Tensor:
    data = exponent.data if isinstance(exponent, Tensor) else np.asarray(exponent)
    if data is not None and data.size == 1 and data.ndim <= x.ndim and data.item() in (1, 2, 3):
        return x if data.item() == 1 else x * power(x, data.item() - 1)
    return elementwise("pow", x, exponent)


def _is_rounded_up(remainder: Tensor, divisor: Tensor) -> Tensor:
    return ~equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))


def floor_mod(a: Tensor, b: Tensor) -> Tensor:
    """The remainder with the divisor's sign, as Python's `%`."""
    remainder = elementwise("rem", a, b)
    return where(_is_rounded_up(remainder, b), remainder + b, remainder)


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if is_float(a.dtype):
        return floor(a / b)
    return a / b - _is_rounded_up(elementwise("rem", a, b), b).astype(a.dtype)


def reduce(op: ReduceOp, x: Tensor, axes: Sequence[int] | None = None, keepdims: bool = True) -> Tensor:
    """`axes` of None means all of them."""
    check_op(op, ReduceOp, "reduce")
    chosen = sorted(range(x.ndim) if axes is None else {*map(x.axis, axes)})
    if op == "mean" and not is_float(x.dtype):
        return reduce("mean", x.astype(np.float64), chosen, keepdims).astype(x.dtype)
    if not all(same(x.shape[axis], 1) for axis in chosen):
        stored_axes = tuple(sorted(x.order[axis] for axis in chosen))
        x = x.apply("reduce", ReduceAttrs(op=op, axes=stored_axes))
    return x if keepdims else x.squeeze(chosen)


def argreduce(op: ArgreduceOp, x: Tensor, axis: int, keepdims: bool = True, last: bool = False) -> Tensor:
    found = x.apply("argreduce", ArgreduceAttrs(op=op, axis=x.stored_axis(axis), last=bool(last)))
    return found if keepdims else found.squeeze([axis])


def scan(op: ScanOp, x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    attrs = ScanAttrs(op=op, axis=x.stored_axis(axis), exclusive=bool(exclusive), reverse=bool(reverse))
    return x.apply("scan", attrs)


def top_k(x: Tensor, k: Any, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The values and their int64 indices, in order."""
    attrs = SortAttrs(axis=x.stored_axis(axis), descending=bool(largest), k=dim(k))
    values, indices = current().emit("sort", [x.stored], attrs)
    return Tensor(values, x.order), Tensor(indices, x.order)
