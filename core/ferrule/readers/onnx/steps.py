"""The scale and zero point of an integer tensor, which ONNX keeps in the nodes that write or read it."""

from __future__ import annotations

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


def find_quantization(graph: OnnxGraph, tensor: str) -> Quantization | None:
    """None if no node says, or if two nodes disagree."""
    same_values = {tensor}
    movers = [node for node in graph.nodes if node.operator in _MOVERS and node.inputs and node.outputs]
    for node in [*reversed(movers), *movers]:
        if node.inputs[0] in same_values or node.outputs[0] in same_values:
            same_values |= {node.inputs[0], node.outputs[0]}
    found = set()
    for node in graph.nodes:
        for name, position in _scaled_tensors(node):
            if name in same_values:
                steps = _steps_at(graph, node, position)
                found.add(steps if steps and (name == tensor or steps.axis is None) else None)
    return found.pop() if len(found) == 1 else None


def _scaled_tensors(node: OnnxNode) -> Iterator[tuple[str, int]]:
    """Each with the position of its scale."""
    inputs, output = _POSITIONS.get(node.operator.removeprefix("com.microsoft."), ((), None))
    yield from ((node.inputs[at], at + 1) for at in inputs if at + 1 < len(node.inputs))
    if output is not None and output < len(node.inputs) and node.outputs:
        yield node.outputs[0], output


def _steps_at(graph: OnnxGraph, node: OnnxNode, position: int) -> Quantization | None:
    scale_name, zero_name = [*node.inputs[position : position + 2], ""][:2]
    scale, zero = _constant(graph, scale_name), _constant(graph, zero_name) if zero_name else np.zeros(1, int)
    axis = node.attributes.get("axis", 1)
    if scale is None or zero is None or node.attributes.get("block_size") or not isinstance(axis, int):
        return None
    if scale.size > 1 and not node.operator.lower().endswith("quantizelinear"):
        return None
    return quantization_of(scale, zero, axis)


def _constant(graph: OnnxGraph, name: str) -> np.ndarray | None:
    if name in graph.initializers:
        return graph.initializers[name]
    for node in graph.nodes:
        if node.operator == "Constant" and name in node.outputs:
            return np.asarray(node.attributes.get("value", node.attributes.get("value_float", ())))
    return None
