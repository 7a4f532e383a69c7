"""The scale and zero point of an integer tensor, which ONNX keeps in the nodes that write or read it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ferrule.readers.model import quantization_of
from ferrule.readers.onnx.structure import OnnxGraph, OnnxNode
from ferrule.records import Quantization

#: For each operator: the inputs that are followed by their scale and zero point, and where the output's scale is.
_POSITIONS: dict[str, tuple[tuple[int, ...], int | None]] = {
    "DequantizeLinear": ((0,), None),
    "QuantizeLinear": ((), 1),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), ((0, 3), 6)),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearReduceMean"), ((0,), 3)),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), ((0,), 3)),
    "QLinearConcat": ((), 0),
    "QGemm": ((0, 3), 7),
}
#: These keep the values of their first input, but not its axes.
_MOVERS = frozenset({"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "MaxPool"})


class StepsIndex:
    """One pass over a graph serves any number of questions."""

    def __init__(self, graph: OnnxGraph) -> None:
        self._initializers = graph.initializers
        self._constants: dict[str, OnnxNode] = {}
        #: For a tensor that only moves another's values, the first that had them.
        self._sources: dict[str, str] = {}
        self._uses: dict[str, list[tuple[str, OnnxNode, int]]] = defaultdict(list)
        for node in graph.nodes:
            if node.operator == "Constant" and node.outputs:
                self._constants[node.outputs[0]] = node
            elif node.operator in _MOVERS and node.inputs and node.outputs:
                self._sources[node.outputs[0]] = self._source(node.inputs[0])
            for name, position in _scaled_tensors(node):
                self._uses[self._source(name)].append((name, node, position))

    def find(self, tensor: str) -> Quantization | None:
        """None if no node says, or if two nodes disagree."""
        found = set()
        for name, node, position in self._uses.get(self._source(tensor), ()):
            steps = self._steps_at(node, position)
            found.add(steps if steps and (name == tensor or steps.axis is None) else None)
        return found.pop() if len(found) == 1 else None

    def _source(self, tensor: str) -> str:
        return self._sources.get(tensor, tensor)

    def _steps_at(self, node: OnnxNode, position: int) -> Quantization | None:
        scale_name, zero_name = [*node.inputs[position : position + 2], ""][:2]
        scale, zero = self._constant(scale_name), self._constant(zero_name) if zero_name else np.zeros(1, int)
        axis = node.attributes.get("axis", 1)
        if scale is None or zero is None or node.attributes.get("block_size") or not isinstance(axis, int):
            return None
        if scale.size > 1 and not node.operator.lower().endswith("quantizelinear"):
            return None
        return quantization_of(scale, zero, axis)

    def _constant(self, name: str) -> np.ndarray | None:
        if name not in self._constants:
            return self._initializers.get(name)
        attributes = self._constants[name].attributes
        return np.asarray(attributes.get("value", attributes.get("value_float", ())))


def _scaled_tensors(node: OnnxNode) -> Iterator[tuple[str, int]]:
    """Each with the position of its scale."""
    inputs, output = _POSITIONS.get(node.operator.removeprefix("com.microsoft."), ((), None))
    yield from ((node.inputs[at], at + 1) for at in inputs if at + 1 < len(node.inputs))
    if output is not None and output < len(node.inputs) and node.outputs:
        yield node.outputs[0], output
