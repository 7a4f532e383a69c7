"""A parsed model, as plain objects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ferrule.readers.memo import Memo
from ferrule.records import TensorInfo


@dataclass(eq=False, repr=False, slots=True)
class OnnxNode:
    """`operator` has its domain in front, unless that is ONNX's own. An input or output that is left out is ""."""

    name: str
    operator: str
    opset: int
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]
    #: In a function: the attributes that come from the caller, with the caller's names for them.
    references: dict[str, str]
    memo: Memo = field(default_factory=Memo)

    def subgraphs(self) -> list[OnnxGraph]:
        return [item for item in self.attributes.values() if isinstance(item, OnnxGraph)]

    def reads(self) -> list[str]:
        """The names of its inputs, and of what its subgraphs take from around them."""
        names = [*filter(None, self.inputs)]
        for item in self.attributes.values():
            if isinstance(item, OnnxGraph):
                names += item.captures
        return names

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])


@dataclass(eq=False, repr=False)
class OnnxGraph:
    """The main graph, a subgraph or a function's body. Nodes are in an order in which they can run."""

    nodes: list[OnnxNode]
    inputs: list[str]
    outputs: list[str]
    initializers: dict[str, np.ndarray] = field(default_factory=dict)
    #: The names that it reads and does not define.
    captures: list[str] = field(default_factory=list)
    #: The inputs and outputs that are declared as tensors, and those declared as sequences, maps or optionals.
    declared: dict[str, TensorInfo] = field(default_factory=dict)
    boxed: frozenset[str] = frozenset()
    #: The type of the values of those that are maps.
    map_values: dict[str, np.dtype] = field(default_factory=dict)
    #: What it lists as inputs and has values for. They are not among `inputs`.
    defaults: list[TensorInfo] = field(default_factory=list)

    def walk(self) -> Iterator[OnnxNode]:
        """Every node, those of subgraphs too."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs():
                yield from graph.walk()


@dataclass(eq=False, repr=False)
class Function:
    body: OnnxGraph
    defaults: Mapping[str, Any]
