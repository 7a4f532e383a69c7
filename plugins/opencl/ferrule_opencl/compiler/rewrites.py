"""Changes to a graph that suit this backend, made before it is cut into steps."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferrule.plugin import (
    BlockWeights,
    ConcatAttrs,
    Graph,
    MapAttrs,
    Node,
    SliceAttrs,
    Value,
    ViewAttrs,
    let_go,
    same,
)
from ferrule_opencl.compiler.codegen.numbers import FLOAT32
from ferrule_opencl.compiler.codegen.sizes import is_number
from ferrule_opencl.compiler.integer_nodes import with_integer_kernel
from ferrule_opencl.compiler.steps import GatedConv, is_depthwise, is_pointwise_conv
from ferrule_opencl.compiler.target import MAX_ELEMENTS, Target

#: Each part of a concat is an argument of one kernel.
MAX_CONCAT_PARTS = 16
#: With no more rows than this, a product with weights in blocks gains nothing from tensor cores.
FEW_BLOCK_ROWS = 8

#: Each attention kernel takes two kinds, and tells them apart by their inputs.
KERNEL_KINDS = {"masked_attention": "attention", "sink_attention": "cached_attention"}


@dataclass(eq=False, kw_only=True)
class JoinedConstant(Value):
    """The graph's `sources` side by side in the last axis. They are joined only on their way to the device.

    Its `data` has their dtype and the joined shape, and stands in for the elements.
    """

    sources: tuple[Value, ...]


@dataclass(eq=False, kw_only=True)
class TiedTable(Value):
    """An embedding that is the transpose of a matmul's `weights`, and is read from where those lie."""

    weights: Value


@dataclass(eq=False, kw_only=True)
class BlockMatrix(Value):
    """The weights of a `block_matmul`, as the right matrix of a plain one. Its `data` only stands in for them."""

    node: Node


def sources_of(constant: Value) -> tuple[Value, ...]:
    return constant.sources if isinstance(constant, JoinedConstant) else (constant,)


def rewrite_graph(graph: Graph, target: Target, wants_half: bool) -> Graph:
    graph = replace(graph, nodes=[*map(with_kernel_kind, graph.nodes)])
    graph = _with_rows_unmerged(_with_shared_projections(graph, target))
    # In fp16 the weights are rounded, and packed in ways that differ by device.
    if not wants_half:
        graph = _with_tied_tables(graph)
    elif target.tensor_cores:
        graph = _with_gated_convs(replace(graph, nodes=[*map(_for_tensor_cores, graph.nodes)]))
    return replace(graph, nodes=[part for node in graph.nodes for part in _narrow_concats(with_integer_kernel(node))])


def with_kernel_kind(node: Node) -> Node:
    return replace(node, kind=KERNEL_KINDS[node.kind]) if node.kind in KERNEL_KINDS else node


def _for_tensor_cores(node: Node) -> Node:
    if node.kind != "block_matmul":
        return node
    x, (columns, depth) = node.inputs[0], BlockWeights.of(node).shape
    rows = math.prod(x.shape[:-1])
    if depth % 8 or (is_number(rows) and rows <= FEW_BLOCK_ROWS):
        return node
    stand_in = np.broadcast_to(np.float32(0), (depth, columns))
    matrix = BlockMatrix(x.dtype, stand_in.shape, stand_in, node=node)
    return replace(node, kind="matmul", inputs=(x, matrix), attrs={})


def _with_gated_convs(graph: Graph) -> Graph:
    """Squeeze and excitation multiplies each picture's channels by a gate. The next layer does that as it loads."""
    changed: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if not is_pointwise_conv(node) or is_depthwise(node) or len(node.inputs) != 3 or node.exact:
            continue
        product = graph.producers.get(node.inputs[0])
        if not product or product.kind != "map" or MapAttrs.of(product).op != "mul" or product.exact:
            continue
        if graph.sole_consumer(product.output) is not node or product.output in (*graph.outputs, *node.inputs[1:]):
            continue
        images, *pixels, channels = shape = product.output.shape
        for x, gate in itertools.permutations(product.inputs):
            if x.dtype == FLOAT32 and _is_shaped(x, shape) and _is_shaped(gate, (images, *[1] * len(pixels), channels)):
                gated = GatedConv("conv", (x, *node.inputs[1:], gate), node.outputs, node.attrs, node.name)
                changed |= {product: [], node: [gated]}
    return replace(graph, nodes=[new for node in graph.nodes for new in changed.get(node, [node])])


def _is_shaped(value: Value, shape: Sequence[int]) -> bool:
    return len(value.shape) == len(shape) and all(map(same, value.shape, shape))


def _with_rows_unmerged(graph: Graph) -> Graph:
    """Strides cannot describe transposed axes that a reshape has merged into rows, so the matmul takes them apart."""

    def unmerged(node: Node) -> list[Node]:
        if node.kind != "matmul" or not _has_plain_weights(node):
            return [node]
        reshape = _view_that_makes(graph, node.inputs[0], "reshape")
        if not reshape or not _view_that_makes(graph, reshape.inputs[0], "transpose"):
            return [node]
        (source,), (depth, columns) = reshape.inputs, node.inputs[1].shape
        axes = next((n for n in range(len(source.shape)) if same(math.prod(source.shape[n:]), depth)), 0)
        if axes < len(node.output.shape) or graph.sole_consumer(reshape.output) is not node:
            return [node]
        rows = Value(source.dtype, (*source.shape[:axes], depth))
        results = Value(node.output.dtype, (*source.shape[:axes], columns))
        return [
            Node("view", (source,), (rows,), ViewAttrs(op="reshape", shape=rows.shape), reshape.name),
            replace(node, inputs=(rows, *node.inputs[1:]), outputs=(results,)),
            Node("view", (results,), node.outputs, ViewAttrs(op="reshape", shape=node.output.shape), node.name),
        ]

    nodes = [new for node in graph.nodes for new in unmerged(node)]
    read = {value for node in nodes for value in node.inputs}.union(graph.outputs)
    return replace(graph, nodes=[node for node in nodes if node.kind != "view" or node.output in read])


