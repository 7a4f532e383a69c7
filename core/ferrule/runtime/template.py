"""A graph with free dimensions, prepared so that putting numbers in is quick."""

from __future__ import annotations

import math

from ferrule.graph.builder import check_tensor_bytes
from ferrule.graph.ir import Graph, Node, Value
from ferrule.graph.symbolic import Sizes, Sym, is_symbolic


class Template:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
        varying = [value for value in values if is_symbolic(value.shape)]
        numbers: dict[tuple[object, ...], int] = {}  # a model has many values and few shapes
        self._varying = [(value, numbers.setdefault((value.dtype, value.shape), len(numbers))) for value in varying]
        self._types = list({number: value for value, number in self._varying}.values())
        self._free = {
            value.id: tuple(axis for axis, size in enumerate(value.shape) if isinstance(size, Sym)) for value in varying
        }
        self._nodes = [(node, [key for key, item in node.attrs.items() if is_symbolic(item)]) for node in graph.nodes]
        self._is_fixed = not varying and not any(keys for _, keys in self._nodes)

    def at(self, sizes: Sizes, max_tensor_bytes: float = math.inf) -> Graph:
        graph = self.graph
        if self._is_fixed:
            return graph
        shapes = [sizes.of(value.shape) for value in self._types]
        for value, shape in zip(self._types, shapes):
            check_tensor_bytes(value.dtype, shape, max_tensor_bytes)
        sized = {value: Value(value.dtype, shapes[number], None, value.id) for value, number in self._varying}.get
        nodes = [
            Node(
                node.kind,
                tuple(map(sized, node.inputs, node.inputs)),
                tuple(map(sized, node.outputs, node.outputs)),
                {**node.attrs, **{key: sizes.of(node.attrs[key]) for key in keys}} if keys else node.attrs,
                node.name,
                node.id,
            )
            for node, keys in self._nodes
        ]
        inputs, outputs = ([*map(sized, values, values)] for values in (graph.inputs, graph.outputs))
        return Graph(nodes, inputs, outputs, graph.family, self._free)
