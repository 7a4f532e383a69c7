"""Lowers a graph of any dtypes: each fused group, and each other node by its rule."""

from __future__ import annotations

from ferrule.plugin import Graph, Symbols
from ferrule_cpu import blocks, float32, general, integer  # noqa: F401  (importing them registers their rules)
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.fusion import find_fusions
from ferrule_cpu.integer.sums import find_integer_sums
from ferrule_cpu.linking import link
from ferrule_cpu.listing import Listing
from ferrule_cpu.memory import PackedWeights
from ferrule_cpu.processor import Processor
from ferrule_cpu.rules import missing_kernel

__all__ = ["lower_graph", "missing_kernel"]


def lower_graph(graph: Graph, symbols: Symbols, processor: Processor, weights: PackedWeights, memory: str) -> Listing:
    draft = Draft(graph, processor, weights, memory)
    fusions = find_fusions(draft) | find_integer_sums(draft)
    for node in graph.nodes:
        if node not in fusions:
            draft.subject = (node.kind, (node.name,))
            draft.lower(node)
        elif fusion := fusions[node]:
            fusion.lower(draft)
    return link(draft, symbols)
