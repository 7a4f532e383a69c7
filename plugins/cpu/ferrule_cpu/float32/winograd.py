"""When a 3x3 convolution is faster by Winograd's method, and its weights in that form."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from ferrule.plugin import ConvAttrs, Node, Sym, Value, hint, is_symbolic, larger
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.narrowed import gains_by_narrowing
from ferrule_cpu.float32.packing import pack_constant, panel_width
from ferrule_cpu.float32.units import Unit
from ferrule_cpu.memory import aligned_zeros
from ferrule_cpu.native import enum
from ferrule_cpu.sizes import Length, Shape, divide_up, round_up
from ferrule_cpu.structs import Members

#: By the side of the output tile: what turns three taps into the points of csrc/kernels/float32/winograd.h, and a
#: divisor for it.
_WEIGHT_TRANSFORMS = {
    2: ([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], 2),
    4: ([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], 24),
}
# Costs are whole numbers, so that they can be compared for free sizes. This is that of a vector multiply-add.
PRODUCT_COST = 10
#: The lean kernel's multiplications are dearer by the transform of the weights.
_LEAN_COST = 17
#: Those in 16 bits are cheaper by half, less the narrowing of their terms.
_NARROWED_COST = 6
#: And those of a matrix unit by far more.
_TILE_COST = 2
#: To transform one vector of one point.
TRANSFORM_COST = 70
#: To fetch one float of weights from memory, and what that costs the arithmetic that it overlaps.
FETCH_COST, STREAM_COST = 9, 3
#: Tiles are counted in parts this small.
TILE_PARTS = 64
_LEAN_GROUP = enum("LEAN_GROUP")
#: With up to this many bytes of weights, a free height or width is taken to be this large.
_SMALL_WEIGHTS, _LARGE_SIDE = 128 * 1024, 64


class Method(NamedTuple):
    """The side of the output tile, and whether weights are transformed as they are used, which keeps them small."""

    tile: int
    lean: bool = False


def tile_parts(shape: Shape, tile: int, group: int = 1) -> Length:
    """The tiles that cover a result, in whole groups."""
    batch, height, width, _ = shape
    if not is_symbolic((height, width)):
        return TILE_PARTS * round_up(batch * divide_up(height, tile) * divide_up(width, tile), group)
    # On average, so that the choice changes at a few sizes and does not come and go with each remainder.
    quarter_pixels = batch * (2 * height + tile - 1) * (2 * width + tile - 1)
    return quarter_pixels * (TILE_PARTS // (4 * tile**2)) + TILE_PARTS * (group - 1) // 2


def _stay_cached(draft: Draft, weights: Value, tile: int) -> bool:
    """Whether the transformed weights leave room in the cache for a block of tiles."""
    inputs, outputs = weights.shape[2:]
    return bool(4 * (tile + 2) ** 2 * inputs * outputs <= draft.kernels.winograd_room)


def suits_winograd(draft: Draft, node: Node) -> bool:
    (x, weights, *_), attrs = node.inputs, ConvAttrs.of(node)
    if node.exact or weights.data is None or weights.shape[:2] != (3, 3):
        return False
    return (*attrs.strides, *attrs.dilations) == (1, 1, 1, 1) and x.shape[3] >= draft.lanes


def deciding_shape(node: Node) -> Shape:
    """With small weights, a small picture takes little time by any method, so one choice serves every size."""
    shape = node.output.shape
    if is_symbolic(shape[1:3]) and node.inputs[1].nbytes <= _SMALL_WEIGHTS:
        return (1, *(_LARGE_SIDE if isinstance(size, Sym) else size for size in shape[1:]))
    return shape


def best_method(draft: Draft, node: Node) -> Method | None:
    """The fastest of Winograd's methods, or None if the direct way is faster or the node must be exact.

    They round differently, so the choice depends on the sizes alone and never on which sizes came first.
    """
    weights = node.inputs[1]
    if not suits_winograd(draft, node) or ConvAttrs.of(node).groups != 1:
        return None
    shape = deciding_shape(node)
    inputs, outputs = weights.shape[2:]
    vectors = divide_up(outputs, draft.lanes)
    fetched = TILE_PARTS * inputs * outputs
    transforming = (divide_up(inputs, draft.lanes) + vectors) * TRANSFORM_COST

    def multiplying(products: Length, each: int, stored: int, panel: int = panel_width(draft, outputs)) -> Length:
        # Threads that share a panel each fetch all of it.
        readers = max(1, draft.threads // divide_up(outputs, panel))
        return larger(products * (each * inputs * vectors), stored * fetched * FETCH_COST * readers)

    costs: dict[Method | None, Length] = {None: multiplying(9 * tile_parts(shape, 1), PRODUCT_COST, 9)}
    if draft.precision != "fp32" and gains_by_narrowing(node, draft.kernels):
        # Winograd's transforms would magnify the rounding of 16 bits, so only the direct way takes them.
        costs[None] = multiplying(
            9 * tile_parts(shape, 1), _TILE_COST if draft.processor.has_bfloat_tiles else _NARROWED_COST, 5
        )
    if draft.memory != "low":
        for tile in _WEIGHT_TRANSFORMS:
            points = (tile + 2) ** 2
            products = points * tile_parts(shape, tile)
            streaming = points * fetched * STREAM_COST
            costs[Method(tile)] = multiplying(products, PRODUCT_COST, points) + products * transforming + streaming
    if inputs % draft.lanes == 0 and draft.kernels.has("winograd_lean"):
        products = 36 * tile_parts(shape, 4, _LEAN_GROUP)
        costs[Method(4, lean=True)] = multiplying(products, _LEAN_COST, 9, draft.lanes) + products * transforming
    return _cheapest(costs)


def _cheapest(costs: dict[Method | None, Length]) -> Method | None:
    """The first with the least cost. Its guards say only that it is, and not how the others rank."""
    methods = list(costs)
    best = min(methods, key=lambda method: hint(costs[method]))
    place = methods.index(best)
    beats = [costs[best] < costs[other] for other in methods[:place]]
    beats += [costs[best] <= costs[other] for other in methods[place + 1 :]]
    assert all(beats)
    return best


@cache
def weight_transform(tile: int) -> np.ndarray:
    """[point, tap]"""
    factors, divisor = _WEIGHT_TRANSFORMS[tile]
    one_axis = np.array(factors) / divisor
    return np.ascontiguousarray(np.einsum("ia,jb->jiab", one_axis, one_axis).reshape(-1, 9), np.float32)


def kernel_taps(draft: Draft, weights: Value) -> Members:
    """C's `struct kernel_taps`. The weights stay where they are, if any order of their axes is contiguous."""
    data = weights.data
    assert data is not None
    order = sorted(range(4), key=lambda axis: -data.strides[axis])
    array = data.transpose(order)
    if not array.flags.c_contiguous or array.dtype != weights.dtype:
        array, order = draft.constant(weights), [0, 1, 2, 3]
    return {"data": array, "strides": [array.strides[order.index(axis)] // 4 for axis in range(4)]}


def _lean_weights(draft: Draft, weights: Value) -> np.ndarray:
    data = weights.data
    assert data is not None
    return draft.packed(weights, "lean", lambda: pack_constant(draft, data.transpose(2, 0, 1, 3)[None], draft.lanes))


def _transformed(draft: Draft, weights: Value, taps: Members, tile: int, panel: int) -> np.ndarray:
    def pack() -> np.ndarray:
        (inputs, outputs), transform = weights.shape[2:], weight_transform(tile)
        packed = draft.weights.zeros(len(transform) * inputs * round_up(outputs, draft.lanes))
        sizes = {"inputs": inputs, "outputs": outputs, "points": len(transform), "panel": panel}
        draft.processor.call("winograd_weights", taps=taps, transform=transform, weights=packed, **sizes)
        return packed

    return draft.packed(weights, ("winograd", tile, panel), pack)


def lower_winograd(draft: Draft, unit: Unit, method: Method, final: Destination) -> None:
    weights = unit.node.inputs[1]
    outputs, taps = weights.shape[3], kernel_taps(draft, weights)
    if method.lean:
        kernel, panel, packed = "winograd_lean", draft.lanes, _lean_weights(draft, weights)
    else:
        # Large weights serve few tiles, so each thread needs a panel of its own.
        threads = 1 if _stay_cached(draft, weights, method.tile) else draft.threads
        panel = min(panel_width(draft, outputs), round_up(divide_up(outputs, threads), draft.lanes))
        kernel, packed = "winograd", _transformed(draft, weights, taps, method.tile, panel)
    add_winograd_step(draft, kernel, unit, final, taps=taps, weights=packed, tile=method.tile, panel=panel)


def add_winograd_step(draft: Draft, kernel: str, unit: Unit, final: Destination, **members: object) -> None:
    """`members` are those of `struct winograd` that differ from kernel to kernel."""
    (x, weights, *_), shape = unit.node.inputs, unit.node.output.shape
    inputs, epilogue = x.shape[3], Epilogue(draft, unit)
    source, destination = draft.rows_of(x), epilogue.destination(final)
    (top, _), (left, _) = ConvAttrs.of(unit.node).pads
    draft.step(
        kernel,
        x=source.at(0),
        zeros=draft.packed(weights, ("zeros", inputs), lambda: aligned_zeros([inputs])),
        y=destination.at(0),
        batch=shape[0],
        height=x.shape[1],
        width=x.shape[2],
        inputs=inputs,
        x_pitch=source.pitch,
        y_height=shape[1],
        y_width=shape[2],
        outputs=shape[3],
        groups=ConvAttrs.of(unit.node).groups,
        y_pitch=destination.pitch,
        top=top,
        left=left,
        epilogue=epilogue.members,
        **members,
    )
    epilogue.add_instructions(draft)
    epilogue.finish(draft, final)
