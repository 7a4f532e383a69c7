"""Computes float16 and bfloat16 models in float32, so that backends need kernels for one width."""

from __future__ import annotations

from ferrule.compiler.passes.rewriter import label
from ferrule.graph.dtypes import FLOAT32, is_half
from ferrule.graph.ir import Graph, Node, Value, needed_nodes
from ferrule.graph.narrow import widened, with_wide_constants
from ferrule.ops.builder import Builder

#: Their constant scales stay as narrow as the file has them.
_BLOCK_KINDS = ("block_matmul", "block_gather")


def _needs_true_dtypes(node: Node) -> bool:
    return label(node) in ("host", "bitcast")


def widen_halves(graph: Graph) -> Graph:
    """Halves remain at the model's edges, and wherever it casts to one: that rounding is part of its meaning."""
    if not any(is_half(value.dtype) for node in graph.nodes for value in (*node.inputs, *node.outputs)):
        return graph
    builder = Builder()
    builder.folds_dequantize, builder.keeps_narrow = False, True
    wide: dict[Value, Value] = {}
    narrow: dict[Value, Value] = {}  # for values that are now computed wide
    computed_wide: set[Value] = set()

    def as_wide(value: Value) -> Value:
        if is_half(value.dtype) and value not in wide:
            (wide[value],) = builder.emit("map", [value], {"op": "cast", "dtype": FLOAT32})
        return wide.get(value, value)

    def true(value: Value) -> Value:
        if value in computed_wide and value not in narrow:
            (narrow[value],) = builder.emit("map", [wide[value]], {"op": "cast", "dtype": value.dtype})
        return narrow.get(value, value)

    for node in graph.nodes:
        builder.name = node.name
        is_cast = label(node) == "cast"
        convert = true if _needs_true_dtypes(node) else as_wide
        kept = [value for value in node.inputs[1:] if value.data is not None] if node.kind in _BLOCK_KINDS else []
        node.inputs = tuple(value if value in kept else convert(value) for value in node.inputs)
        if not is_cast and not _needs_true_dtypes(node):
            for value in node.outputs:
                if is_half(value.dtype):
                    wide[value] = Value(FLOAT32, value.shape)
                    computed_wide.add(value)
            node.outputs = tuple(wide.get(value, value) for value in node.outputs)
        builder.append(node)
    outputs = [*map(true, graph.outputs)]
    return Graph(needed_nodes(builder.nodes, outputs), graph.inputs, outputs)


def widen_all_but_weights(graph: Graph) -> Graph:
    """Passes compute with the other constants, and backends gain nothing from their being narrow."""
    nodes = [with_wide_constants(node, keeps_weights=True) for node in graph.nodes]
    return Graph(nodes, graph.inputs, [*map(widened, graph.outputs)])
