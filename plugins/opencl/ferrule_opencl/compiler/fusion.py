"""Deciding which values are stored, and so which nodes share a kernel."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ferrule.plugin import ConvAttrs, Graph, MapAttrs, Node, ReduceAttrs, Strided, Value, ViewAttrs, same
from ferrule_opencl.compiler.codegen.expression import POINTWISE
from ferrule_opencl.compiler.codegen.indexing import is_identity
from ferrule_opencl.compiler.codegen.numbers import BYTES, FLOAT32, INT32
from ferrule_opencl.compiler.codegen.sizes import SizeMarks, is_number
from ferrule_opencl.compiler.integer_nodes import BYTE_ARITHMETIC, IntegerLayer
from ferrule_opencl.compiler.steps import (
    GatedConv,
    Step,
    Storage,
    indexed_size,
    indices_of,
    is_depthwise,
    is_pointwise_conv,
    trace_views,
)

#: How many leading inputs of each kind are addressed with strides.
STRIDED_INPUTS = {"conv": 1, "conv_transpose": 1, "matmul": 2, "pool": 1, "attention": 3}
#: Kinds that read each element of their first input in one work-item, so that it can be computed there.
READS_ONCE = {"reduce", "argreduce", "softmax", "norm", "scan", "cached_attention"}
#: Kinds that read their inputs many times, and can dequantise them each time so that they stay bytes in memory.
READS_BYTES = {"map", "pool", "resize"}
#: Kinds that store their outputs themselves.
STANDS_ALONE = {"sort", "scatter", "rnn", "cache_write", "dynamic_quantize"}
#: Kinds whose results are activations, which fit a half whatever they were computed from.
MAKES_ACTIVATIONS = {"conv", "conv_transpose", "matmul", "attention", "norm", "block_matmul", "cached_attention"}
#: Ops whose results may leave the range of a half although their inputs are within it.
WIDENING_MAPS = {"exp", "pow", "sinh", "cosh", "cast", "bitcast"}
#: Keeps the arguments of a kernel well within the 1,024 bytes that every device takes.
MAX_INPUTS = 48
#: With fewer channels than this, as in a picture, vector loads gain less than a transposing copy costs.
FEW_CHANNELS = 8


@dataclass(frozen=True)
class _Read:
    """One way in which a step needs a value."""

    step: Step
    #: The nodes, and their inputs, at which the index changed on the way. Empty if it is the result's own index.
    path: tuple[tuple[Node, int], ...] = ()
    #: Whether an element is needed many times.
    repeated: bool = False

    @property
    def becomes_activations(self) -> bool:
        """Whether it is an operand of a main node whose results fit a half whatever its operands are."""
        main = self.step.main
        return bool(main and main.kind in MAKES_ACTIVATIONS and self.path and self.path[0][0] is main)

    def through(self, node: Node, position: int, repeated: bool = False) -> _Read:
        return _Read(self.step, (*self.path, (node, position)), self.repeated or repeated)


def split_into_steps(graph: Graph, marks: SizeMarks, wants_half: bool) -> tuple[list[Step], Storage]:
    """The steps in an order in which they can run.

    It goes from the outputs back. A node joins the steps that read it if they can compute it, and else ends a new one.
    """
    checked = list(filter(_may_be_out_of_range, graph.nodes))
    storage = Storage(wants_half, checked, Value(INT32, (len(checked),)), marks, in_place=_written_in_place(graph))
    stored = _must_be_stored(graph)
    reads: dict[Value, set[_Read]] = defaultdict(set)
    steps = []
    for node in reversed(graph.nodes):
        wanted = reads[node.output]
        if node.output in stored or not _can_join(graph, node, wanted):
            steps.append(Step(storage, node, None, []))
            wanted = {_Read(steps[-1])}
        elif node.kind in POINTWISE:
            storage.inlined[node.output] = node
        for step in {read.step for read in wanted}:
            step.nodes.insert(0, node)
            if node.kind not in POINTWISE:
                step.main = node
        for position, value in enumerate(node.inputs):
            reads[value].update(_read_of_input(node, position, read) for read in wanted)
    steps.reverse()
    if wants_half:
        _choose_halves(graph, steps, reads, storage)
    return _with_feeders(graph, steps), storage


def _may_be_out_of_range(node: Node) -> bool:
    if node.kind not in ("gather", "block_gather", "scatter"):
        return node.kind == "cache_write"
    indices, size = indices_of(node).data, indexed_size(node)
    return indices is None or int(indices.min()) < -size or int(indices.max()) >= size


def _written_in_place(graph: Graph) -> dict[Value, Value]:
    found = {}
    for node in graph.nodes:
        if node.kind == "cache_write" and node.inputs[0] in graph.inputs and node.output in graph.outputs:
            cache = node.inputs[0]
            if len(graph.consumers[cache]) == 1 and cache.shape == node.output.shape:
                found[node.output] = cache
    return found


def _must_be_stored(graph: Graph) -> set[Value]:
    """The outputs, and the views that a heavy kernel cannot address, or not quickly."""
    stored = set(graph.outputs)
    operands = [(node, value) for node in graph.nodes for value in node.inputs[: STRIDED_INPUTS.get(node.kind, 0)]]

    def suits(node: Node, value: Value) -> bool:
        _, layout = trace_views(value, lambda viewed: None if viewed in stored else graph.producers.get(viewed))
        if layout is None:
            return False
        has_few_channels = is_number(layout.shape[-1]) and layout.shape[-1] < FEW_CHANNELS
        return same(layout.strides[-1], 1) or (node.kind != "matmul" and has_few_channels)

    # Storing one view changes the strides of those that are taken from it.
    while unsuited := {value for node, value in operands if not suits(node, value)}:
        stored |= unsuited
    return stored


def _can_join(graph: Graph, node: Node, reads: set[_Read]) -> bool:
    """Whether the steps that read a node's output can compute it themselves."""
    if node.kind == "view":
        return bool(reads)
    if len(reads) != 1 or node.kind in STANDS_ALONE:
        return False
    (read,) = reads
    is_epilogue = not read.path and read.step.main is None
    if node.kind not in POINTWISE:
        return is_epilogue
    if node.kind == "quantize" and not is_epilogue and _follows_a_kernel(graph, node):
        return False  # the floats before it would be stored instead
    if read.repeated and not _is_cheap_to_repeat(node, read):
        return False
    return sum(len(other.inputs) for other in (node, *read.step.nodes)) <= MAX_INPUTS


