"""Arithmetic on shapes, done on symbols while tracing so that it costs nothing in a run."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.graph.dtypes import BOOL, INT32, INT64, bounds
from ferrule.graph.symbolic import Sym, larger, may_be_zero, smaller
from ferrule.graph.typed_attrs import TypedAttrs
from ferrule.kinds import KINDS
from ferrule.kinds.attributes import MapAttrs, ReduceAttrs

#: Each element of these records guards. So a mask with an element for each position would need a trace for each length.
_DECIDING = frozenset({"abs", "eq", "lt", "le", "div", "rem", "max", "min"})
_MOST_DECISIONS = 8


def _truncated_quotient(a: Any, b: Any) -> Any:
    if b == 0:
        return 0
    magnitude = abs(a) // abs(b)
    return magnitude if (a >= 0) == (b >= 0) else -magnitude


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "eq", "lt", "le")},
    "div": _truncated_quotient,
    "rem": lambda a, b: 0 if b == 0 else a - _truncated_quotient(a, b) * b,
    # A guard on each of several counts from the data would need a trace for each combination.
    "max": lambda a, b: larger(a, b) if may_be_zero(a) or may_be_zero(b) else max(a, b),
    "min": lambda a, b: smaller(a, b) if may_be_zero(a) or may_be_zero(b) else min(a, b),
    "sum": operator.add,
    "prod": operator.mul,
    "where": lambda condition, a, b: a if condition else b,
    "cast": lambda a: a,
}


def fold_symbols(kind: str, inputs: Sequence[np.ndarray], attrs: TypedAttrs, dtype: np.dtype) -> np.ndarray | None:
    """A node's result from object arrays of ints and symbols, or None if it has to be computed in a run."""
    if dtype not in (BOOL, INT32, INT64):
        return None
    if kind in ("view", "concat"):
        return KINDS[kind].evaluate(inputs, attrs)[0]
    if kind == "gather" and not any(isinstance(index, Sym) for index in inputs[1].flat):
        return KINDS[kind].evaluate([inputs[0], inputs[1].astype(INT64)], attrs)[0]
    if not isinstance(attrs, MapAttrs | ReduceAttrs) or attrs.op not in _FUNCTIONS:
        return None
    if attrs.op in _DECIDING and np.broadcast(*inputs).size > _MOST_DECISIONS:
        return None
    function = _FUNCTIONS[attrs.op]
    if kind == "reduce":
        (x,) = inputs
        return _as_dtype([functools.reduce(function, x.flat)], (1,), dtype) if x.ndim == 1 else None
    operands = np.broadcast_arrays(*inputs)
    return _as_dtype([*map(function, *(operand.flat for operand in operands))], operands[0].shape, dtype)


def turns_on_data(operands: Sequence[np.ndarray]) -> bool:
    """Whether a comparison could go either way with the data. Exporters compare sizes with -1, which cannot."""
    items = [item for operand in operands for item in operand.flat]
    has_count = any(isinstance(item, Sym) and item.stage for item in items)
    return has_count and not any(type(item) is int and item == -1 for item in items)


def _as_dtype(items: Sequence[Any], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
    """None if an integer would wrap around, which symbols cannot."""
    if dtype == BOOL:
        return object_array([*map(bool, items)], shape)
    return object_array(items, shape) if all(_fits(item, dtype) for item in items) else None


def _fits(item: Any, dtype: np.dtype) -> bool:
    low, high = bounds(dtype)
    if isinstance(item, Sym):  # a backend computes the guards in 64 bits
        low, high = max(low, -(2**62)), min(high, 2**62)
    return bool(low <= item <= high)


def object_array(items: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)
