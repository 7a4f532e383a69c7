"""The types of a model's outputs, which the file leaves out and which users want before any shape is known."""

from __future__ import annotations

import numpy as np

from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.readers.mnn import schema
from ferrule.readers.mnn.operators.elementwise import COMPARISONS
from ferrule.readers.mnn.subgraph import Operation, Subgraph
from ferrule.readers.mnn.weights import dtype_of

_INT8, _UNKNOWN = np.dtype(np.int8), np.dtype(np.void)
_FIXED = {
    **dict.fromkeys(("Shape", "Size", "Rank", "Where", "NonMaxSuppressionV2", "TensorArraySize"), INT32),
    **dict.fromkeys(("UnravelIndex", "ArgMax", "ArgMin"), INT32),
    **dict.fromkeys(("Int8ToFloat", "RandomUniform", "RandomNormal"), FLOAT32),
    **dict.fromkeys(("TensorArrayRead", "TensorArrayGather", "TensorArrayConcat"), _UNKNOWN),
    **dict.fromkeys(("FloatToInt8", "DynamicQuant"), _INT8),
}
#: The input whose type the outputs have, where it is not the first.
_SOURCES = {
    **dict.fromkeys(("Select", "Fill", "CastLike", "ScatterNd"), 1),
    "OneHot": 2,
}
#: The type of the outputs after the first.
_LATER = {"TopKV2": INT32, "Unique": INT32, "DynamicQuant": FLOAT32}


def _first(operation: Operation, inputs: list[np.dtype]) -> np.dtype:
    operator, options = operation.operator, operation.options
    if operator in ("Input", "Cast", "Const", "TrainableParam"):
        return dtype_of(options.dtype)
    if operator == "BinaryOp" and options.function in COMPARISONS:
        return INT32
    if operator == "ConvInt8" and options.quantized.output_dtype == schema.FLOAT:
        return FLOAT32
    source = _SOURCES.get(operator, 0)
    return _FIXED.get(operator, inputs[source] if source < len(inputs) else FLOAT32)


def output_dtypes(main: Subgraph) -> list[np.dtype]:
    """What comes from a subgraph or a list has the type `void` until the model is traced."""
    dtypes: dict[str | None, np.dtype] = {None: FLOAT32}
    for operation in main.operations:
        inputs = [dtypes[name] for name in operation.inputs]
        first = _UNKNOWN if operation.callees else _first(operation, inputs)
        for position, name in enumerate(operation.outputs):
            later = _LATER.get(operation.operator, first)
            if operation.operator == "Identity" and position < len(operation.inputs):
                later = inputs[position]
            dtypes[name] = later if position else first
    return [dtypes[name] for name in main.outputs]
