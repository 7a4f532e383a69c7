"""Rare operators whose meaning is taken from the `onnx` package, which is imported only for them.

Those that ONNX defines by a function of simpler operators are expanded, and run on any backend.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError, UnsupportedOperator
from ferrule.ops import Tensor
from ferrule.readers.memo import numbering_nodes
from ferrule.readers.onnx.dtypes import code_of, dtype_of
from ferrule.readers.onnx.interpreter import Interpreter
from ferrule.readers.onnx.items import Item
from ferrule.readers.onnx.parser import GraphParser
from ferrule.readers.onnx.schema import FunctionProto
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator
from ferrule.readers.onnx.tensors import TensorReader
from ferrule.readers.origin import Origin

_EXPANDED = (
    "CausalConvWithState",
    "GroupedMatMul",
    "LinearAttention",
    "LogCumSumExp",
    "NegativeLogLikelihoodLoss",
    "Pack",
    "SoftmaxCrossEntropyLoss",
    "Unpack",
)


def _proto(node: OnnxNode, attributes: Mapping[str, Any]) -> Any:
    import onnx

    values: dict[str, Any] = {
        key: onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in attributes.items()
        if not isinstance(value, tuple) or value
    }
    inputs = [name and f"input{index}" for index, name in enumerate(node.inputs)]
    proto = onnx.helper.make_node(node.operator, inputs, node.outputs, **values)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": node.opset}
    try:
        onnx.checker.check_node(proto, context)
    except onnx.checker.ValidationError as error:
        raise ModelError(str(error)) from None
    return proto


@operator(*_EXPANDED, needs="onnx")
def expanded(*inputs: Tensor | None, node: OnnxNode, **attributes: Any) -> tuple[Item, ...]:
    import onnx

    proto = _proto(node, attributes)
    schema: Any = onnx.defs.get_schema(node.operator, node.opset)
    types = [onnx.TypeProto() if x is None else _type_of(x) for x in inputs]
    try:
        if schema.has_context_dependent_function:
            body = schema.get_context_dependent_function(
                proto.SerializeToString(), [t.SerializeToString() for t in types]
            )
        else:
            body = schema.function_body.SerializeToString()
    except (RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(str(error)) from None
    ops.check(body, "ONNX does not define it for these inputs and attributes")
    limits = ops.limits()
    parser = GraphParser(TensorReader(Origin(b""), limits.tensor_bytes), limits)
    defaults = {
        name: parser.attribute(declared.default_value, {})
        for name, declared in schema.attributes.items()
        if declared.default_value.type
    }
    definition = FunctionProto.FromString(body)
    # It names the outputs that this node leaves out, but does not compute them.
    del definition.output[len(node.outputs) :]
    with numbering_nodes():
        function = parser.function(definition, {"": node.opset})
    return tuple(Interpreter({}).call(function, node, inputs, defaults | attributes))


@operator("com.microsoft.LinearAttention", needs="onnx")
def linear_attention(*inputs: Tensor | None, node: OnnxNode, state_window: int = 0, **attributes: Any) -> Any:
    """ONNX took it over as it was."""
    if state_window:
        raise UnsupportedOperator("Ferrule lacks this operator with state_window, as onnxruntime does on the CPU")
    return expanded(*inputs, node=replace(node, operator="LinearAttention", opset=27), **attributes)


def _type_of(x: Tensor) -> Any:
    import onnx

    return onnx.helper.make_tensor_type_proto(code_of(x.dtype), [n if isinstance(n, int) else None for n in x.shape])


@operator("DequantizePacked", needs="onnx")
def dequantize_packed(x: Tensor, *, node: OnnxNode, format: str, shape: Sequence[int], output_dtype: int = 1) -> Tensor:
    """Its formats are defined by their decoders and code books in `onnx.reference`."""
    from onnx.reference import ReferenceEvaluator

    ops.check(shape and min(shape) >= 0, "it cannot make shape {}", shape)
    proto = _proto(node, {"format": format, "shape": shape, "output_dtype": output_dtype})
    evaluator: Any = ReferenceEvaluator(proto, opsets={"": node.opset})
    return ops.host(lambda array: evaluator.run(None, {proto.input[0]: array}), [x], [(dtype_of(output_dtype), shape)])[
        0
    ]
