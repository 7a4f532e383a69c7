"""Rare operators whose meaning is taken from the `onnx` package, which is imported only for them.

Those that ONNX defines by a function of simpler operators are expanded, and run on any backend. The others run on the
host, in `onnx.reference`.
"""

from __future__ import annotations

import graphlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.ops import Tensor
from ferrule.readers.limits import check_limit
from ferrule.readers.onnx.dtypes import code_of
from ferrule.readers.onnx.interpreter import Interpreter
from ferrule.readers.onnx.items import Boxed, Item, as_tensor, boxing
from ferrule.readers.onnx.parser import GraphParser
from ferrule.readers.onnx.schema import FunctionProto
from ferrule.readers.onnx.structure import Node
from ferrule.readers.onnx.table import operator
from ferrule.readers.onnx.tensors import TensorReader
from ferrule.readers.origin import Origin

_ML = "ai.onnx.ml"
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
_EVALUATED = ("DequantizePacked", "ImageDecoder", "TfIdfVectorizer")
_EVALUATED_ML = (
    "ArrayFeatureExtractor",
    "Binarizer",
    "DictVectorizer",
    "FeatureVectorizer",
    "Imputer",
    "LabelEncoder",
    "LinearClassifier",
    "LinearRegressor",
    "Normalizer",
    "OneHotEncoder",
    "SVMClassifier",
    "SVMRegressor",
    "Scaler",
    "TreeEnsemble",
    "TreeEnsembleClassifier",
    "TreeEnsembleRegressor",
)


def _proto(node: Node, attributes: Mapping[str, Any]) -> Any:
    import onnx

    domain, _, name = node.operator.rpartition(".")
    values: dict[str, Any] = {
        key: onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in attributes.items()
        if not isinstance(value, tuple) or value
    }
    inputs = [name and f"input{index}" for index, name in enumerate(node.inputs)]
    proto = onnx.helper.make_node(name, inputs, node.outputs, domain=domain, **values)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {domain: node.opset}
    try:
        onnx.checker.check_node(proto, context)
    except onnx.checker.ValidationError as error:
        raise ModelError(str(error)) from None
    return proto


@operator(*_EXPANDED, needs="onnx")
def expanded(*inputs: Tensor | None, node: Node, **attributes: Any) -> tuple[Item, ...]:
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
    function = parser.function(definition, {"": node.opset})
    return tuple(Interpreter({}).call(function, node, inputs, defaults | attributes))


def _type_of(x: Tensor) -> Any:
    import onnx

    return onnx.helper.make_tensor_type_proto(code_of(x.dtype), [n if isinstance(n, int) else None for n in x.shape])


@operator(*_EVALUATED, *(f"{_ML}.{name}" for name in _EVALUATED_ML), needs="onnx")
def evaluated(*inputs: Item, node: Node, **attributes: Any) -> tuple[Tensor, ...]:
    from onnx.reference import ReferenceEvaluator

    proto = _proto(node, attributes)
    _check_trees(attributes)
    for count in ("max_gram_length", "max_skip_count"):  # TfIdfVectorizer loops over each, whatever its input
        check_limit(ops.limits(), "loop_trips", attributes.get(count, 0), f"its {count}")
    try:
        evaluator: Any = ReferenceEvaluator(proto, opsets={proto.domain: node.opset})
    except (RuntimeError, AssertionError) as error:
        raise ModelError(str(error)) from None
    boxes = [not isinstance(item, Tensor) for item in inputs]

    def run(*arrays: Any) -> list[Any]:
        feeds = {name: array.item() if is_box else array for name, array, is_box in zip(proto.input, arrays, boxes)}
        return [
            result.astype(object if result.dtype.kind == "U" else result.dtype) for result in evaluator.run(None, feeds)
        ]

    return tuple(ops.host(run, [*map(as_tensor, inputs)]))


def _check_trees(attributes: Mapping[str, Any]) -> None:
    """A decision tree with a cycle would be walked for ever."""
    sorter: graphlib.TopologicalSorter[Any] = graphlib.TopologicalSorter()
    edges: list[tuple[Any, Any]]
    for side in ("true", "false"):
        children = attributes.get(f"nodes_{side}nodeids", ())
        if "nodes_treeids" in attributes:
            rows = zip(attributes["nodes_treeids"], attributes["nodes_nodeids"], children, attributes["nodes_modes"])
            edges = [((tree, parent), (tree, child)) for tree, parent, child, mode in rows if mode != "LEAF"]
        else:
            links = enumerate(zip(children, attributes.get(f"nodes_{side}leafs", ())))
            edges = [(parent, child % len(children)) for parent, (child, is_leaf) in links if not is_leaf]
        for parent, child in edges:
            sorter.add(child, parent)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        raise ModelError("one of its trees has a cycle") from None


@operator(f"{_ML}.ZipMap")
def zip_map(x: Tensor, *, classlabels_int64s: tuple[int, ...] = (), classlabels_strings: tuple[str, ...] = ()) -> Boxed:
    labels = classlabels_int64s or classlabels_strings
    return boxing(lambda rows: [dict(zip(labels, row)) for row in rows.tolist()], x.reshape([-1, len(labels)]))
