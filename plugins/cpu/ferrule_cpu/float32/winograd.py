"""When a 3x3 convolution is faster by Winograd's method, and its weights in that form."""

from __future__ import annotations

import numpy as np

from ferrule.plugin import Node
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.matmul import panel_width, round_up, write_panels
from ferrule_cpu.float32.units import Target, Unit
from ferrule_cpu.memory import aligned_zeros
from ferrule_cpu.plan import Plan

#: By the side of the output tile: what turns three taps into the points of csrc/kernels/float32/winograd.c.
_WEIGHT_TRANSFORMS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
# Costs, in vector multiply-adds: to transform one vector of one point, and to fetch one float of weights from memory.
_TRANSFORM_COST = 7
_FETCH_COST = 0.9


def _tile_count(shape: tuple[int, ...], tile: int) -> int:
    return shape[0] * -(-shape[1] // tile) * -(-shape[2] // tile)


def best_tile(plan: Plan, node: Node) -> int | None:
    """The side of the fastest output tile, or None if the direct way is best."""
    weights, attrs = node.inputs[1], node.attrs
    if weights.shape[:2] != (3, 3) or weights.data is None or plan.memory == "low":
        return None
    inputs, outputs = weights.shape[2:]
    if attrs["groups"] != 1 or (*attrs["strides"], *attrs["dilations"]) != (1, 1, 1, 1) or inputs < plan.lanes:
        return None
    shape, vectors = node.output.shape, -(-outputs // plan.lanes)

    def cost(points: int, uses: int, transformed: int) -> float:
        fetching = inputs * outputs * _FETCH_COST
        return points * (max(uses * inputs * vectors, fetching) + uses * transformed * _TRANSFORM_COST)

    costs: dict[int | None, float] = {None: cost(9, _tile_count(shape, 1), 0)}
    for tile in _WEIGHT_TRANSFORMS:
        costs[tile] = cost((tile + 2) ** 2, _tile_count(shape, tile), -(-inputs // plan.lanes) + vectors)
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


def lower_winograd(plan: Plan, unit: Unit, tile: int, final: Target) -> None:
    node = unit.node
    (x, weights, *_), shape = node.inputs, node.output.shape
    inputs, outputs = weights.shape[2:]
    data, panel = weights.data, panel_width(plan, outputs)
    assert data is not None
    packed = plan.packed(weights, ("winograd", tile, panel), lambda: _transformed(plan, data, tile, panel))
    zeros = plan.packed(weights, "zeros", lambda: aligned_zeros([inputs]))

    points, tiles, panels = (tile + 2) ** 2, _tile_count(shape, tile), -(-outputs // panel)
    pitch = round_up(inputs, plan.lanes)
    # Weights that stay in the cache beside a block cost nothing to read again. Others are worth a larger block.
    cached = packed.nbytes <= plan.kernels.cache_bytes * 5 // 8
    block = 8 if cached else max(16, plan.kernels.cache_bytes * 3 // 4 // (4 * points * (pitch + panel)))
    # Threads that share tiles each transform them, so they share panels only when tiles are few.
    down = max(1, min(plan.threads, tiles // (4 if cached else 16)))
    across = min(panels, plan.threads // down)
    down = min(tiles, plan.threads // across)
    block = min(block, -(-tiles // down))

    epilogue = Epilogue(unit)
    target = epilogue.target(final)
    (top, _), (left, _) = node.attrs["pads"]
    numbers = (*x.shape, *shape[1:], target.pitch, top, left, tile, panel, block, across)
    scratch = 4 * points * (block * (pitch + panel) + 96)
    plan.step("winograd", down * across, (x, packed, zeros, target.pointer), numbers, scratch)
    epilogue.add_to_step(plan)
    epilogue.lower_rest(plan, final)