def _follows_a_kernel(graph: Graph, node: Node) -> bool:
    """Whether its first input is the result of a node that needs a kernel, or a function of that."""
    source = graph.producers.get(node.inputs[0])
    while source and source.kind == "map":
        source = graph.producers.get(source.inputs[0])
    return source is not None and source.kind not in POINTWISE


def _is_cheap_to_repeat(node: Node, read: _Read) -> bool:
    if node.kind != "dequantize" or node.inputs[0].dtype not in BYTES:
        return False
    return all(reader.kind in READS_BYTES for reader, _ in read.path)


def _read_of_input(node: Node, position: int, read: _Read) -> _Read:
    """How a step needs an input of a node, given how it needs the node's output."""
    value = node.inputs[position]
    if node.kind in ("map", "quantize", "dequantize", *BYTE_ARITHMETIC):
        is_in_place = is_identity(Strided.contiguous(value.shape).broadcast_to(node.output.shape))
        return read if is_in_place else read.through(node, position, repeated=True)
    if node.kind == "look_up":
        return read
    if node.kind == "view":
        op = ViewAttrs.of(node).op
        return read if op == "reshape" else read.through(node, position, repeated=op == "broadcast")
    if node.kind == "gather":
        return read.through(node, position, repeated=position == 0)
    if node.kind == "cache_write":
        return read.through(node, position, repeated=position != 1)
    once = node.kind in ("concat", "pad") or (node.kind in READS_ONCE and position == 0)
    return read.through(node, position, repeated=not once)


def _choose_halves(graph: Graph, steps: list[Step], reads: dict[Value, set[_Read]], storage: Storage) -> None:
    """Store activations as halves. Masks, coordinates and totals, which may not fit one, stay float32."""
    # The stored floats that bear on the range of each step's result.
    sources: dict[Step, set[Value]] = defaultdict(set)
    for value in [*graph.inputs, *(value for step in steps for value in step.last.outputs)]:
        for read in reads[value]:
            if value.dtype == FLOAT32 and not read.becomes_activations:
                sources[read.step].add(value)
    for step in steps:
        has_activations = step.node.kind in MAKES_ACTIVATIONS or bool(sources[step])
        fits = has_activations and sources[step] <= storage.halves and not _may_widen(step)
        is_inner_float = step.result.dtype == FLOAT32 and step.result not in graph.outputs
        if fits and is_inner_float and not step.last.exact and step.node.kind not in STANDS_ALONE:
            storage.halves.add(step.result)


def _may_widen(step: Step) -> bool:
    """Whether the result may leave the range of a half although what it is made from is within it."""
    first = step.nodes.index(step.node) if step.node.kind in MAKES_ACTIVATIONS else 0
    return any(map(_widens, step.nodes[first:]))


def _widens(node: Node) -> bool:
    if node.kind == "map":
        return MapAttrs.of(node).op in WIDENING_MAPS
    if node.kind == "reduce":
        return ReduceAttrs.of(node).op in ("sum", "prod")
    return node.kind in ("scan", "dequantize")


def _with_feeders(graph: Graph, steps: list[Step]) -> list[Step]:
    """Attach each depthwise convolution to the pointwise one that is its only reader."""
    float_steps = [step for step in steps if not isinstance(step.main, IntegerLayer | GatedConv)]
    depthwise = {step.result: step for step in float_steps if step.main and is_depthwise(step.main)}
    for step in float_steps:
        node = step.node
        if is_pointwise_conv(node) and not is_depthwise(node) and set(ConvAttrs.of(node).strides) <= {1}:
            x = node.inputs[0]
            if x in depthwise and graph.sole_consumer(x) is node and x not in node.inputs[1:]:
                step.feeder = depthwise[x]
    feeders = {step.feeder for step in steps}
    return [step for step in steps if step not in feeders]
