"""Casts between any two dtypes: directly, by a table, or in two steps."""

from __future__ import annotations

from functools import cache

import numpy as np

from ferrule.plugin import MapAttrs, Node, Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.elementwise import map_rows
from ferrule_cpu.general.types import BOOL, FLOAT32, FLOAT64, NAMES, UINT8, UNSIGNED
from ferrule_cpu.rules import lowers


@lowers("map", when=lambda node: MapAttrs.of(node).op == "bitcast")
def lower_bitcast(draft: Draft, node: Node) -> None:
    draft.alias(node.output, node.inputs[0])


def _is_small(dtype: np.dtype) -> bool:
    """Whether this is one of ml_dtypes' numbers of a byte or less."""
    return dtype.itemsize == 1 and dtype.isbuiltin == 2


def _is_half(dtype: np.dtype) -> bool:
    return dtype not in NAMES and dtype.name in ("float16", "bfloat16")


@cache
def _table_from_byte(source: np.dtype, target: np.dtype) -> np.ndarray:
    values = np.arange(256, dtype=np.uint8).view(source)
    with np.errstate(all="ignore"):
        return (values if source in NAMES else values.astype(FLOAT32)).astype(target).view(UINT8)


@cache
def _table_from_float32(target: np.dtype) -> np.ndarray:
    """By the upper half of the float."""
    with np.errstate(all="ignore"):
        return (np.arange(1 << 16, dtype=np.uint32) << 16).view(FLOAT32).astype(target).view(UINT8)


def _direct_cast(source: np.dtype, target: np.dtype) -> str:
    """Where the bits are the same, the unsigned function serves the signed dtype too."""
    keeps_sign = target.kind == "f" or (source.kind == "f" and target.itemsize >= 4)
    name = "bool" if target == BOOL else NAMES[target] if keeps_sign else UNSIGNED[target.itemsize]
    return f"cast_{NAMES[source]}_{name}"


def cast(draft: Draft, x: Value, y: Value) -> Value:
    source, target = x.dtype, y.dtype
    if source == target:
        draft.alias(y, x)
        return y
    if source in NAMES and target in NAMES:
        return map_rows(draft, _direct_cast(source, target), [x], y)
    if source.itemsize == 1:
        return map_rows(draft, f"look_up_{UNSIGNED[target.itemsize]}", [x], y, 4, _table_from_byte(source, target))
    if source == FLOAT32 and _is_small(target):
        return map_rows(draft, "look_up_by_float32", [x], y, 4, _table_from_float32(target))
    if FLOAT32 in (source, target) or (source == FLOAT64 and target == np.float16):
        return map_rows(draft, f"cast_{source.name}_{target.name}", [x], y)
    # An integer keeps its low bits on the way to a narrower one, and float32 holds every other dtype that is left.
    wraps = source.kind in "iu" and "int" in target.name
    return cast(draft, cast(draft, x, Value(UINT8 if wraps else FLOAT32, x.shape)), y)


def divide(draft: Draft, x: Value, counts: Value, y: Value) -> None:
    """Divide by whole numbers, in the dtype of `x`."""
    map_rows(draft, f"div_{NAMES[x.dtype]}", [x, cast(draft, counts, Value(x.dtype, counts.shape))], y, 2)


def _is_castable(node: Node) -> bool:
    dtypes = (node.inputs[0].dtype, node.output.dtype)
    return MapAttrs.of(node).op == "cast" and all(d in NAMES or _is_half(d) or _is_small(d) for d in dtypes)


@lowers("map", when=_is_castable)
def lower_cast(draft: Draft, node: Node) -> None:
    cast(draft, node.inputs[0], node.output)
