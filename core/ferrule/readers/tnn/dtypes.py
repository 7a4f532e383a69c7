"""The types of a model's outputs, which the file leaves out and which users want before any shape is known."""

from __future__ import annotations

import numpy as np

from ferrule.errors import ModelError
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.readers.tnn.call import OPERATORS
from ferrule.readers.tnn.proto import Layer, Network, RecordFields
from ferrule.readers.tnn.stored import DTYPES, INT8
from ferrule.readers.tnn.weights import Entry, Weights

_UNKNOWN = np.dtype(np.void)
_FIXED: dict[str, np.dtype] = {
    **dict.fromkeys(("Shape", "Size", "ArgMaxOrMin"), INT32),
    **dict.fromkeys(("Equal", "Greater", "Less", "And", "Not"), INT8),
    "OneHot": FLOAT32,
}


def _first(layer: Layer, entry: Entry, inputs: list[np.dtype]) -> np.dtype:
    if layer.operator not in OPERATORS:
        return _UNKNOWN
    if "Quantized" in layer.operator or "scale" in entry:
        return FLOAT32
    if layer.operator == "Cast":
        try:
            return DTYPES.get(RecordFields(layer.options).integer(0), _UNKNOWN)
        except ModelError:  # a trace says so, with the layer's name
            return _UNKNOWN
    if layer.operator in ("Const", "ConstantOfShape", "Gather") and "weights" in entry:
        return entry["weights"].dtype
    return _FIXED.get(layer.operator, inputs[0] if inputs else _UNKNOWN)


def output_dtypes(network: Network, weights: Weights) -> list[np.dtype]:
    dtypes = {name: stored.dtype for name, stored in weights.constants.items()}
    dtypes |= {info.name: info.dtype for info in network.inputs}
    for layer in network.layers:
        first = _first(layer, weights.entries.get(layer.name, {}), [dtypes[name] for name in layer.inputs])
        dtypes |= dict.fromkeys(layer.outputs, INT32 if layer.operator == "TopK" else first)
        dtypes[layer.outputs[0]] = first
    return [dtypes[name] for name in network.outputs]
