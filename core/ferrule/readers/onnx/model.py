"""An ONNX file as a `Model`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ferrule.errors import ModelError
from ferrule.graph.dtypes import FLOAT32, OBJECT
from ferrule.graph.ir import needed_nodes
from ferrule.kinds.base import check
from ferrule.ops import Tensor
from ferrule.readers.model import Model
from ferrule.readers.onnx.interpreter import Interpreter
from ferrule.readers.onnx.items import Boxed, boxed
from ferrule.readers.onnx.parser import GraphParser, opsets_of
from ferrule.readers.onnx.schema import ModelProto, TensorProto
from ferrule.readers.onnx.steps import StepsIndex
from ferrule.readers.onnx.structure import Function, OnnxGraph, OnnxNode
from ferrule.readers.onnx.tensors import TensorReader
from ferrule.readers.onnx.validation import missing_operators, require_operators, validate
from ferrule.readers.onnx.wire import without_weights
from ferrule.readers.origin import Origin
from ferrule.readers.text import text_of
from ferrule.records import Quantization, TensorInfo
from ferrule.settings import Limits

#: Files of earlier versions had to list every weight among their inputs.
_FIRST_WITH_DEFAULTS = 4


class OnnxModel(Model):
    format = "onnx"

    def __init__(self, proto: Any, graph: OnnxGraph, functions: dict[str, Function], weight_bytes: int) -> None:
        self.graph = graph
        self.functions = functions
        self.metadata = {text_of(entry.key): text_of(entry.value) for entry in proto.metadata_props}
        #: What the file says of itself, by onnxruntime's names.
        self.about = {
            "producer_name": text_of(proto.producer_name),
            "graph_name": text_of(proto.graph.name),
            "graph_description": text_of(proto.graph.doc_string),
            "domain": text_of(proto.domain),
            "description": text_of(proto.doc_string),
            "version": proto.model_version,
        }
        self.weight_bytes = weight_bytes
        self.boxed = graph.boxed
        #: The serialised type of each input and output that is no tensor.
        self.boxed_types = {
            text_of(value.name): value.type.SerializeToString()
            for value in ((*proto.graph.output, *proto.graph.input) if graph.boxed else ())
            if text_of(value.name) in graph.boxed
        }
        self.inputs = [*map(self._describe, graph.inputs)]
        self.outputs = [*map(self._describe, dict.fromkeys(graph.outputs))]
        if proto.ir_version >= _FIRST_WITH_DEFAULTS:
            self.defaults = graph.defaults

    def _describe(self, name: str) -> TensorInfo:
        if name in self.boxed:
            return TensorInfo(name, OBJECT, None)
        return self.with_quantization(self.graph.declared.get(name) or TensorInfo(name, FLOAT32, None))

    def operators(self) -> Counter[str]:
        graphs = [self.graph, *(function.body for function in self.functions.values())]
        return Counter(node.operator for graph in graphs for node in graph.walk())

    def tensors(self) -> list[str]:
        return [name for node in self.graph.nodes for name in node.outputs if name]

    def missing_operators(self, outputs: Sequence[str]) -> list[tuple[str, str]]:
        return missing_operators(needed_nodes(self.graph.nodes, outputs, OnnxNode.reads), self.functions)

    def require_operators(self, outputs: Sequence[str] | None = None) -> None:
        require_operators(needed_nodes(self.graph.nodes, outputs or self.graph.outputs, OnnxNode.reads), self.functions)

    def feed_defaults(self, names: Collection[str]) -> None:
        super().feed_defaults(names)
        self.graph.nodes = [node for node in self.graph.nodes if not any(name in names for name in node.outputs)]

    def producer(self, tensor: str) -> str:
        return next((node.name for node in self.graph.nodes if tensor in node.outputs), tensor)

    def quantization(self, tensor: str) -> Quantization | None:
        return self._steps.find(tensor)

    @cached_property
    def _steps(self) -> StepsIndex:
        return StepsIndex(self.graph)

    def trace(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        map_values = self.graph.map_values
        given = {name: Boxed(x, map_values.get(name)) if name in self.boxed else x for name, x in inputs.items()}
        items = Interpreter(self.functions).run(self.graph, given, outputs)
        return [
            item if isinstance(item, Tensor) and name not in self.boxed else boxed(item).tensor
            for name, item in zip(outputs, items)
        ]

    def end_tracing(self) -> None:
        self.graph.initializers.clear()


def parse_model(origin: Origin, limits: Limits) -> Model:
    try:
        proto = ModelProto.FromString(without_weights(origin.contents, "Model"))
    except DecodeError:
        raise ModelError("it is not an ONNX, TFLite, MNN or TNN model, or it is cut short. Download it again") from None
    check(proto.HasField("graph"), "it is not an ONNX, TFLite, MNN or TNN model, or it is cut short before its graph")
    tensors = TensorReader(origin, limits.tensor_bytes)
    parser, opsets = GraphParser(tensors, limits), opsets_of(proto)
    check(opsets, "it names no operator set, so it is cut short or older than opset 7. Download or export it again")
    graph, functions = parser.graph(proto.graph, opsets), parser.functions(proto.functions, opsets)
    validate(graph, functions, limits)
    return OnnxModel(proto, graph, functions, tensors.bytes_read)


def parse_tensor(origin: Origin) -> tuple[str, np.ndarray]:
    try:
        proto = TensorProto.FromString(without_weights(origin.contents, "Tensor"))
    except DecodeError:
        raise ModelError("it is another kind of file, or it is cut short") from None
    return text_of(proto.name), TensorReader(origin, Limits().tensor_bytes).dense(proto)
