"""Large float32 constants whose data is still the float16 or bfloat16 that the file had."""

from __future__ import annotations

import weakref
from collections.abc import Container
from dataclasses import replace

from ferrule.graph.ir import Node, Value

#: Smaller constants are widened at once.
FEWEST_NARROW = 4096
#: Where each kind has its weights. Nowhere else does a narrow constant reach a pass or a backend.
_WEIGHTS = {"conv": (1,), "conv_transpose": (1,), "matmul": (1,), "gather": (0,)}

#: So that plans share a widened constant, for as long as one holds it.
_widened: weakref.WeakValueDictionary[weakref.ref[Value], Value] = weakref.WeakValueDictionary()


def is_narrow(value: Value) -> bool:
    return value.data is not None and value.data.dtype != value.dtype


def widened(value: Value) -> Value:
    if value.data is None or value.data.dtype == value.dtype:
        return value
    wide = _widened.get(weakref.ref(value))
    if wide is None:
        data = value.data.astype(value.dtype)
        data.flags.writeable = False
        wide = _widened[weakref.ref(value)] = Value(value.dtype, value.shape, data)
    return wide


def with_wide_constants(node: Node, keeps_weights: bool) -> Node:
    """The node itself if nothing has to be widened, else a copy with the same id."""
    if not any(map(is_narrow, node.inputs)):
        return node
    kept: Container[int] = _WEIGHTS.get(node.kind, ()) if keeps_weights else ()
    inputs = tuple(value if place in kept else widened(value) for place, value in enumerate(node.inputs))
    return node if inputs == node.inputs else replace(node, inputs=inputs)
