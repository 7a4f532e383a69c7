"""How long a product takes with a tile, roughly. It is what chooses tiles when nothing is tuned.

A work-group keeps its compute unit's arithmetic and memory pipes busy for a while, and it also waits for its loads,
trip after trip. Groups that are resident together wait at the same time, so the longer of the two totals prevails.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.compiler.kernels.product.problem import Problem
from ferrule_opencl.compiler.kernels.product.tiles import PANEL, Tile
from ferrule_opencl.compiler.target import Target


class Costs(NamedTuple):
    """Nanoseconds of a compute unit, fitted to the times of some 4,000 tiles on an H200."""

    #: For a thousand of each of these that a group does.
    multiply: float
    worker_load: float
    group_load: float
    window_load: float
    partial_sum: float
    result: float
    feeder_tap: float
    #: What a group waits: in all, for each trip of its loop, and for each trip of the depthwise loop before it.
    wait: float
    trip_wait: float
    feeder_wait: float


COSTS = {
    "direct": Costs(4.2, 11, 4, 22, 34, 53, 27, 1100, 250, 470),
    "shared": Costs(3.9, 5.1, 53, 26, 59, 74, 50, 1300, 170, 300),
    "tensor": Costs(0.24, 4.5, 5.7, 16, 48, 80, 50, 950, 370, 320),
}
#: A depthwise convolution as a kernel of its own: for its launch, and for a thousand taps.
FEEDER_LAUNCH, FEEDER_TAP = 3900, 57
#: The same for the kernel of `patches.py`.
PATCH_LAUNCH, PATCH_TAP = 2000, 17


def microseconds(problem: Problem, tile: Tile, target: Target) -> float:
    per_unit = ceil_div(tile.groups(problem), target.compute_units)
    if not target.vendor.parallel_groups or not problem.floats:
        # A group's work-items run one after another, and each multiply-add or load of a vector takes as long.
        vectors = tile.columns // 4
        return per_unit * (tile.down * (tile.rows * vectors + tile.rows + vectors) + 4) * problem.depth * 2e-4
    costs = COSTS[tile.core]
    step = {"tensor": PANEL, "direct": min(problem.width, 4), "shared": 1}[tile.core]
    stride = step * tile.unroll * tile.slices
    trips = ceil_div(problem.depth, stride)
    busy = _busy(problem, tile, costs, trips * stride) / 1000
    waits = costs.wait + costs.trip_wait * trips
    feeder = 0.0
    if tile.fused:
        waits += costs.feeder_wait * ceil_div(tile.block_rows * problem.depth // 4, tile.group_size)
    else:
        feeder = feeder_nanoseconds(problem, target)
    resident = _resident_groups(problem, tile, target)
    rounds = ceil_div(per_unit, resident)
    # A last round that is not full has fewer groups to hide its waits behind.
    empty_places = rounds * resident - per_unit if rounds > 1 else 0
    return (math.hypot((per_unit + empty_places / 4) * busy, rounds * waits) + feeder) / 1000


def feeder_nanoseconds(problem: Problem, target: Target) -> float:
    """For a tile that leaves the depthwise convolution before it, if there is one, to a kernel of its own."""
    taps = problem.rows * problem.depth * problem.feeder_taps
    if not taps:
        return 0
    if target.tensor_cores and problem.half_input:
        return PATCH_LAUNCH + PATCH_TAP * taps / 1000 / target.compute_units
    return FEEDER_LAUNCH + FEEDER_TAP * taps / 1000 / target.compute_units


def _busy(problem: Problem, tile: Tile, costs: Costs, depth: int) -> float:
    results = tile.block_rows * tile.block_columns
    # Each of these is loaded from device memory by itself, or by way of the cache.
    left_loads = tile.block_rows * depth * (1 if tile.core == "shared" else tile.across)
    return (
        costs.multiply * results * depth
        + costs.worker_load * tile.down * tile.across * (tile.rows + tile.columns) * depth
        + costs.group_load * (tile.block_rows + tile.block_columns) * depth
        + costs.window_load * left_loads * (problem.windowed + 4 * (problem.width == 1))
        + costs.partial_sum * results * (tile.slices if tile.slices > 1 else 0)
        + costs.result * results
        + costs.feeder_tap * tile.block_rows * problem.depth * problem.feeder_taps * tile.fused
    )


def _resident_groups(problem: Problem, tile: Tile, target: Target) -> int:
    """How many fit a compute unit at once. It has registers for its busy items at 128 each."""
    # The registers that hold operands, for each row and column of the tile.
    in_flight = {"tensor": tile.unroll / 2, "direct": tile.unroll * 4, "shared": 3}[tile.core]
    registers = 24 + tile.sums + (tile.rows + tile.columns) * in_flight
    by_registers = target.vendor.busy_items * 128 / min(registers, tile.registers or 255) / tile.group_size
    by_local_memory = 4 * target.local_bytes / max(tile.local_bytes(problem), 1)
    return max(1, int(min(by_registers, by_local_memory)))
