"""Walks a graph in order, and lets rules replace a node's result with something built from what came before."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.graph.ir import Graph, Node, Value, needed_nodes
from ferrule.kinds.attributes import ClipAttrs, MapAttrs, TransposeAttrs, ViewAttrs
from ferrule.ops import Tensor, views
from ferrule.ops.builder import Builder

Rule = Callable[["Rewriter", Node], Tensor | None]
#: Rules by a node's kind, or for a `map` by its op.
Rules = Mapping[str, Sequence[Rule]]


def unless_exact(rule: Rule) -> Rule:
    """For a rule whose result rounds unlike the nodes that it replaces."""
    return lambda graph, node: None if node.exact else rule(graph, node)


def label(node: Node) -> str:
    return MapAttrs.of(node).op if node.kind == "map" else node.kind


def scalar(value: Value) -> float | None:
    """The number that a constant of one element holds."""
    return float(value.data.item()) if value.data is not None and value.data.size == 1 else None


def bounds_of(clip: Node) -> tuple[float, float]:
    attrs = ClipAttrs.of(clip)
    return attrs.min, attrs.max


def is_near(number: float | None, expected: float) -> bool:
    """Equal as far as exporters write constants: some keep no more than five digits."""
    return number is not None and math.isclose(number, expected, rel_tol=2e-5)


def either_way(node: Node) -> Iterator[tuple[Value, Value]]:
    """The two operands of a commutative node, in both orders."""
    a, b = node.inputs
    yield a, b
    yield b, a


class Rewriter(Builder):
    def __init__(self, graph: Graph, folds_dequantize: bool) -> None:
        super().__init__()
        self.folds_dequantize = folds_dequantize
        self._uses = Counter([value for node in graph.nodes for value in node.inputs] + list(graph.outputs))
        self._replaced: dict[Value, Value] = {}
        #: For a rule that searches backwards, so that it looks once at a value that many paths lead to.
        self.findings: dict[Any, Any] = {}

    def source(self, value: Value, *labels: str) -> Node | None:
        """The node that writes a value, if it is of one of these kinds or `map` ops."""
        node = self.producers.get(value)
        return node if node is not None and label(node) in labels else None

    def sole_source(self, value: Value, *labels: str) -> Node | None:
        """The same, if nothing else reads the value: the node can then change without its work being done twice."""
        return self.source(value, *labels) if self._uses[value] <= 1 else None

    def uses(self, value: Value) -> int:
        return self._uses[value]

    def before_reshape(self, value: Value) -> Value:
        view = self.sole_source(value, "view")
        return view.inputs[0] if view and ViewAttrs.of(view).op == "reshape" else value

    def before_transpose(self, value: Value) -> Tensor:
        """A value as the tensor that holds its elements, and the order of that one's axes."""
        view = self.source(value, "view")
        if view and isinstance(attrs := ViewAttrs.of(view), TransposeAttrs):
            return Tensor(view.inputs[0], attrs.perm)
        return Tensor(value)

    def unscaled(self, value: Value, depth: int = 8) -> tuple[Value, float]:
        """A value as another times a finite number."""
        if depth and (node := self.source(value, "mul", "div")):
            for x, factor in either_way(node) if label(node) == "mul" else [node.inputs]:
                if (number := scalar(factor)) and math.isfinite(number) and x.data is None:
                    base, earlier = self.unscaled(x, depth - 1)
                    return base, earlier * (number if label(node) == "mul" else 1 / number)
        return value, 1.0

    def unshifted(self, value: Value) -> tuple[Value, float]:
        """A value as another plus a number."""
        if node := self.source(value, "add"):
            for x, term in either_way(node):
                if (number := scalar(term)) is not None:
                    return x, number
        return value, 0.0

    def visit(self, node: Node, rules: Rules) -> None:
        self.name = node.name
        inputs = self.current(node.inputs)
        changed, node.inputs = inputs != node.inputs, inputs
        if node.kind != "host" and not [value for value in inputs if value.data is None]:
            return self._replace(node, self.emit(node.kind, inputs, node.attrs))
        view = ViewAttrs.of(node) if changed and node.kind == "view" else None
        if isinstance(view, TransposeAttrs):
            return self._replace(node, [views.transpose(inputs[0], view.perm)])
        if view is not None and view.op == "reshape":
            return self._replace(node, [views.reshape(inputs[0], view.shape)])
        self.append(node)
        first_new = len(self.nodes)
        for rule in rules.get(label(node), ()):
            if (result := rule(self, node)) is not None:
                for made in self.nodes[first_new:]:
                    made.exact = node.exact
                return self._replace(node, [result.value])

    def current(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(map(self._replaced.get, values, values))

    def _replace(self, node: Node, results: Sequence[Value]) -> None:
        for old, new in zip(node.outputs, results):
            self._replaced[old] = new
            self._uses[new] += self._uses[old]


def rewrite(graph: Graph, rules: Rules, folds_dequantize: bool = True) -> Graph:
    """Apply the rules, fold what becomes constant, and drop what is left unused."""
    with Rewriter(graph, folds_dequantize) as rewriter, np.errstate(all="ignore"):
        for node in graph.nodes:
            rewriter.visit(node, rules)
    outputs = rewriter.current(graph.outputs)
    return Graph(needed_nodes(rewriter.nodes, outputs), graph.inputs, outputs)
