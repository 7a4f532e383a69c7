"""`map` in every dtype: one row function, run over broadcast operands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule.plugin import MapAttrs, Node, Value, same
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.types import BOOL, FLOAT32, NAMES, UNSIGNED, is_plain
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import Length, is_broadcast
from ferrule_cpu.structs import Members

#: Ops that only move bits, so that the unsigned function serves every dtype of its width.
BITWISE = {"and", "or", "xor", "not", "where"}
CHEAP = {*BITWISE, "add", "sub", "mul", "max", "min", "eq", "lt", "le", "neg", "abs", "sign", "isnan", "shl", "shr"}
CHEAP |= {"floor", "ceil", "round"}
COSTLY = {"div", "rem", "pow", "atan2", "sqrt", "exp", "log", "erf"}
COSTLY |= {f"{arc}{name}{kind}" for arc in ("", "a") for name in ("sin", "cos", "tan") for kind in ("", "h")}
#: On float32 these have vector functions, which may differ from the C library's in the last places.
QUICK = {"log", "sin", "cos", "atan", "asin", "acos"}


def _operand(x: Value, y: Value) -> Members:
    """C's `struct map_operand` for `x` broadcast to the shape of `y`."""
    step: Length = x.dtype.itemsize
    axes: list[dict[str, Length]] = []
    was_broadcast = None
    for own, size in zip(x.shape[::-1], y.shape[::-1]):
        if same(size, 1):
            continue
        repeats = is_broadcast(own, size)
        if repeats == was_broadcast:  # Neighbours merge if both are broadcast, or neither.
            axes[-1]["size"] *= size
        else:
            axes.append({"size": size, "stride": 0 if repeats else step})
        was_broadcast = repeats
        step *= 1 if repeats else size
    axes = axes or [{"size": 1, "stride": step}]
    return {"width": x.dtype.itemsize, "rank": len(axes), "axes": axes}


def map_rows(
    draft: Draft, function: str, inputs: Sequence[Value], y: Value, cost: int = 1, table: np.ndarray | None = None
) -> Value:
    """Write `y` with a C row function. A table is its last operand, and is not broadcast."""
    draft.step(
        "map_rows",
        sources=inputs if table is None else [*inputs, table],
        target=y,
        function=function,
        size=y.size,
        width=y.dtype.itemsize,
        widest=max(value.dtype.itemsize for value in (*inputs, y)),
        cost=cost,
    )
    for x in inputs:
        draft.extend("struct map_operand", _operand(x, y))
    if table is not None:
        draft.extend("struct map_operand", {"rank": 0})
    return y


def _has_function(node: Node) -> bool:
    op, dtype = MapAttrs.of(node).op, node.inputs[-1].dtype
    if op == "where":
        return is_plain(node) and dtype.itemsize in UNSIGNED
    return dtype in NAMES and (op in CHEAP or op in COSTLY)


@lowers("map", when=_has_function)
def lower_map(draft: Draft, node: Node) -> None:
    op, inputs = MapAttrs.of(node).op, node.inputs
    dtype, exponent = inputs[-1].dtype, inputs[-1].data
    if op == "pow" and exponent is not None and exponent.size == 1 and exponent.item() == 2:
        op, inputs = "mul", (inputs[0], inputs[0])
    if op in QUICK and dtype == FLOAT32 and not node.exact:
        map_rows(draft, f"quick_{op}", inputs, node.output, 8)
        return
    name = UNSIGNED[dtype.itemsize] if op in BITWISE else NAMES[dtype]
    if op == "not" and dtype == BOOL:
        name = "bool"
    map_rows(draft, f"{op}_{name}", inputs, node.output, 32 if op in COSTLY else 1)
