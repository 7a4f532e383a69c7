"""Keeps a model's deliberate infinities, such as those of a mask, away from NNAPI's arithmetic.

That turns infinity into the largest float, so a later test for it would fail and give finite, wrong results.
"""

from __future__ import annotations

import numpy as np

from ferrule.plugin import Graph, MapAttrs, Node, PadAttrs, ReduceAttrs, Value
from ferrule_nnapi.model import FLOAT32

_MOVEMENT = ("view", "concat", "pad", "gather", "sort")
_SATURATING = ("add", "sub", "mul", "div", "max", "min")


def saturating_nodes(graph: Graph, relaxed: bool) -> dict[int, str]:
    """The nodes that compute with an infinity that comes from a constant, each with the reason.

    In a `relaxed` model, a constant that float16 cannot hold counts as one.
    """
    largest = float(np.finfo(np.float16 if relaxed else np.float32).max)
    reason = f"it computes with a constant beyond {largest:g}, which NNAPI would not keep"
    infinite: set[Value] = set()
    reasons = {}
    for node in graph.nodes:
        op = _arithmetic_op(node)
        saturates = op in _SATURATING
        if not (saturates or node.kind in _MOVEMENT or op in ("where", "cast", "neg")):
            continue
        if _pads_beyond(node, largest) or any(value in infinite or _exceeds(value, largest) for value in node.inputs):
            if node.output.dtype.kind == "f":
                infinite.add(node.output)
            if saturates:
                reasons[node.id] = reason
    return reasons


def _arithmetic_op(node: Node) -> str | None:
    if node.kind == "map":
        return MapAttrs.of(node).op
    return ReduceAttrs.of(node).op if node.kind == "reduce" else None


def _pads_beyond(node: Node, largest: float) -> bool:
    if node.kind != "pad":
        return False
    value = PadAttrs.of(node).value
    return isinstance(value, int | float) and abs(value) > largest


def _exceeds(value: Value, largest: float) -> bool:
    return value.data is not None and value.dtype == FLOAT32 and bool((np.abs(value.data) > largest).any())
