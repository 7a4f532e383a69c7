"""When a 3x3 convolution is faster by Winograd's method, and its weights in that form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ferrule.plugin import Node
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.matmul import pieces
from ferrule_cpu.float32.packing import pack_constant, panel_width, write_panels
from ferrule_cpu.float32.units import Target, Unit
from ferrule_cpu.memory import aligned_zeros
from ferrule_cpu.plan import Plan, round_up

#: By the side of the output tile: what turns three taps into the points of csrc/kernels/float32/winograd.c.
_WEIGHT_TRANSFORMS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
# Costs, in vector multiply-adds: to transform one vector of one point, and to fetch one float of weights from memory.
_TRANSFORM_COST = 7
_FETCH_COST = 0.9
#: What fetching a float costs the arithmetic that it overlaps.
_STREAM_COST = 0.3
#: The lean kernel takes tiles in groups, and its multiplications are dearer by the transform of the weights.
_LEAN_GROUP = 4
_LEAN_COST = 1.7
#: Tiles at a time.
_SMALL_BLOCK = 12
_LARGE_BLOCK = 16


class Method(NamedTuple):
    """The side of the output tile, and whether weights are transformed as they are used, which keeps them small."""

    tile: int
    lean: bool = False


@dataclass(frozen=True)
class _Taps:
    """The plain weights, in the memory that the model has them in."""

    array: np.ndarray
    strides: tuple[int, ...]

    @classmethod
    def of(cls, weights: np.ndarray) -> _Taps:
        order = np.argsort(weights.strides, kind="stable")[::-1]
        array = np.require(weights.transpose(order), requirements=("C", "A"))
        return cls(array, tuple(array.strides[axis] // 4 for axis in np.argsort(order)))


def _tile_count(shape: tuple[int, ...], tile: int) -> int:
    return shape[0] * -(-shape[1] // tile) * -(-shape[2] // tile)


def best_method(plan: Plan, node: Node) -> Method | None:
    """The fastest of Winograd's methods, or None if the direct way is faster or the node must be exact."""
    weights, attrs = node.inputs[1], node.attrs
    if node.exact or weights.shape[:2] != (3, 3) or weights.data is None or weights.shape[2] < plan.lanes:
        return None
    if attrs["groups"] != 1 or (*attrs["strides"], *attrs["dilations"]) != (1, 1, 1, 1):
        return None
    (inputs, outputs), shape = weights.shape[2:], node.output.shape
    vectors = -(-outputs // plan.lanes)

    def cost(stored: int, products: float, transforms: int) -> float:
        multiplying = max(products * inputs * vectors, stored * inputs * outputs * _FETCH_COST)
        return multiplying + transforms * (-(-inputs // plan.lanes) + vectors) * _TRANSFORM_COST

    costs: dict[Method | None, float] = {None: cost(9, 9 * _tile_count(shape, 1), 0)}
    if plan.memory != "low":
        for tile in _WEIGHT_TRANSFORMS:
            points = (tile + 2) ** 2
            products = points * _tile_count(shape, tile)
            costs[Method(tile)] = cost(points, products, products) + points * inputs * outputs * _STREAM_COST
    if inputs % plan.lanes == 0 and plan.kernels.has("winograd_lean"):
        products = 36 * round_up(_tile_count(shape, 4), _LEAN_GROUP)
        costs[Method(4, lean=True)] = cost(9, products * _LEAN_COST, products)
    return min(costs, key=costs.__getitem__)


def _transformed(plan: Plan, weights: np.ndarray, tile: int, panel: int) -> np.ndarray:
    inputs, outputs = weights.shape[2:]
    one_axis = _WEIGHT_TRANSFORMS[tile]
    both_axes = np.einsum("ia,jb->jiab", one_axis, one_axis).reshape(-1, 9).astype(np.float32)
    depth = len(both_axes) * inputs
    packed = plan.weights.zeros(depth * round_up(outputs, plan.lanes))
    for left in range(0, outputs, panel):
        taps = weights[..., left : left + panel].reshape(9, -1)
        # Not `@`, which would start the threads of numpy's BLAS.
        points = np.einsum("pt,tc->pc", both_axes, taps).reshape(depth, -1)
        write_panels(packed[left * depth :], points, panel, plan.lanes)
    return packed


def lower_winograd(plan: Plan, unit: Unit, method: Method, final: Target) -> None:
    node, tile = unit.node, method.tile
    (x, weights, *_), shape = node.inputs, node.output.shape
    data, (inputs, outputs) = weights.data, weights.shape[2:]
    assert data is not None
    points, tiles, pitch = (tile + 2) ** 2, _tile_count(shape, tile), round_up(inputs, plan.lanes)
    room = plan.kernels.cache_bytes * 5 // 8
    if method.lean:
        kernel, panel = "winograd_lean", plan.lanes
        packed = plan.packed(weights, method, lambda: pack_constant(plan, data.transpose(2, 0, 1, 3)[None], panel))
        block = max(1, room // (4 * points * pitch * _LEAN_GROUP)) * _LEAN_GROUP
        least = 2 * _LEAN_GROUP
    else:
        # Large weights serve few tiles, so each thread needs a panel of its own.
        threads = plan.threads if 4 * points * inputs * outputs > room else 1
        kernel, panel = "winograd", min(panel_width(plan, outputs), round_up(-(-outputs // threads), plan.lanes))
        packed = plan.packed(weights, method, lambda: _transformed(plan, data, tile, panel))
        # Weights that stay in the cache beside a block cost nothing to read again. Others are worth a larger block.
        block = _SMALL_BLOCK if packed.nbytes <= room else max(_LARGE_BLOCK, room // (4 * points * (pitch + panel)))
        least = 4 if packed.nbytes <= room else 16
    # Threads that share tiles each transform them, so they share panels only when each would get too few tiles.
    across = min(-(-outputs // panel), plan.threads // max(1, min(plan.threads, tiles // least)))
    down = min(tiles, plan.threads // across)
    if across == 1:
        down *= pieces(plan, tiles * points * inputs * outputs // plan.lanes, tiles // down // (2 * block))
    block = min(block, round_up(-(-tiles // down), _LEAN_GROUP))

    epilogue = Epilogue(unit)
    target = epilogue.target(final)
    zeros = plan.packed(weights, "zeros", lambda: aligned_zeros([inputs]))
    (top, _), (left, _) = node.attrs["pads"]
    taps = plan.packed(weights, "taps", lambda: _Taps.of(data))
    numbers = (*taps.strides, *x.shape, *shape[1:], target.pitch, top, left, tile, panel, block, across)
    scratch = 4 * points * (block * (pitch + panel) + 96)
    rounds = plan.rounds(tiles * points * inputs * -(-outputs // plan.lanes), tiles // down // block)
    plan.step(kernel, down * across, (x, packed, zeros, taps.array, target.pointer), numbers, scratch, rounds)
    epilogue.add_to_step(plan)
    epilogue.finish(plan, final)
