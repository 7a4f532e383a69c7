"""Whether a graph computes each item of its batch by itself, so that it can start on some before the rest arrive."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ferrule.plugin import Graph, Node, Quantized, Sym, Symbols, Tape, Value, same
from ferrule_opencl.compiler.codegen.sizes import ceil_div

#: What one more piece costs, in the bytes that could be sent meanwhile: at least this, and this much for each kernel's
#: launch and thin end. On an H200 a kernel costs 10 to 20 microseconds, and 25 GB are sent in a second.
LEAST_PIECE_COST, KERNEL_COST = 4 << 20, 384 << 10
MOST_PIECES = 4
#: Of a batch that does not divide evenly, the share that may be computed twice.
MOST_REPEATED = 1 / 16

_OF_ONE_TENSOR = ("conv", "conv_transpose", "pool", "block_matmul", "block_gather")
_BROADCASTING = ("map", "quantize", "dequantize", "attention", "masked_attention", "rotary")
_ALONG_AXES = ("reduce", "argreduce", "scan", "sort", "softmax", "norm", "concat")


class BatchPieces(NamedTuple):
    """A batch of `total` items is run `items` at a time."""

    total: int
    items: int

    @classmethod
    def of(cls, total: int, nbytes: int, piece_cost: int) -> BatchPieces | None:
        """Only the first piece is waited for. So the last of `count` saves a part in `count * (count - 1)`."""
        for count in range(min(total, MOST_PIECES), 1, -1):
            items = ceil_div(total, count)
            if nbytes >= count * (count - 1) * piece_cost and -total % items <= MOST_REPEATED * total:
                return cls(total, items)
        return None

    def slices(self, length: int) -> list[slice]:
        """Of an axis that holds the whole batch. All are equally long, so the last may repeat some items."""
        each = length // self.total
        firsts = (min(first, self.total - self.items) for first in range(0, self.total, self.items))
        return [slice(first * each, (first + self.items) * each) for first in firsts]

    def part_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0] // self.total * self.items, *shape[1:]

    def whole_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0] // self.items * self.total, *shape[1:]


class FreeBatch(NamedTuple):
    """`place` is the batch's among the free sizes.

    `scaling` gives the bytes of the inputs, and the first axis of each value that holds the batch. `steady` gives every
    other size of the graph.
    """

    place: int
    piece_cost: int
    scaling: Tape
    steady: Tape

    def pieces_at(self, sizes: Sequence[int]) -> tuple[BatchPieces, list[int]] | None:
        """With the free sizes of one piece."""
        whole = self.scaling.evaluate(sizes)
        if not whole or not (pieces := BatchPieces.of(sizes[self.place], whole[0], self.piece_cost)):
            return None
        smaller = [pieces.items if place == self.place else size for place, size in enumerate(sizes)]
        if any(size % pieces.total for size in whole) or self.steady.evaluate(sizes) != self.steady.evaluate(smaller):
            return None
        scales = self.scaling.evaluate(smaller) == [size // pieces.total * pieces.items for size in whole]
        return (pieces, smaller) if scales else None


def _cut_with_result(kind: str, attrs: Mapping[str, Any], inputs: Sequence[Value], result: Value) -> list[Value] | None:
    """The inputs whose first axis must be cut for the result's to be, or None if that mixes the items."""
    if kind in _OF_ONE_TENSOR:
        return [inputs[0]]
    if kind == "gather":
        has_first_axis = attrs["axis"] or inputs[1].shape
        return [inputs[0 if attrs["axis"] else 1]] if has_first_axis else None
    if kind == "matmul":
        inputs = inputs[:1] if len(inputs[1].shape) == 2 else inputs[:2]
    elif kind in ("view", "pad", "resize"):
        if not _keeps_first_axis(kind, attrs, inputs[0], result):
            return None
    elif kind not in _BROADCASTING and (kind not in _ALONG_AXES or 0 in attrs.get("axes", [attrs.get("axis")])):
        return None
    return [value for value in inputs if not same(value.shape[0], 1)]


def _keeps_first_axis(kind: str, attrs: Mapping[str, Any], source: Value, result: Value) -> bool:
    if not source.shape or not result.shape:
        return False
    if kind == "view" and attrs["op"] == "reshape":
        return not same(source.shape[0], 1)
    if kind == "view" and attrs["op"] != "slice":
        return bool(attrs["op"] == "broadcast" or attrs["perm"][0] == 0)
    if not same(source.shape[0], result.shape[0]):
        return False
    if kind == "resize":
        return attrs["scales"][0] in (None, 1) and attrs["roi"][0] == (0, 1)
    return kind == "pad" or bool(attrs["steps"][0] == 1)


