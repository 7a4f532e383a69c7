"""Turns a Ferrule graph into one NNAPI model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from ferrule.plugin import ClipAttrs, Graph, MapAttrs, Node, Quantized, Value, evaluate
from ferrule_nnapi.lowering import convolution, elementwise, lines, matmul, movement, quantized, reduction, sampling
from ferrule_nnapi.lowering.builder import ModelBuilder, RuleRequest, Unsupported, constant, default_quant, reshape
from ferrule_nnapi.lowering.functions import FUNCTIONS
from ferrule_nnapi.lowering.infinities import saturating_nodes
from ferrule_nnapi.lowering.scales import other_sign, with_sign
from ferrule_nnapi.lowering.sorting import sort
from ferrule_nnapi.model import BYTES, FLOAT32, INT64, NnapiModel, NnapiOperand, Quant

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
KINDS = (*RULES, "quantized", "sort")


def lower(graph: Graph, level: int, relaxed: bool, declined: Mapping[int, str]) -> tuple[NnapiModel, dict[int, str]]:
    """The model of the nodes that NNAPI can express at a feature level, and for each other node the reason."""
    reasons = {**saturating_nodes(graph, relaxed), **declined}
    while True:
        # A node that is found out late changes what its readers see, so they are lowered again.
        if model := _Lowering(graph, ModelBuilder(level, relaxed), reasons).run():
            return model, reasons


class _Lowering:
    def __init__(self, graph: Graph, builder: ModelBuilder, reasons: dict[int, str]) -> None:
        self._graph = graph
        self._reasons = reasons
        self._builder = builder
        self._operands: dict[Value, NnapiOperand] = {}
        #: Floats that are also known in terms of bytes. The model leaves out whichever form nothing reads.
        self._lines: dict[Value, lines.Line] = {}

    def run(self) -> NnapiModel | None:
        builder, graph = self._builder, self._graph
        for node in graph.nodes:
            if node.id in self._reasons:
                continue
            builder.node, start = node, len(builder.operations)
            try:
                for value, operand in zip(node.outputs, self._lower(node)):
                    self._operands[value] = reshape(operand, value.shape)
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
        if len(self._reasons) > declined:
            return None
        model = NnapiModel(builder.operations, results)
        in_floats = {each.node for each in model.operations if FLOAT32 in (x.dtype for x in each.operands)}
        on_lines = {node for node in graph.nodes if self._lines.keys() & {*node.inputs, *node.outputs}}
        model.kept_in_integers = on_lines - in_floats
        return model

    def _lower(self, node: Node) -> list[NnapiOperand]:
        if node.kind not in KINDS:
            raise Unsupported(f"NNAPI has no operation for {node.kind}")
        inputs = [self._read(value, node) for value in node.inputs]
        arrays = [x.data.reshape(value.shape) for x, value in zip(inputs, node.inputs) if x.data is not None]
        if len(arrays) == len(inputs):  # the weights of a quantised node that came as its parts
            return [constant(array) for array in evaluate(node, arrays)]
        if node.kind == "quantized":
            return [self._quantized(node, inputs)]
        output = node.output
        result = NnapiOperand(output.dtype, output.shape or (1,), default_quant(output.dtype))
        request = RuleRequest(node.attrs, inputs, result, exact=node.exact)
        # An int64 result of NNAPI's is held as an int32, whose arithmetic would wrap too early.
        computes = node.kind == "map" and MapAttrs.of(node).op != "cast"
        if computes and any(value.dtype == INT64 for value in node.inputs):
            raise Unsupported("NNAPI has no int64 tensors")
        if node.kind == "sort":
            indices = node.outputs[1]
            return sort(self._builder, request, bool(self._graph.consumers[indices]) or indices in self._graph.outputs)
        with suppress(Unsupported):
            if in_integers := self._from_line(node, request):
                return [in_integers]
        lowered = self._map(node, request) if node.kind == "map" else RULES[node.kind](self._builder, request)
        with suppress(Unsupported):
            if output.dtype == FLOAT32 and (line := self._line(node, request)):
                self._lines[output] = line
        return [lowered]

    def _map(self, node: Node, request: RuleRequest) -> NnapiOperand:
        attrs, x = MapAttrs.of(node), request.inputs[0]
        if isinstance(attrs, ClipAttrs) and self._graph.sole_consumer(node.inputs[0]):
            writer = self._graph.producers.get(node.inputs[0])
            return elementwise.clip(self._builder, x, (attrs.min, attrs.max), writer)
        return FUNCTIONS.get(attrs.op, elementwise.scalar_map)(self._builder, request)

    def _quantized(self, node: Node, inputs: list[NnapiOperand]) -> NnapiOperand:
        builder, pieces = self._builder, Quantized.of(node)
        if pieces.kind not in RULES:
            raise Unsupported(f"NNAPI has no quantised {pieces.kind}")
        request = replace(quantized.inner_request(builder, pieces, dict(zip(node.inputs, inputs))), exact=node.exact)
        try:
            unclipped = RULES[pieces.kind](builder, request)
        except Unsupported:
            line = lines.of_quantized(request) if pieces.kind == "map" and not node.exact else None
            if line is None:
                raise
            return lines.quantized(builder, line.clipped(*pieces.clip), request.result.quant)
        return elementwise.clip(builder, unclipped, pieces.clip, writer=node)

    def _line(self, node: Node, request: RuleRequest) -> lines.Line | None:
        """The floats that `node` gives, in terms of bytes."""
        if node.kind == "dequantize":
            x = request.inputs[0]
            quant = quantized.bytes_like(*request.inputs).quant
            return lines.Line.of(x if x.computed else replace(x, quant=quant), quant)
        line = self._lines.get(node.inputs[0])
        if line and lines.only_picks(node, line):
            picked = RULES[node.kind](self._builder, replace(request, inputs=[line.x, *request.inputs[1:]]))
            return replace(line, x=reshape(picked, request.result.shape))
        if node.exact:
            return None
        if node.kind == "map":
            known = [self._lines.get(value, x.data) for value, x in zip(node.inputs, request.inputs)]
            return lines.mapped(request, known)
        return lines.summed(node, line) if line else None

    def _from_line(self, node: Node, request: RuleRequest) -> NnapiOperand | None:
        """The result of `node` straight from the bytes that its floats were made of, if that can be done."""
        line = self._lines.get(node.inputs[0])
        if line and node.kind == "argreduce" and line.keeps_order:
            return reduction.argreduce(self._builder, replace(request, inputs=[line.x]))
        if line is None or node.kind != "quantize":
            return None
        result = quantized.bytes_like(request.result, *request.inputs[1:])
        if line.x.computed and line.x.dtype != result.dtype and not self._graph.consumers[node.output]:
            return lines.quantized(self._builder, line, other_sign(result))  # the host converts what leaves the model
        return lines.quantized(self._builder, replace(line, x=with_sign(line.x, result.dtype)), result.quant)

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
