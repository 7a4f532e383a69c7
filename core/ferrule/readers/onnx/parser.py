"""Turns protobuf's messages into plain objects, and checks that each graph is well formed."""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ferrule.errors import ModelError
from ferrule.kinds.base import check
from ferrule.readers.limits import Allowance
from ferrule.readers.onnx.dtypes import dtype_of
from ferrule.readers.onnx.structure import Function, OnnxGraph, OnnxNode
from ferrule.readers.onnx.tensors import TensorReader
from ferrule.readers.text import text_of
from ferrule.records import TensorInfo
from ferrule.settings import Limits

Opsets = Mapping[str, int]

_GRAPH = 5
#: As in onnxruntime, a domain that the file does not import has its newest operators.
_NEWEST_OPSET = 2**31 - 1


def _domain(name: bytes) -> str:
    return "" if name == b"ai.onnx" else text_of(name)


@functools.lru_cache(256)
def _operator_name(domain: bytes, name: bytes, overload: bytes) -> str:
    qualified = domain + b"." + name if _domain(domain) else name
    return text_of(qualified + b":" + overload if overload else qualified)


def _texts(raw: Sequence[bytes]) -> list[str]:
    return [*map(text_of, raw[:])]  # protobuf makes a list sooner than it iterates


def _repeated_texts(raw: list[bytes]) -> tuple[str, ...]:
    """Each is decoded and held once: a forest lists the same few words for millions of nodes."""
    decoded = {text: text_of(text) for text in set(raw)}
    return tuple(map(decoded.__getitem__, raw))


def opsets_of(proto: Any) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in proto.opset_import}


class GraphParser:
    def __init__(self, tensors: TensorReader, limits: Limits) -> None:
        self._tensors = tensors
        self._node_count = Allowance(limits, "nodes")
        self._attribute_readers: dict[int, Callable[[Any], Any]] = {
            1: lambda proto: proto.f,
            2: lambda proto: proto.i,
            3: lambda proto: text_of(proto.s),
            4: lambda proto: tensors.dense(proto.t),
            6: lambda proto: tuple(proto.floats[:]),
            7: lambda proto: tuple(proto.ints[:]),
            8: lambda proto: _repeated_texts(proto.strings[:]),
            9: lambda proto: tuple(map(tensors.dense, proto.tensors)),
            11: lambda proto: tensors.sparse(proto.sparse_tensor),
            13: lambda proto: _tensor_info("", proto.tp),
        }

    def graph(self, proto: Any, opsets: Opsets) -> OnnxGraph:
        faults: dict[str, ModelError] = {}
        initializers = self._initializers(proto, faults)
        nodes = _without_replaced_constants(self._nodes(proto.node, opsets, faults), initializers)
        _raise_if_read(faults, nodes, _texts([value.name for value in proto.output]))
        has_value = {*initializers, *(node.outputs[0] for node in nodes if _is_constant(node))}
        no_inputs = has_value | faults.keys()
        inputs = [value for value in proto.input if text_of(value.name) not in no_inputs]
        defaults = [value for value in proto.input if text_of(value.name) in has_value]
        types = [(text_of(value.name), value.type) for value in (*proto.output, *inputs)]
        graph = OnnxGraph(
            nodes,
            [text_of(value.name) for value in inputs],
            [text_of(value.name) for value in proto.output],
            initializers,
            declared={name: info for name, declared in types if (info := _tensor_info(name, declared))},
            boxed=frozenset(name for name, declared in types if _is_boxed(declared)),
            map_values={
                name: info.dtype
                for name, declared in types
                if (info := _tensor_info(name, declared.map_type.value_type))
            },
            defaults=[info for value in defaults if (info := _tensor_info(text_of(value.name), value.type))],
        )
        _link(graph)
        return graph

    def functions(self, protos: Iterable[Any], opsets: Opsets) -> dict[str, Function]:
        return {_operator_name(p.domain, p.name, p.overload): self.function(p, opsets) for p in protos}

    def function(self, proto: Any, opsets: Opsets) -> Function:
        opsets = {**opsets, **opsets_of(proto)}
        faults: dict[str, ModelError] = {}
        body = OnnxGraph(self._nodes(proto.node, opsets, faults), _texts(proto.input), _texts(proto.output))
        _raise_if_read(faults, body.nodes, body.outputs)
        _link(body)
        name = text_of(proto.name)
        check(not body.captures, "function {!r} reads {}, which nothing in it computes", name, body.captures)
        return Function(body, {text_of(item.name): self.attribute(item, opsets) for item in proto.attribute_proto})

    def _initializers(self, proto: Any, faults: dict[str, ModelError]) -> dict[str, Any]:
        """Those that cannot be read go to `faults`. Of two with one name, the last holds."""
        dense = {tensor.name: (self._tensors.dense, tensor) for tensor in proto.initializer}
        sparse = {tensor.values.name: (self._tensors.sparse, tensor) for tensor in proto.sparse_initializer}
        initializers = {}
        for name, (read, tensor) in (dense | sparse).items():
            try:
                initializers[text_of(name)] = read(tensor)
            except ModelError as error:
                faults[text_of(name)] = error
        return initializers

    def _nodes(self, protos: Any, opsets: Opsets, faults: dict[str, ModelError]) -> list[OnnxNode]:
        """A `Constant` that cannot be read goes to `faults`."""
        self._node_count.spend(len(protos))
        nodes = []
        for proto in protos:
            try:
                nodes.append(self._node(proto, opsets))
            except ModelError as error:
                if proto.op_type != b"Constant" or len(proto.output) != 1:
                    raise
                faults[text_of(proto.output[0])] = error
        return nodes

    def _node(self, proto: Any, opsets: Opsets) -> OnnxNode:
        domain, inputs, outputs = _domain(proto.domain), _texts(proto.input), _texts(proto.output)
        name = text_of(proto.name) or next(filter(None, outputs), "") or text_of(proto.op_type)
        while inputs and not inputs[-1]:
            inputs.pop()
        attributes, references = {}, {}
        for item in proto.attribute[:]:
            if item.ref_attr_name:
                references[text_of(item.name)] = text_of(item.ref_attr_name)
            else:
                attributes[text_of(item.name)] = self.attribute(item, opsets)
        operator = _operator_name(proto.domain, proto.op_type, proto.overload)
        if operator == "Constant" and len(attributes) > 1:  # onnxruntime reads only the first
            attributes = dict([*attributes.items()][:1])
        return OnnxNode(name, operator, opsets.get(domain, _NEWEST_OPSET), inputs, outputs, attributes, references)

    def attribute(self, proto: Any, opsets: Opsets) -> Any:
        if proto.type == _GRAPH:
            return self.graph(proto.g, opsets)
        if proto.type not in self._attribute_readers:
            raise ModelError(f"attribute {text_of(proto.name)!r} has the unknown type {proto.type}")
        return self._attribute_readers[proto.type](proto)


