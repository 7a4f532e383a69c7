"""Products and convolutions of 8-bit values that give int32, on the kernels of quantised layers.

Those give floats, which hold whole numbers up to 2^24. A layer whose sums could pass that is cut along its depth.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ferrule.plugin import CastAttrs, Graph, MapAttrs, Node, QuantizedAttrs, Strided, Value, same
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.parts import constant, emit, reshaped, viewed
from ferrule_cpu.general.types import FLOAT32, INT8, INT32
from ferrule_cpu.integer.grids import FLIPS, data_of
from ferrule_cpu.integer.layers import LONGEST_SUM
from ferrule_cpu.sizes import divide_up

_LARGEST_WHOLE_FLOAT = 2**24
_BYTE_SPAN = 255


class _Bytes(NamedTuple):
    """An int32 tensor that is `tensor - zero_point`. `nodes` make it: a dequantize, a cast and any views."""

    tensor: Value
    zero_point: Value
    nodes: Sequence[Node]

    @property
    def reach(self) -> int:
        """The largest magnitude."""
        if self.zero_point.data is None:
            return _BYTE_SPAN
        zero = int(self.zero_point.data.item()) + FLIPS[self.tensor.dtype]
        return max(zero, _BYTE_SPAN - zero)


class _Piece(NamedTuple):
    """The weights of the input channels from `start` on, within each group."""

    start: int
    weights: Value
    zero_point: Value


def _bytes_behind(graph: Graph, value: Value) -> _Bytes | None:
    views: list[Node] = []
    while (cast := graph.producers.get(value)) and cast.kind == "view":
        views.insert(0, cast)
        value = cast.inputs[0]
    if cast is None or cast.kind != "map" or MapAttrs.of(cast).op != "cast":
        return None
    source = graph.producers.get(cast.inputs[0])
    if source is None or source.kind != "dequantize" or source.output.dtype != FLOAT32:
        return None
    tensor, scale, zero_point = source.inputs
    is_unscaled = scale.data is not None and bool((scale.data == 1).all())
    is_plain = is_unscaled and tensor.dtype in FLIPS and all(same(size, 1) for size in zero_point.shape)
    return _Bytes(tensor, zero_point, [source, cast, *views]) if is_plain else None


def _zero_points(weights: np.ndarray) -> np.ndarray | None:
    """What to add to each filter so that it fits int8. The kernels are fastest with 0, and then with one for all."""
    filters = weights.reshape(-1, weights.shape[-1])
    low, high = filters.min(0, initial=0).astype(np.int64), filters.max(0, initial=0)
    if (high - low).max() > _BYTE_SPAN:
        return None
    least, most = -128 - low, 127 - high
    return np.full_like(low, np.clip(0, least.max(), most.min())) if least.max() <= most.min() else least


def _cut(weights: np.ndarray, reach: int) -> list[_Piece]:
    """Halved until every sum is exact. There are no pieces if that cannot be done."""
    if (zero_points := _zero_points(weights)) is None:
        return []
    depth, filters = weights.shape[-2:]
    taps = weights.reshape(-1, depth, filters)

    def is_exact(start: int, length: int) -> bool:
        some = taps[:, start : start + length]
        is_short = some.size // filters <= LONGEST_SUM
        return is_short and reach * int(np.abs(some).sum((0, 1)).max()) <= _LARGEST_WHOLE_FLOAT

    length = depth
    while not all(is_exact(start, length) for start in range(0, depth, length)):
        if length == 1:
            return []
        length = divide_up(length, 2)
    zeros = zero_points.astype(INT8).reshape(*[1] * (weights.ndim - 1), filters)
    return [
        _Piece(start, constant(weights[..., start : start + length, :].astype(INT8) + zeros), constant(zeros))
        for start in range(0, depth, length)
    ]


@dataclass(eq=False, repr=False)
class UnscaledLayer:
    node: Node
    source: _Bytes
    pieces: Sequence[_Piece]

    def lower(self, draft: Draft) -> None:
        node, x, y = self.node, self.source.tensor, self.node.output
        draft.subject = (node.kind, (node.name,))
        for view in self.source.nodes[2:]:
            x = emit(draft, "view", [x], Value(x.dtype, view.output.shape), view.attrs)
        total = None
        for piece in self.pieces:
            goal = y if piece is self.pieces[-1] else Value(INT32, y.shape)
            sums = Value(INT32, y.shape) if total else goal
            emit(draft, "map", [self._in_floats(draft, x, piece)], sums, CastAttrs(op="cast", dtype=INT32))
            total = emit(draft, "map", [total, sums], goal, MapAttrs(op="add")) if total else sums

    def _in_floats(self, draft: Draft, x: Value, piece: _Piece) -> Value:
        node, depth, length = self.node, self.node.inputs[1].shape[-2], piece.weights.shape[-2]
        if length < depth:
            channels = Strided(piece.start, (x.size // depth, length), (depth, 1))
            x = viewed(draft, x, channels, (*x.shape[:-1], x.shape[-1] // depth * length))
        of_x, of_weights = (constant(np.ones((1,) * len(value.shape), FLOAT32)) for value in (x, piece.weights))
        zero_point = reshaped(draft, self.source.zero_point, of_x.shape)
        inputs = [x, of_x, zero_point, piece.weights, of_weights, piece.zero_point]
        attrs = QuantizedAttrs.parse({"kind": node.kind, "attrs": node.attrs, "clip": (-math.inf, math.inf)})
        return emit(draft, "quantized", inputs, Value(FLOAT32, node.output.shape), attrs)


def _as_sums(draft: Draft, node: Node) -> UnscaledLayer | None:
    if node.kind not in ("matmul", "conv") or node.output.dtype != INT32 or len(node.inputs) != 2:
        return None
    x, weights = node.inputs
    if weights.data is None or len(weights.shape) != (4 if node.kind == "conv" else 2):
        return None
    if (source := _bytes_behind(draft.graph, x)) is None:
        return None
    pieces = draft.packed(weights, ("sums", source.reach), lambda: _cut(data_of(weights), source.reach))
    return UnscaledLayer(node, source, pieces) if pieces else None


def find_integer_sums(draft: Draft) -> dict[Node, UnscaledLayer | None]:
    """The layers, and None for the nodes that only widened their inputs."""
    graph, layers = draft.graph, [sums for node in draft.graph.nodes if (sums := _as_sums(draft, node))]
    found: dict[Node, UnscaledLayer | None] = {sums.node: sums for sums in layers}
    for sums in layers:
        for node in reversed(sums.source.nodes):
            if node.output not in graph.outputs and all(reader in found for reader in graph.consumers[node.output]):
                found[node] = None
    return found
