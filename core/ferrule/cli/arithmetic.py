"""How much arithmetic a model is."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ferrule.graph.ir import Graph, Node


def multiply_adds(graphs: Iterable[Graph]) -> int:
    """Those of convolutions, matrix products, attention and recurrent cells, computed directly."""
    return sum(_of(node) for graph in graphs for node in graph.nodes)


def _of(node: Node) -> int:
    quantized = node.kind == "quantized"
    kind = node.attrs["kind"] if quantized else node.kind
    operands = node.inputs[::3] if quantized else node.inputs
    match kind:
        case "conv":
            return node.output.size * math.prod(operands[1].shape[:-1])
        case "conv_transpose":
            return math.prod(operands[0].shape[:-1]) * operands[1].size
        case "matmul" | "block_matmul":
            return node.output.size * operands[0].shape[-1]
        case "attention" | "masked_attention":
            return (operands[0].size + node.output.size) * operands[1].shape[1]
        case "cached_attention" | "sink_attention":
            return (operands[0].size + node.output.size) * operands[1].shape[2]
        case "rnn" | "custom_rnn":
            return operands[0].size * operands[1].shape[0]
    return 0
