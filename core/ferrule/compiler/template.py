"""Puts numbers, or other symbols, in the place of a graph's symbols."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ferrule.compiler.segments import is_open_ended
from ferrule.graph.ir import Graph, Node, Value
from ferrule.graph.symbolic import Sizes, Sym, is_symbolic


def with_sizes(graph: Graph, sizes: Sizes) -> Graph:
    """A copy with new nodes. Ids stay, and so do the values whose shapes are fixed or not yet known."""
    unknown = {value for node in graph.nodes if is_open_ended(node) for value in node.outputs}
    sized = {
        value: Value(value.dtype, sizes.of(value.shape), None, value.id)
        for value in (*graph.inputs, *graph.producers)
        if is_symbolic(value.shape) and value not in unknown
    }

    def copy(node: Node) -> Node:
        inputs, outputs = (
            tuple(map(sized.get, node.inputs, node.inputs)),
            tuple(map(sized.get, node.outputs, node.outputs)),
        )
        attrs = sizes.of(node.attrs) if is_symbolic(node.attrs) else node.attrs
        return Node(node.kind, inputs, outputs, attrs, node.name, node.id, node.exact)

    inputs, outputs = ([*map(sized.get, values, values)] for values in (graph.inputs, graph.outputs))
    return Graph([*map(copy, graph.nodes)], inputs, outputs)


class Template:
    """For a backend that takes numbers alone, and so gets a graph for each new set of sizes.

    A value or a node that comes out as it did the time before is the same object, so a backend can keep its work. From
    one token of a text to the next, that is most of a model.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        values = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
        varying = [value for value in values if is_symbolic(value.shape)]
        self._free = {
            value.id: tuple(axis for axis, size in enumerate(value.shape) if isinstance(size, Sym)) for value in varying
        }
        # A model has many values and few shapes. These are by shape or attribute: what has it, and its latest numbers.
        self._values: dict[Any, list[Value]] = defaultdict(list)
        self._places: dict[Any, set[int]] = defaultdict(set)
        self._latest: dict[Any, Any] = {}
        for value in varying:
            self._values[value.shape].append(value)
        self._symbolic_attrs = [[key for key, item in node.attrs.items() if is_symbolic(item)] for node in graph.nodes]
        for place, (node, keys) in enumerate(zip(graph.nodes, self._symbolic_attrs)):
            for value in (*node.inputs, *node.outputs):
                if value.id in self._free:
                    self._places[value.shape].add(place)
            for key in keys:
                self._places[_hashable(node.attrs[key])].add(place)
        self._sized: dict[Value, Value] = {}
        self._nodes = list(graph.nodes)

    def at(self, sizes: Sizes) -> Graph:
        graph = self.graph
        if not self._values and not self._places:
            return graph
        numbers = {item: sizes.of(item) for item in (*self._values, *self._places)}
        # Were this interrupted, the next call would make everything anew.
        latest, self._latest = self._latest, {}
        stale: set[int] = set()
        for item, now in numbers.items():
            if latest.get(item) != now:
                self._sized.update((v, Value(v.dtype, now, None, v.id)) for v in self._values.get(item, ()))
                stale.update(self._places.get(item, ()))
        sized = self._sized.get
        for place in stale:
            node, keys = graph.nodes[place], self._symbolic_attrs[place]
            self._nodes[place] = Node(
                node.kind,
                tuple(map(sized, node.inputs, node.inputs)),
                tuple(map(sized, node.outputs, node.outputs)),
                sizes.of(node.attrs) if keys else node.attrs,
                node.name,
                node.id,
                node.exact,
            )
        self._latest = numbers
        inputs, outputs = ([*map(sized, values, values)] for values in (graph.inputs, graph.outputs))
        return Graph(self._nodes.copy(), inputs, outputs, graph.family, self._free)


def _hashable(item: Any) -> Any:
    """The symbolic parts of an attribute, in tuples."""
    if isinstance(item, dict):
        item = tuple(item.values())
    return tuple(_hashable(part) for part in item if is_symbolic(part)) if isinstance(item, tuple) else item
