"""`map` in every dtype: one row function, run over broadcast operands."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from ferrule.plugin import Node, Value
from ferrule_cpu.general.parts import constant
from ferrule_cpu.general.types import BOOL, FLOAT32, FLOAT64, NAMES, UINT8, UNSIGNED, is_plain
from ferrule_cpu.plan import Plan
from ferrule_cpu.rules import lowers

#: Ops that only move bits, so that the unsigned function serves every dtype of its width.
BITWISE = {"and", "or", "xor", "not", "where"}
CHEAP = {*BITWISE, "add", "sub", "mul", "max", "min", "eq", "lt", "le", "neg", "abs", "sign", "isnan", "shl", "shr"}
CHEAP |= {"floor", "ceil", "round"}
COSTLY = {"div", "rem", "pow", "atan2", "sqrt", "exp", "log", "erf"}
COSTLY |= {f"{arc}{name}{kind}" for arc in ("", "a") for name in ("sin", "cos", "tan") for kind in ("", "h")}


def _layout(x: Value, y: Value) -> list[int]:
    """C's `struct operand` for `x` broadcast to the shape of `y`."""
    width = x.dtype.itemsize
    if x.shape == y.shape or x.size == 1:
        return [width, 1, y.size, width if x.shape == y.shape else 0]
    axes: list[int] = []
    step = width
    for own, size in zip(x.shape[::-1], y.shape[::-1]):
        if size == 1:
            continue
        if axes and (axes[-1] == 0) == (own == 1):
            axes[-2] *= size
        else:
            axes += (size, 0 if own == 1 else step)
        step *= own
    return [width, len(axes) // 2, *axes]


def map_rows(
    plan: Plan, function: str, inputs: Sequence[Value], y: Value, cost: int = 1, table: np.ndarray | None = None
) -> Value:
    """Write `y` with a C row function. A table is its last operand, and is not broadcast."""
    width = y.dtype.itemsize
    numbers = [plan.kernels[function], y.size, width, max(width, *(x.dtype.itemsize for x in inputs))]
    for x in inputs:
        numbers += _layout(x, y)
    sources = [*inputs, table, None][:3]
    plan.step("map_rows", plan.tasks(y.size // 4, cost), [*sources, y], numbers if table is None else [*numbers, 0, 0])
    return y


def _has_function(node: Node) -> bool:
    op, dtype = node.attrs["op"], node.inputs[-1].dtype
    if op == "where":
        return is_plain(node) and dtype.itemsize in UNSIGNED
    return dtype in NAMES and (op in CHEAP or op in COSTLY)


@lowers("map", when=_has_function)
def lower_map(plan: Plan, node: Node) -> None:
    op, inputs = node.attrs["op"], node.inputs
    dtype, exponent = inputs[-1].dtype, inputs[-1].data
    if op == "pow" and exponent is not None and exponent.size == 1 and exponent.item() == 2:
        op, inputs = "mul", (inputs[0], inputs[0])
    name = UNSIGNED[dtype.itemsize] if op in BITWISE else NAMES[dtype]
    if op == "not" and dtype == BOOL:
        name = "bool"
    map_rows(plan, f"{op}_{name}", inputs, node.output, 32 if op in COSTLY else 1)


@lowers("map", when=lambda node: node.attrs["op"] == "bitcast")
def lower_bitcast(plan: Plan, node: Node) -> None:
    plan.alias(node.output, node.inputs[0])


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
    with np.errstate(all="ignore"):
        return (np.arange(1 << 16, dtype=np.uint32) << 16).view(FLOAT32).astype(target).view(UINT8)


def _direct_cast(source: np.dtype, target: np.dtype) -> str:
    keeps_sign = target.kind == "f" or (source.kind == "f" and target.itemsize >= 4)
    name = "bool" if target == BOOL else NAMES[target] if keeps_sign else UNSIGNED[target.itemsize]
    return f"cast_{NAMES[source]}_{name}"


def cast(plan: Plan, x: Value, y: Value) -> Value:
    source, target = x.dtype, y.dtype
    if source == target:
        plan.alias(y, x)
        return y
    if source in NAMES and target in NAMES:
        return map_rows(plan, _direct_cast(source, target), [x], y)
    if source.itemsize == 1:
        return map_rows(plan, f"look_up_{UNSIGNED[target.itemsize]}", [x], y, 4, _table_from_byte(source, target))
    if source == FLOAT32 and _is_small(target):
        return map_rows(plan, "look_up_by_float32", [x], y, 4, _table_from_float32(target))
    if FLOAT32 in (source, target) or (source == FLOAT64 and target == np.float16):
        return map_rows(plan, f"cast_{source.name}_{target.name}", [x], y)
    wraps = source.kind in "iu" and "int" in target.name
    return cast(plan, cast(plan, x, Value(UINT8 if wraps else FLOAT32, x.shape)), y)


def _is_castable(node: Node) -> bool:
    dtypes = (node.inputs[0].dtype, node.output.dtype)
    return node.attrs["op"] == "cast" and all(d in NAMES or _is_half(d) or _is_small(d) for d in dtypes)


@lowers("map", when=_is_castable)
def lower_cast(plan: Plan, node: Node) -> None:
    cast(plan, node.inputs[0], node.output)


def divide(plan: Plan, x: Value, divisor: np.ndarray, y: Value) -> None:
    map_rows(plan, f"div_{NAMES[x.dtype]}", [x, constant(np.array(divisor, x.dtype))], y, 2)
