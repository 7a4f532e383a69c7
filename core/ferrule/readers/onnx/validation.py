"""Checks of a whole model at load: operators that Ferrule lacks, and what calls and subgraphs add up to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ferrule.errors import ModelError, UnsupportedOperator
from ferrule.kinds.base import check
from ferrule.readers.limits import check_limit
from ferrule.readers.model import refuse_operators
from ferrule.readers.onnx import table
from ferrule.readers.onnx.structure import Function, OnnxGraph, OnnxNode
from ferrule.settings import Limits

# Such a file does not say how wide its blocks are, and a wrong guess would give wrong results.
_BLOCKED_LAYOUT = (
    "onnxruntime laid its weights out for one processor. Load the original, or save it with ORT_ENABLE_EXTENDED."
)


class _Survey:
    """Visits the main graph and each function that it reaches, once."""

    def __init__(self, functions: Mapping[str, Function], limits: Limits) -> None:
        self.functions = functions
        self.limits = limits
        # For each function: the nodes that it expands to and how deep it goes, or None while it is being visited.
        self._extents: dict[str, tuple[int, int] | None] = {}

    def extent(self, graph: OnnxGraph, level: int) -> tuple[int, int]:
        check_limit(self.limits, "nesting", level)
        count, depth = len(graph.nodes), 0
        for node in graph.nodes:
            inner = [self.extent(subgraph, level + 1) for subgraph in node.subgraphs()]
            if node.operator in self.functions:
                inner.append(self._function_extent(node.operator, level + 1))
            for inner_count, inner_depth in inner:
                count, depth = count + inner_count, max(depth, inner_depth + 1)
        check_limit(self.limits, "nesting", level + depth)
        check_limit(self.limits, "nodes", count)
        return count, depth

    def _function_extent(self, name: str, level: int) -> tuple[int, int]:
        if name not in self._extents:
            self._extents[name] = None
            self._extents[name] = self.extent(self.functions[name].body, level)
        extent = self._extents[name]
        if extent is None:
            raise ModelError(f"function {name!r} calls itself")
        return extent


def _reached(nodes: Sequence[OnnxNode], functions: Mapping[str, Function], entered: set[str]) -> Iterator[OnnxNode]:
    """The nodes, with all those of their subgraphs and, in place of a call, of its function."""
    for node in nodes:
        for graph in node.subgraphs():
            yield from _reached(graph.nodes, functions, entered)
        if node.operator not in functions:
            yield node
        elif node.operator not in entered:
            entered.add(node.operator)
            yield from _reached(functions[node.operator].body.nodes, functions, entered)


def missing_operators(nodes: Sequence[OnnxNode], functions: Mapping[str, Function]) -> list[tuple[str, str]]:
    missing = []
    for node in _reached(nodes, functions, set()):
        operator = table.find(node.operator)
        if operator is None:
            missing.append((node.operator, node.name))
        elif unknown := operator.unknown([*node.attributes, *node.references]):
            missing.append((f"{node.operator} with {', '.join(unknown)}", node.name))
    return missing


def require_operators(nodes: Sequence[OnnxNode], functions: Mapping[str, Function]) -> None:
    missing = missing_operators(nodes, functions)
    is_blocked = any(operator.startswith("com.microsoft.nchwc.") for operator, _ in missing)
    refuse_operators(missing, _BLOCKED_LAYOUT if is_blocked else None)
    for node in _reached(nodes, functions, set()):
        operator = table.find(node.operator)
        if operator and operator.needs and not _is_installed(operator.needs):
            raise UnsupportedOperator(
                f"Node {node.name!r} ({node.operator}) needs another package. Run `pip install {operator.needs}`"
            )


def _is_installed(package: str) -> bool:
    import importlib.metadata

    return any(importlib.metadata.distributions(name=package))


def validate(graph: OnnxGraph, functions: Mapping[str, Function], limits: Limits) -> None:
    check(graph.outputs and all(graph.outputs), "its graph has no outputs, or one without a name")
    check(not graph.captures, "it reads {}, which no node, input or weight gives", graph.captures[:5])
    for name in graph.inputs:
        check(name in graph.declared or name in graph.boxed, "input {!r} has no type that Ferrule reads", name)
    _Survey(functions, limits).extent(graph, 0)