def _raise_if_read(faults: Mapping[str, ModelError], nodes: list[OnnxNode], outputs: list[str]) -> None:
    """Tools that prune a graph leave weights behind without their data. onnxruntime passes over them too."""
    if faults:
        for name in [*(name for node in nodes for name in node.reads()), *outputs]:
            if name in faults:
                raise faults[name]


def _is_constant(node: OnnxNode) -> bool:
    return node.operator == "Constant" and len(node.outputs) == 1 and node.wants(0)


def _without_replaced_constants(nodes: list[OnnxNode], initializers: dict[str, Any]) -> list[OnnxNode]:
    """Tools that merge graphs repeat constants. As in onnxruntime, the last holds, and a node outranks a weight."""
    last = {node.outputs[0]: node for node in nodes if _is_constant(node)}
    for name in last:
        initializers.pop(name, None)
    return [node for node in nodes if not _is_constant(node) or last[node.outputs[0]] is node]


def _is_boxed(proto: Any) -> bool:
    return any(map(proto.HasField, ("sequence_type", "map_type", "optional_type")))


def _tensor_info(name: str, proto: Any) -> TensorInfo | None:
    declared = proto.tensor_type
    if not declared.elem_type:
        return None
    shape = tuple(map(dimension_of, declared.shape.dim)) if declared.HasField("shape") else None
    return TensorInfo(name, dtype_of(declared.elem_type), shape)


def dimension_of(proto: Any) -> int | str | None:
    # Exporters write "unknown" in several ways.
    if proto.dim_value and proto.dim_value[-1] >= 0:
        return proto.dim_value[-1]
    return None if proto.dim_param in (b"", b"?") else text_of(proto.dim_param)


def _link(graph: OnnxGraph) -> None:
    """Check that each name is written once, find what the graph captures, and put its nodes in order."""
    check(len(set(graph.inputs)) == len(graph.inputs), "two inputs have the same name, among {}", graph.inputs)
    positions = dict.fromkeys([*graph.inputs, *graph.initializers], -1)
    for position, node in enumerate(graph.nodes):
        for name in filter(None, node.outputs):
            check(name not in positions, "tensor {!r} is written twice, the second time by {!r}", name, node.name)
            positions[name] = position
    reads = [node.reads() for node in graph.nodes]
    graph.captures = [
        *dict.fromkeys(name for names in [*reads, graph.outputs] for name in names if name not in positions)
    ]
    sources = {at: [positions[name] for name in names if name in positions] for at, names in enumerate(reads)}
    if any(source >= at for at, earlier in sources.items() for source in earlier):
        try:
            order = list(graphlib.TopologicalSorter(sources).static_order())
        except graphlib.CycleError as error:
            raise ModelError(f"node {graph.nodes[error.args[1][0]].name!r} depends on its own output") from None
        graph.nodes = [graph.nodes[at] for at in order if at >= 0]