def _inputs_cut_with(node: Node) -> list[Value] | None:
    if node.kind != "quantized":
        return _cut_with_result(node.kind, node.attrs, node.inputs, node.output)
    inner = Quantized.of(node)
    cut = _cut_with_result(inner.kind, inner.attrs, [operand.tensor for operand in inner.operands], node.output)
    cut_operands = [each for each in inner.operands if each.tensor in (cut or ())] + [*filter(None, [inner.output])]
    grids = [grid for each in cut_operands for grid in (each.scale, each.zero_point)]
    return cut if all(not grid.shape or same(grid.shape[0], 1) for grid in grids) else None


def _repeats_one_row(value: Value) -> bool:
    """As a class token does, once it has been expanded to a fixed batch."""
    return value.data is not None and value.data.tobytes() == value.data[:1].tobytes() * len(value.data)


def _first_axis(graph: Graph) -> Any:
    """Its size, if all inputs have the same, or else 1."""
    first, *others = [value.shape[0] if value.shape else 1 for value in graph.inputs] or [1]
    return first if all(same(first, other) for other in others) else 1


def _cuts(graph: Graph) -> dict[Node, list[Value]] | None:
    """For each node that computes a part of the batch, the inputs that it needs the same part of."""
    batch, holding, cuts = _first_axis(graph), set(graph.inputs), {}
    for node in graph.nodes:
        is_expansion = node.kind == "view" and node.attrs["op"] == "broadcast" and same(node.inputs[0].shape[0], 1)
        if holding.isdisjoint(node.inputs) and not (is_expansion and same(node.output.shape[0], batch)):
            continue
        cut = _inputs_cut_with(node) if node.output.shape else None
        if cut is None or any(
            node.inputs.count(value) != cut.count(value) for value in holding.union(cut) & {*node.inputs}
        ):
            return None
        if not all(value in holding or _repeats_one_row(value) for value in cut):
            return None
        cuts[node] = cut
        holding.update(node.outputs)
    return cuts if holding.issuperset(graph.outputs) else None


def _holding(graph: Graph, cuts: Mapping[Node, list[Value]]) -> dict[Value, None]:
    return dict.fromkeys([*graph.inputs, *(value for node, cut in cuts.items() for value in (*cut, *node.outputs))])


def _piece_cost(graph: Graph) -> int:
    return max(LEAST_PIECE_COST, KERNEL_COST * sum(node.kind not in ("map", "view") for node in graph.nodes))


def fixed_piece(graph: Graph) -> tuple[Graph, BatchPieces] | None:
    """A graph of fixed sizes at the size of one piece, if its inputs are worth sending in pieces."""
    batch = _first_axis(graph)
    pieces = BatchPieces.of(batch, sum(value.nbytes for value in graph.inputs), _piece_cost(graph))
    if pieces is None or (cuts := _cuts(graph)) is None:
        return None
    holding = _holding(graph, cuts)
    if any(value.shape[0] % batch for value in holding):
        return None
    parts = {}
    for value in holding:
        shape = pieces.part_of(value.shape)
        parts[value] = Value(value.dtype, shape, None if value.data is None else value.data[: shape[0]])

    def smaller(node: Node) -> Node:
        inputs = tuple(parts[value] if value in cuts[node] else value for value in node.inputs)
        outputs = tuple(parts[value] for value in node.outputs)
        return replace(node, inputs=inputs, outputs=outputs, attrs=_with_shape(node.attrs, outputs[0].shape))

    nodes = [smaller(node) if node in cuts else node for node in graph.nodes]
    return Graph(nodes, [parts[value] for value in graph.inputs], [parts[value] for value in graph.outputs]), pieces


def _with_shape(attrs: Mapping[str, Any], shape: tuple[int, ...]) -> Mapping[str, Any]:
    if "attrs" in attrs:
        return {**attrs, "attrs": _with_shape(attrs["attrs"], shape)}
    return {**attrs, "shape": shape} if "shape" in attrs else attrs


def free_batch(graph: Graph, symbols: Symbols) -> FreeBatch | None:
    batch = _first_axis(graph)
    if not isinstance(batch, Sym) or (cuts := _cuts(graph)) is None:
        return None
    # With each free size set to its own place, a batch that is one of them gives that.
    place, *_ = Tape(symbols, [batch], guards=()).evaluate(range(len(symbols.hints))) or [-1]
    if not 0 <= place < len(symbols.hints):
        return None
    holding = _holding(graph, cuts)
    scaling = [sum(value.nbytes for value in graph.inputs), *(value.shape[0] for value in holding)]
    steady = [value.shape[value in holding :] for node in graph.nodes for value in (*node.inputs, *node.outputs)]
    others = [*steady, *(_with_shape(node.attrs, ()) for node in graph.nodes)]
    tapes = (Tape(symbols, dict.fromkeys(sizes), guards=()) for sizes in (scaling, _free_sizes(others)))
    return FreeBatch(place, _piece_cost(graph), *tapes)


def _free_sizes(item: Any) -> Iterator[Sym]:
    if isinstance(item, Sym):
        yield item
    elif isinstance(item, Mapping | tuple | list):
        for part in item.values() if isinstance(item, Mapping) else item:
            yield from _free_sizes(part)
