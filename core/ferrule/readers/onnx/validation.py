"""Checks of a whole model at load: operators that Ferrule lacks, and what calls and subgraphs add up to."""

from __future__ import annotations

from collections.abc import Mapping

from ferrule.errors import UnsupportedOperator
from ferrule.kinds.base import check
from ferrule.readers.model import refuse_operators
from ferrule.readers.onnx import table
from ferrule.readers.onnx.structure import Function, Graph, Node
from ferrule.settings import Limits


class _Survey:
    """Visits the main graph and each function that it reaches, once."""

    def __init__(self, functions: Mapping[str, Function], limits: Limits) -> None:
        self.functions = functions
        self.limits = limits
        self.missing: dict[str, list[str]] = {}
        # For each function: the nodes that it expands to and how deep it goes, or None while it is being visited.
        self._extents: dict[str, tuple[int, int] | None] = {}

    def extent(self, graph: Graph, level: int) -> tuple[int, int]:
        self._check_depth(level)
        count, depth = len(graph.nodes), 0
        for node in graph.nodes:
            inner = [self.extent(subgraph, level + 1) for subgraph in node.subgraphs()]
            if node.operator in self.functions:
                inner.append(self._function_extent(node.operator, level + 1))
            else:
                self._look_up(node)
            for inner_count, inner_depth in inner:
                count, depth = count + inner_count, max(depth, inner_depth + 1)
        self._check_depth(level + depth)
        problem = "its functions expand to more nodes than the limit. Raise `nodes` under [limits] in the settings"
        check(count <= self.limits.nodes, problem)
        return count, depth

    def _function_extent(self, name: str, level: int) -> tuple[int, int]:
        if name not in self._extents:
            self._extents[name] = None
            self._extents[name] = self.extent(self.functions[name].body, level)
        extent = self._extents[name]
        check(extent, "function {!r} calls itself", name)
        return extent or (0, 0)

    def _check_depth(self, depth: int) -> None:
        problem = "its subgraphs and functions nest deeper than {}. Raise `nesting` under [limits] in the settings"
        check(depth <= self.limits.nesting, problem, self.limits.nesting)

    def _look_up(self, node: Node) -> None:
        operator = table.find(node.operator)
        if operator is None:
            self.missing.setdefault(node.operator, []).append(node.name)
        elif unknown := operator.unknown([*node.attributes, *node.references]):
            self.missing.setdefault(f"{node.operator} with {', '.join(unknown)}", []).append(node.name)
        elif operator.needs and not _is_installed(operator.needs):
            raise UnsupportedOperator(
                f"Node {node.name!r} ({node.operator}) needs another package. Run `pip install {operator.needs}`"
            )


def _is_installed(package: str) -> bool:
    import importlib.metadata

    return any(importlib.metadata.distributions(name=package))


def validate(graph: Graph, functions: Mapping[str, Function], limits: Limits) -> None:
    check(graph.outputs and all(graph.outputs), "its graph has no outputs, or one without a name")
    check(not graph.captures, "it reads {}, which no node, input or weight gives", graph.captures[:5])
    for name in graph.inputs:
        check(name in graph.declared or name in graph.boxed, "input {!r} has no type that Ferrule reads", name)
    survey = _Survey(functions, limits)
    survey.extent(graph, 0)
    refuse_operators(survey.missing)
