"""Which nodes may not be computed in float16. NNAPI relaxes a whole model or none of it."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule.plugin import Graph, MapAttrs, Node, Value
from ferrule_nnapi.model import FLOAT32

_STEPS = ("floor", "ceil", "round", "sign")


def delicate_nodes(graph: Graph) -> list[Node]:
    """The exact nodes, and the steps that read their results or an input, which one may have written elsewhere."""
    exact = {node for node in graph.nodes if node.exact and _floats([*node.inputs, *node.outputs])}
    unrounded = _floats([*graph.inputs, *(value for node in exact for value in node.outputs)])
    return [node for node in graph.nodes if node in exact or (_is_step(node) and unrounded.intersection(node.inputs))]


def _floats(values: Iterable[Value]) -> set[Value]:
    return {value for value in values if value.dtype == FLOAT32}


def _is_step(node: Node) -> bool:
    if node.kind == "map":
        return MapAttrs.of(node).op in _STEPS or node.output.dtype.kind != "f"
    return node.kind in ("argreduce", "sort")