def _view_that_makes(graph: Graph, value: Value, op: str) -> Node | None:
    node = graph.producers.get(value)
    return node if node and node.kind == "view" and ViewAttrs.of(node).op == op else None


def _with_tied_tables(graph: Graph) -> Graph:
    matrices = [node.inputs[1] for node in graph.nodes if node.kind == "matmul" and _has_plain_weights(node)]
    by_memory = {_memory_of(np.asarray(matrix.data).T): matrix for matrix in matrices}

    def tied(node: Node) -> Node:
        if node.kind != "gather" or node.inputs[0].data is None:
            return node
        table, indices = node.inputs
        weights = by_memory.get(_memory_of(np.asarray(table.data)))
        if weights is None or weights.dtype != table.dtype:
            return node
        let_go(table)
        return replace(node, inputs=(TiedTable(table.dtype, table.shape, table.data, weights=weights), indices))

    return replace(graph, nodes=[*map(tied, graph.nodes)])


def _memory_of(array: np.ndarray) -> Hashable:
    """Arrays for which this is equal have the same elements."""
    return array.__array_interface__["data"][0], array.dtype, array.shape, array.strides


def _with_shared_projections(graph: Graph, target: Target) -> Graph:
    """The matmuls that make an attention's q, k and v from one input become one, of which each is a slice."""
    siblings: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.kind == "matmul" and _has_plain_weights(node) and _leads_to_attention(graph, node.output):
            siblings[node.inputs[0], np.asarray(node.inputs[1].data).dtype].append(node)
    merged: dict[Node, list[Node]] = {}
    for first, *others in siblings.values():
        bias_dtypes = {np.asarray(bias.data).dtype for node in (first, *others) for bias in node.inputs[2:]}
        if others and len(bias_dtypes) <= 1 and _fit_one_allocation([first, *others], target):
            merged[first] = _merge([first, *others])
            merged |= {node: [] for node in others}
    return replace(graph, nodes=[new for node in graph.nodes for new in merged.get(node, [node])])


def _fit_one_allocation(matmuls: Sequence[Node], target: Target) -> bool:
    most = min(MAX_ELEMENTS, target.max_allocation // matmuls[0].output.dtype.itemsize)
    results = sum(node.output.size for node in matmuls)
    weights = sum(node.inputs[1].size for node in matmuls)
    return results <= most and weights <= most


def _merge(matmuls: list[Node]) -> list[Node]:
    first = matmuls[0]
    constants = [_joined([node.inputs[1] for node in matmuls]), *_joined_biases(matmuls)]
    *leading, _ = first.output.shape
    whole = Value(first.output.dtype, (*leading, constants[0].shape[-1]))
    nodes = [replace(first, inputs=(first.inputs[0], *constants), outputs=(whole,))]
    start = 0
    for node in matmuls:
        starts = (0,) * len(leading) + (start,)
        attrs = SliceAttrs(shape=node.output.shape, starts=starts, steps=(1,) * len(starts))
        nodes.append(Node("view", (whole,), node.outputs, attrs, node.name))
        start += node.output.shape[-1]
    return nodes


def _joined_biases(matmuls: Sequence[Node]) -> list[Value]:
    """A matmul that alone has none, as Whisper's keys do, gets zeros."""
    given = next((node.inputs[2] for node in matmuls if len(node.inputs) > 2), None)
    if given is None:
        return []

    def zeros(node: Node) -> Value:
        shape = node.output.shape[-1:]
        return Value(given.dtype, shape, np.zeros(shape, np.asarray(given.data).dtype))

    return [_joined([node.inputs[2] if len(node.inputs) > 2 else zeros(node) for node in matmuls])]


def _joined(parts: Sequence[Value]) -> Value:
    first = parts[0]
    shape = (*first.shape[:-1], sum(part.shape[-1] for part in parts))
    stand_in = np.broadcast_to(np.zeros((), np.asarray(first.data).dtype), shape)
    return JoinedConstant(first.dtype, shape, stand_in, sources=tuple(parts))


def _has_plain_weights(matmul: Node) -> bool:
    return len(matmul.inputs[1].shape) == 2 and all(value.data is not None for value in matmul.inputs[1:])


def _leads_to_attention(graph: Graph, value: Value) -> bool:
    reader = graph.sole_consumer(value)
    while reader and reader.kind == "view":
        reader = graph.sole_consumer(reader.output)
    return reader is not None and reader.kind == "attention"


def _narrow_concats(node: Node) -> Iterator[Node]:
    while node.kind == "concat" and len(node.inputs) > MAX_CONCAT_PARTS:
        axis, joined = ConcatAttrs.of(node).axis, []
        for first in range(0, len(node.inputs), MAX_CONCAT_PARTS):
            parts = node.inputs[first : first + MAX_CONCAT_PARTS]
            shape = list(node.output.shape)
            shape[axis] = sum(part.shape[axis] for part in parts)
            joined.append(Value(node.output.dtype, tuple(shape)))
            yield Node("concat", parts, (joined[-1],), node.attrs, node.name)
        node = replace(node, inputs=tuple(joined))
    yield node
