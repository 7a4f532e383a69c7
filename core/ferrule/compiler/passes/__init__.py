"""Rewrites of the graph that every backend gains from. Fusion that suits only one is that backend's own affair."""

from __future__ import annotations

from ferrule.compiler.passes import activations, affine, attention, fewer_pixels, norms
from ferrule.compiler.passes.exactness import mark_exact
from ferrule.compiler.passes.fewer_rows import keep_fewer_rows
from ferrule.compiler.passes.halves import widen_all_but_weights, widen_halves
from ferrule.compiler.passes.rewriter import Rules, rewrite
from ferrule.graph.ir import Graph, needed_nodes

# A pass does not visit the nodes that it makes, so rules for those join a later one. Patterns come before folding,
# which would hide their constants in weights.
_PASSES: tuple[Rules, ...] = (
    {**activations.RULES, **affine.EXACT_RULES},
    {**norms.RULES, **attention.RULES},
    {**affine.RULES, **attention.SCALE_RULES},
    {**fewer_pixels.RULES, **attention.HEAD_RULES},
)


def optimise(graph: Graph, is_body: bool = False) -> Graph:
    """The graph, with the same outputs in the same order. The one that is passed in is used up.

    `is_body` says that the outputs are those of one trip of a loop.
    """
    graph = widen_halves(Graph(needed_nodes(graph.nodes, graph.outputs), graph.inputs, graph.outputs))
    graph = widen_all_but_weights(graph)
    if any(node.kind == "dequantize" for node in graph.nodes):
        from ferrule.compiler.passes import low_bit, quantized  # a float model starts sooner without them

        graph = rewrite(graph, {"clip": [activations.merged_clips]}, folds_dequantize=False)  # `quantized` holds one
        for rules in (quantized.INTEGER_OUTPUT_RULES, quantized.FLOAT_OUTPUT_RULES, low_bit.RULES):
            graph = rewrite(graph, rules, folds_dequantize=False)
        graph = rewrite(graph, {})  # the weights that are left become floats
    mark_exact(graph, is_body)
    for rules in _PASSES:
        graph = rewrite(graph, rules)
    return rewrite(keep_fewer_rows(graph), attention.CACHE_RULES)
