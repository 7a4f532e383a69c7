"""Turns a Ferrule graph into one NNAPI model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ferrule.plugin import ClipAttrs, Graph, MapAttrs, Node, Quantized, Value, evaluate
from ferrule_nnapi.lowering import convolution, elementwise, matmul, movement, quantized, reduction, sampling
from ferrule_nnapi.lowering.builder import ModelBuilder, RuleRequest, Unsupported, constant, default_quant, reshape
from ferrule_nnapi.lowering.infinities import saturating_nodes
from ferrule_nnapi.model import BYTES, INT64, NnapiModel, NnapiOperand, Quant

RULES: dict[str, Callable[[ModelBuilder, RuleRequest], NnapiOperand]] = {
    "argreduce": reduction.argreduce,
    "concat": movement.concat,
    "conv": convolution.conv,
    "conv_transpose": convolution.conv_transpose,
    "dequantize": quantized.dequantize,
    "gather": movement.gather,
    "map": elementwise.scalar_map,
    "matmul": matmul.matmul,
    "pad": movement.pad,
    "pool": sampling.pool,
    "quantize": quantized.quantize,
    "reduce": reduction.reduce,
    "resize": sampling.resize,
    "softmax": reduction.softmax,
    "view": movement.view,
}


def lower(graph: Graph, level: int, relaxed: bool) -> tuple[NnapiModel, dict[int, str]]:
    """The model of the nodes that NNAPI can express at a feature level, and for each other node the reason."""
    reasons = saturating_nodes(graph, relaxed)
    while True:
        # A node that is found out late changes what its readers see, so they are lowered again.
        if model := _Lowering(graph, level, reasons).run():
            return model, reasons


class _Lowering:
    def __init__(self, graph: Graph, level: int, reasons: dict[int, str]) -> None:
        self._graph = graph
        self._reasons = reasons
        self._builder = ModelBuilder(level)
        self._operands: dict[Value, NnapiOperand] = {}

    def run(self) -> NnapiModel | None:
        builder, graph = self._builder, self._graph
        for node in graph.nodes:
            if node.id in self._reasons:
                continue
            builder.node, start = node, len(builder.operations)
            try:
                self._operands[node.output] = reshape(self._lower(node), node.output.shape)
            except Unsupported as why:
                self._reasons[node.id] = str(why)
                del builder.operations[start:]

        declined = len(self._reasons)
        read_outside = [value for node in graph.nodes if node.id in self._reasons for value in node.inputs]
        results = []
        for value in dict.fromkeys([*graph.outputs, *read_outside]):
            if value in self._operands:
                builder.node = graph.producers[value]
                try:
                    results.append(self._as_output(self._operands[value]))
                except Unsupported as why:
                    self._reasons[builder.node.id] = str(why)
        return NnapiModel(builder.operations, results) if len(self._reasons) == declined else None

    def _lower(self, node: Node) -> NnapiOperand:
        if node.kind != "quantized" and node.kind not in RULES:
            raise Unsupported(f"NNAPI has no operation for {node.kind}")
        inputs = [self._read(value, node) for value in node.inputs]
        arrays = [x.data.reshape(value.shape) for x, value in zip(inputs, node.inputs) if x.data is not None]
        if len(arrays) == len(inputs):  # the weights of a quantised node that came as its parts
            return constant(evaluate(node, arrays)[0])
        if node.kind == "quantized":
            pieces = Quantized.of(node)
            if pieces.kind not in RULES:
                raise Unsupported(f"NNAPI has no quantised {pieces.kind}")
            request = quantized.inner_request(self._builder, pieces, dict(zip(node.inputs, inputs)))
            unclipped = RULES[pieces.kind](self._builder, request)
            return elementwise.clip(self._builder, unclipped, pieces.clip, writer=node)
        if node.kind == "map":
            attrs = MapAttrs.of(node)
            # An int64 result of NNAPI's is held as an int32, whose arithmetic would wrap too early.
            if attrs.op != "cast" and any(value.dtype == INT64 for value in node.inputs):
                raise Unsupported("NNAPI has no int64 tensors")
            if isinstance(attrs, ClipAttrs) and self._graph.sole_consumer(node.inputs[0]):
                writer = self._graph.producers.get(node.inputs[0])
                return elementwise.clip(self._builder, inputs[0], (attrs.min, attrs.max), writer)
        output = node.output
        result = NnapiOperand(output.dtype, output.shape or (1,), default_quant(output.dtype))
        return RULES[node.kind](self._builder, RuleRequest(node.attrs, inputs, result))

    def _read(self, value: Value, reader: Node) -> NnapiOperand:
        if value.data is not None:
            return constant(value.data)
        x = self._operands.get(value) or NnapiOperand(value.dtype, value.shape or (1,), source=value)
        if x.source is not None and x.dtype in BYTES:
            return replace(x, quant=self._scale_ahead(reader))
        return x

    def _scale_ahead(self, reader: Node) -> Quant:
        """The scale to give an input of bytes. Nodes that only move bytes state none, so ask those that follow."""
        waiting, seen = [reader], {reader}
        while waiting:
            node = waiting.pop()
            if node.kind not in ("quantized", "dequantize") and node.output.dtype in BYTES:
                for follower in self._graph.consumers[node.output]:
                    if quant := quantized.scale_read(follower, node.output):
                        return quant
                    if follower not in seen:
                        seen.add(follower)
                        waiting.append(follower)
        return default_quant(BYTES[0])

    def _as_output(self, x: NnapiOperand) -> NnapiOperand:
        if x.data is not None:
            raise Unsupported("its result is a constant, which cannot be an output of an NNAPI model")
        if x.source is not None:  # no operand may be both an input and an output
            flat = reshape(x, (x.size,))
            return self._builder.copy(flat, flat.shape)
        return x.base or x
