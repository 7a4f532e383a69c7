"""The ways to split a product among work-items, and an estimate of how long each takes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from ferrule_opencl.codegen.sizes import ceil_div
from ferrule_opencl.kernels.product.left import staged_row_bytes
from ferrule_opencl.target import Target

WARP = 32


@dataclass(frozen=True)
class Problem:
    """All that the choice of a tile depends on. A free size is replaced by a typical one."""

    batches: int
    rows: int
    columns: int
    depth: int
    #: How many neighbours of the left matrix can be loaded at once.
    width: int
    floats: bool
    #: Whether the right matrix is weights that are stored as halves.
    halves: bool
    windowed: bool
    #: The taps of a depthwise convolution that the kernel could compute too, or 0.
    feeder_taps: int


@dataclass(frozen=True)
class Tile:
    """A worker, which is a work-item or for the tensor core a warp, computes `rows` by `columns` results.

    A work-group is `down` by `across` workers, `slices` times over: each slice sums its own part of the depth,
    which is how a small map fills a large device.
    """

    core: str
    rows: int
    columns: int
    down: int
    across: int
    slices: int
    #: The steps through the depth that a worker takes in each trip of its loop.
    unroll: int
    #: Whether the kernel computes the depthwise convolution before it.
    fused: bool = False
    registers: int = 128

    @property
    def block_rows(self) -> int:
        return self.rows * self.down

    @property
    def block_columns(self) -> int:
        return self.columns * self.across

    @property
    def group_size(self) -> int:
        return self.down * self.across * self.slices * (WARP if self.core == "tensor" else 1)

    @property
    def label(self) -> str:
        shape = f"{self.rows}x{self.columns}_{self.down}x{self.across}x{self.slices}_u{self.unroll}_r{self.registers}"
        return f"{'depthwise_' if self.fused else ''}{self.core}_{shape}"


@lru_cache(maxsize=1024)
def ranked_tiles(problem: Problem, target: Target) -> list[Tile]:
    """Every tile that suits the problem and the device, with the one that should be fastest first."""
    if not target.vendor.parallel_groups or not problem.floats:
        tiles = list(_serial_tiles(problem, target))
    elif problem.halves and target.tensor_cores and target.max_group >= WARP:
        tiles = list(_tensor_tiles(problem))
    else:
        tiles = [*_direct_tiles(problem, target), *(_shared_tiles() if target.vendor.fast_local_memory else ())]
    if problem.feeder_taps and target.vendor.fast_local_memory:
        tiles += [replace(tile, fused=True) for tile in tiles if _can_fuse(problem, tile)]
    if target.vendor.registers_option:
        tiles = [replace(tile, registers=r) for tile in tiles for r in _register_grants(tile)]
    fitting = [tile for tile in tiles if _fits(problem, tile, target)]
    return sorted(fitting, key=lambda tile: _cycles(problem, tile, target))


def _serial_tiles(problem: Problem, target: Target) -> Iterator[Tile]:
    for (rows, columns), down in itertools.product(((4, 16), (4, 8), (4, 4), (1, 16), (1, 4)), (16, 4, 1)):
        yield Tile("direct", rows, columns, down, 1, 1, 1)


def _direct_tiles(problem: Problem, target: Target) -> Iterator[Tile]:
    shapes = ((1, 4), (2, 4), (4, 4), (8, 4), (4, 8))
    sizes = {target.group, max(target.group // 2, 1)}
    for (rows, columns), size, across, down in itertools.product(
        shapes, sizes, (1, 4, 8, 16), (1, 2, 4, 8, 16, 32, 64)
    ):
        slices = size // (across * down)
        if rows * columns <= target.vendor.accumulators and slices and (across > 1 or min(problem.columns, size) <= 4):
            steps = ceil_div(problem.depth, slices * min(problem.width, 4))
            most = (4 if rows <= 2 else 2 if rows * columns <= 16 else 1) * (2 if problem.width == 1 else 1)
            if slices == 1 or (steps > 1 and slices <= 32):
                yield Tile("direct", rows, columns, down, across, slices, _even_unroll(steps, most))


def _shared_tiles() -> Iterator[Tile]:
    shapes = ((8, 8), (8, 4), (4, 4))
    groups = ((16, 16, 1), (32, 8, 1), (16, 8, 1), (8, 16, 1), (16, 8, 2), (8, 8, 1), (8, 8, 2), (8, 8, 4), (4, 8, 4))
    for (rows, columns), (down, across, slices), unroll in itertools.product(shapes, groups, (8, 16)):
        yield Tile("shared", rows, columns, down, across, slices, unroll)


def _tensor_tiles(problem: Problem) -> Iterator[Tile]:
    shapes = ((8, 32), (16, 32), (32, 32), (64, 32), (16, 64), (32, 64), (64, 64))
    for (rows, columns), warps, across, down in itertools.product(shapes, (4, 8), (1, 2, 4), (1, 2, 4, 8)):
        slices = warps // (across * down)
        if slices and (slices == 1 or problem.depth > 16 * slices):
            most = (
                2
                if problem.width == 1 and rows <= 16
                else 1
                if problem.width == 1
                else 5
                if rows + columns <= 48
                else 2
                if rows * columns <= 2048
                else 1
            )
            unroll = _even_unroll(ceil_div(problem.depth, 32 * slices), most)
            yield Tile("tensor", rows, columns, down, across, slices, unroll)


def _even_unroll(steps: int, most: int) -> int:
    """The least unrolling that takes as few trips as `most` would."""
    return ceil_div(steps, ceil_div(steps, most))


def _register_grants(tile: Tile) -> tuple[int, ...]:
    sums = tile.rows * tile.columns // (WARP if tile.core == "tensor" else 1)
    return (255,) if sums > 64 else (128, 255) if sums == 64 or tile.fused or tile.core == "tensor" else (128,)


def _can_fuse(problem: Problem, tile: Tile) -> bool:
    return tile.core == "direct" or (tile.core == "tensor" and problem.width == 8)


def _fits(problem: Problem, tile: Tile, target: Target) -> bool:
    local_bytes = 16 * tile.group_size if tile.slices > 1 else 0
    if tile.core == "shared":
        local_bytes += 8 * tile.unroll * tile.slices * (tile.block_rows + 4 + tile.block_columns)
    if tile.fused:
        local_bytes += tile.block_rows * staged_row_bytes(problem.depth, tile.core == "tensor")
    # Drivers keep a little local memory for themselves.
    return tile.group_size <= target.max_group and local_bytes <= max(target.local_bytes - 1024, 0)


def _cycles(problem: Problem, tile: Tile, target: Target) -> float:
    groups = problem.batches * ceil_div(problem.rows, tile.block_rows) * ceil_div(problem.columns, tile.block_columns)
    if not target.vendor.parallel_groups or not problem.floats:
        work = tile.down * (tile.rows * tile.columns / 4 + tile.rows + tile.columns / 4) + 4
        return ceil_div(groups, target.compute_units) * work
    step = {"tensor": 32, "direct": min(problem.width, 4), "shared": 1}[tile.core]
    trips = ceil_div(problem.depth, step * tile.unroll * tile.slices)
    depth = trips * step * tile.unroll * tile.slices
    per_unit = ceil_div(groups, target.compute_units)
    arithmetic = tile.block_rows * tile.block_columns * depth / (1024 if tile.core == "tensor" else 110)
    loads = (
        tile.down
        * tile.across
        * (tile.rows + tile.columns)
        * depth
        / {"tensor": 48, "direct": 32, "shared": 64}[tile.core]
    )
    traffic = (tile.block_rows + tile.block_columns) * depth * (2 if problem.halves else 4) / 30
    busy = per_unit * (
        max(arithmetic, loads, traffic)
        + 0.3 * (arithmetic + loads + traffic)
        + (tile.slices > 1) * tile.slices * tile.block_rows * tile.block_columns / 12
    )
    waits = ceil_div(per_unit * tile.group_size, 65536 // tile.registers) * (trips + 2) * 500
    feeder = 0.0
    if problem.feeder_taps:
        each = problem.depth * problem.feeder_taps / 12
        feeder = (
            per_unit * tile.block_rows * each + 600 * tile.block_rows * problem.depth / 8 / tile.group_size
            if tile.fused
            else 9000 + problem.rows * each / 2 / target.compute_units
        )
    return max(busy, waits) + 0.5 * min(busy, waits) + feeder
