"""Traces a graph: each node that the wanted outputs need is handed to its operator's function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ferrule import ops
from ferrule.errors import UnsupportedOperator
from ferrule.frozen import frozen
from ferrule.graph.ir import needed_nodes
from ferrule.readers.memo import Memo
from ferrule.readers.onnx import table
from ferrule.readers.onnx.items import Item
from ferrule.readers.onnx.structure import Function, OnnxGraph, OnnxNode


@dataclass(eq=False, repr=False)
class Interpreter:
    functions: Mapping[str, Function]
    #: Inside a function: the attributes of the node that called it, and that node's name.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    caller: str | None = None
    #: The nodes whose calls led here.
    calls: tuple[OnnxNode, ...] = ()

    def run(self, graph: OnnxGraph, given: Mapping[str, Item], outputs: Sequence[str]) -> list[Item]:
        items = dict(given)

        def item(name: str) -> Item:
            if name not in items and name in graph.initializers:
                items[name] = ops.tensor(graph.initializers[name])
            return items[name] if name else None

        for node in needed_nodes(graph.nodes, filter(None, outputs), OnnxNode.reads):
            with ops.named(self.caller or node.name, node.operator):
                attributes = dict(node.attributes)
                for name, attribute in node.attributes.items():
                    if isinstance(attribute, OnnxGraph):
                        attributes[name] = Body(self, attribute, {key: item(key) for key in attribute.captures})
                for name, key in node.references.items():
                    if key in self.arguments:
                        attributes[name] = self.arguments[key]
                results = self._build(node, [*map(item, node.inputs)], attributes)
                ops.check(not any(node.outputs[len(results) :]), "it has only {} outputs", len(results))
                items.update(zip(node.outputs, results))
        return [*map(item, outputs)]

    def call(
        self, function: Function, node: OnnxNode, inputs: Sequence[Item], attributes: Mapping[str, Any]
    ) -> list[Item]:
        body = function.body
        ops.check(len(inputs) <= len(body.inputs), "it takes {} inputs, not {}", len(body.inputs), len(inputs))
        given: dict[str, Item] = {**dict.fromkeys(body.inputs), **dict(zip(body.inputs, inputs))}
        arguments = {**function.defaults, **attributes}
        inside = replace(self, arguments=arguments, caller=self.caller or node.name, calls=(*self.calls, node))
        return inside.run(body, given, [inner if outer else "" for inner, outer in zip(body.outputs, node.outputs)])

    def _build(self, node: OnnxNode, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> Sequence[Item]:
        if node.operator in self.functions:
            return self.call(self.functions[node.operator], node, inputs, attributes)
        operator = table.find(node.operator)
        if operator is None:
            raise UnsupportedOperator("Ferrule lacks this operator")
        if self.calls and operator.signature.takes_node:  # each call stands for its own copy of a function's nodes
            place = tuple(each.memo.place for each in (*self.calls, node))
            node = replace(node, memo=node.memo.keep(place, lambda: Memo(place)))
        results = operator.call(inputs, attributes, node)
        return results if isinstance(results, tuple) else (results,)


@frozen
class Body:
    """A subgraph, as an operator's function gets it: with the items that it reads from the graph around it."""

    interpreter: Interpreter
    graph: OnnxGraph
    captured: Mapping[str, Item]

    def __call__(self, *inputs: Item) -> list[Item]:
        names = self.graph.inputs
        ops.check(len(inputs) == len(names), "its subgraph takes {} inputs, not {}", len(names), len(inputs))
        return self.interpreter.run(self.graph, {**self.captured, **dict(zip(names, inputs))}, self.graph.outputs)
