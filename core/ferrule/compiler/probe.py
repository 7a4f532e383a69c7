"""Finds, while a model is traced, the values that its shapes and branches wait for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule.compiler.arrays import on_host
from ferrule.compiler.template import with_sizes
from ferrule.graph.ir import Graph, Node, Value, upstream
from ferrule.graph.symbolic import Sizes, Symbols, hint
from ferrule.ops.builder import Builder, evaluate

#: Gives the outputs of a graph of fixed sizes from its inputs, and whether the backends that a run uses did that.
Compute = Callable[[Graph, Sequence[np.ndarray]], tuple[Sequence[np.ndarray], bool]]

_MOST_NUMPY_WORK = 2**19  # elements; numpy gets through these in the time that compiling takes
_COSTLY_NODE = 2**17  # elements; computing these takes longer than tracing a node
_LAYER_KINDS = frozenset(
    {
        "conv",
        "conv_transpose",
        "pool",
        "matmul",
        "block_matmul",
        "rnn",
        "custom_rnn",
        "indexed_pool",
        "fourier",
        "forest",
        "attention",
        "masked_attention",
        "cached_attention",
        "sink_attention",
    }
)
_LAYER_WORK = 16
_FEW_NODES = 16
_LARGEST_KEPT = 2**16  # bytes


def _work(node: Node) -> int:
    read, written = (sum(math.prod(map(hint, v.shape)) for v in values) for values in (node.inputs, node.outputs))
    return read + written * (_LAYER_WORK if node.kind in _LAYER_KINDS else 1)


class Probe:
    """Arithmetic on shapes is done in numpy, and anything larger on the backends.

    It keeps no large tensor, unless it finds that it has to compute that one a second time.
    """

    def __init__(self, builder: Builder, symbols: Symbols, compute: Compute) -> None:
        self.arrays: dict[Value, Any] = {}
        #: False once numpy or another backend has computed a node, which a run may round otherwise.
        self.is_as_in_a_run = True
        self._builder = builder
        self._symbols = symbols
        self._compute = compute
        self._computed: set[Node] = set()
        self._reads: Counter[Value] = Counter()
        self._counted = 0

    def find(self, values: Sequence[Value]) -> list[np.ndarray]:
        sizes = Sizes(self._symbols, self._symbols.hints)
        # A node is made after those that it reads.
        nodes = sorted(upstream(values, self._builder.producers, self.arrays), key=lambda node: node.id)
        kept = self._worth_keeping(nodes)
        if sum(_work(node) for node in nodes if node.kind != "host") <= _MOST_NUMPY_WORK:
            found = self._in_numpy(nodes, sizes)
            kept += [value for value, array in found.items() if array.nbytes <= _LARGEST_KEPT]
        else:
            written = {value for node in nodes for value in node.outputs}
            found = self._on_backends(nodes, [v for v in dict.fromkeys([*values, *kept]) if v in written], sizes)
        self.arrays.update((value, found[value]) for value in kept)
        self._computed.update(nodes)
        return [found[value] if value in found else self._at_hand(value, sizes) for value in values]

    def is_costly(self, values: Sequence[Value]) -> bool:
        """Whether to compute these would take longer than to trace the model again, as far as it has come."""
        nodes = upstream(values, self._builder.producers, self.arrays)
        return sum(map(_work, nodes)) > _COSTLY_NODE * max(len(self._builder.nodes), _FEW_NODES)

    def _at_hand(self, value: Value, sizes: Sizes) -> np.ndarray:
        if value.data is not None:
            return value.data
        derived = self._builder.derived.get(value)
        return on_host(self.arrays[value]) if derived is None else derived.compute(value, sizes)

    def _worth_keeping(self, nodes: Sequence[Node]) -> list[Value]:
        """What Python computes, since it may not come out the same again, and the edge of what is computed twice."""
        kept = [value for node in nodes if node.kind == "host" for value in node.outputs]
        if again := [node for node in nodes if node in self._computed]:
            made = self._builder.nodes
            self._reads.update(value for node in made[self._counted :] for value in node.inputs)
            self._counted = len(made)
            inside = Counter(value for node in again for value in node.inputs)
            kept += [v for node in again for v in node.outputs if not 0 < self._reads[v] <= inside[v]]
        return kept

    def _in_numpy(self, nodes: Sequence[Node], sizes: Sizes) -> dict[Value, np.ndarray]:
        found: dict[Value, np.ndarray] = {}
        for node in nodes:
            inputs = [found[value] if value in found else self._at_hand(value, sizes) for value in node.inputs]
            found.update(zip(node.outputs, evaluate(replace(node, attrs=sizes.of(node.attrs)), inputs)))
            self.is_as_in_a_run &= node.kind == "host" or not any(array.dtype.kind == "f" for array in inputs)
        return found

    def _on_backends(self, nodes: Sequence[Node], wanted: Sequence[Value], sizes: Sizes) -> dict[Value, np.ndarray]:
        written = {value for node in nodes for value in node.outputs}
        given = list(dict.fromkeys(v for node in nodes for v in node.inputs if v.data is None and v not in written))
        arrays = [self._at_hand(value, sizes) for value in given]
        results, is_as_in_a_run = self._compute(with_sizes(Graph(nodes, given, wanted), sizes), arrays)
        self.is_as_in_a_run &= is_as_in_a_run
        return dict(zip(wanted, results))
