"""Changes to a graph that suit this backend, made before it is cut into steps."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ferrule.plugin import Graph, Node, Value

#: Each part of a concat is an argument of one kernel.
MAX_CONCAT_PARTS = 16


class Rewriter:
    def __init__(self) -> None:
        # Joined weights are kept from plan to plan, so that they are uploaded once.
        self._joined: weakref.WeakKeyDictionary[Value, dict[Hashable, Value]] = weakref.WeakKeyDictionary()

    def rewrite(self, graph: Graph) -> Graph:
        graph = replace(graph, nodes=[*map(with_kernel_kind, graph.nodes)])
        graph = self._with_shared_projections(graph)
        return replace(graph, nodes=[part for node in graph.nodes for part in _narrow_concats(node)])

    def _join(self, parts: Sequence[Value]) -> Value:
        known, key = self._joined.setdefault(parts[0], {}), tuple(part.id for part in parts)
        if key not in known:
            data = np.concatenate([np.asarray(part.data) for part in parts], axis=-1)
            known[key] = Value(data.dtype, data.shape, data)
        return known[key]

    def _with_shared_projections(self, graph: Graph) -> Graph:
        """The matmuls that make an attention's q, k and v from one input become one, of which each is a slice."""
        siblings: dict[Hashable, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.kind == "matmul" and _has_plain_weights(node) and _leads_to_attention(graph, node.output):
                siblings[node.inputs[0], len(node.inputs)].append(node)
        merged: dict[Node, list[Node]] = {}
        for group in siblings.values():
            if len(group) > 1:
                merged |= {node: [] for node in group} | {group[0]: self._merge(group)}
        return replace(graph, nodes=[new for node in graph.nodes for new in merged.get(node, [node])])

    def _merge(self, matmuls: list[Node]) -> list[Node]:
        first = matmuls[0]
        constants = [self._join(parts) for parts in zip(*(node.inputs[1:] for node in matmuls))]
        *leading, _ = first.output.shape
        whole = Value(first.output.dtype, (*leading, constants[0].shape[-1]))
        nodes, start = [replace(first, inputs=(first.inputs[0], *constants), outputs=(whole,))], 0
        for node in matmuls:
            attrs = {"op": "slice", "starts": (*[0] * len(leading), start), "steps": (1,) * len(whole.shape)}
            nodes.append(Node("view", (whole,), node.outputs, attrs, node.name))
            start += node.output.shape[-1]
        return nodes


def with_kernel_kind(node: Node) -> Node:
    """The attention kernels take both kinds, and tell them apart by their inputs."""
    return replace(node, kind="attention") if node.kind == "masked_attention" else node


def _has_plain_weights(matmul: Node) -> bool:
    return len(matmul.inputs[1].shape) == 2 and all(value.data is not None for value in matmul.inputs[1:])


def _leads_to_attention(graph: Graph, value: Value) -> bool:
    reader = graph.sole_consumer(value)
    while reader and reader.kind == "view":
        reader = graph.sole_consumer(reader.output)
    return reader is not None and reader.kind == "attention"


def _narrow_concats(node: Node) -> Iterator[Node]:
    while node.kind == "concat" and len(node.inputs) > MAX_CONCAT_PARTS:
        axis, joined = node.attrs["axis"], []
        for first in range(0, len(node.inputs), MAX_CONCAT_PARTS):
            parts = node.inputs[first : first + MAX_CONCAT_PARTS]
            shape = list(node.output.shape)
            shape[axis] = sum(part.shape[axis] for part in parts)
            joined.append(Value(node.output.dtype, tuple(shape)))
            yield Node("concat", parts, (joined[-1],), node.attrs, node.name)
        node = replace(node, inputs=tuple(joined))
    yield node
