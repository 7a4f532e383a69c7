"""The tiles that suit a product and a device, in order of their estimated time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.compiler.kernels.product.estimate import microseconds
from ferrule_opencl.compiler.kernels.product.integer_steps import as_floats, for_bytes
from ferrule_opencl.compiler.kernels.product.problem import Problem
from ferrule_opencl.compiler.kernels.product.streamed_tiles import streamed_tiles
from ferrule_opencl.compiler.kernels.product.tiles import PANEL, WARP, Tile
from ferrule_opencl.compiler.kernels.product.warpgroup_tiles import estimated_warpgroup_tiles
from ferrule_opencl.compiler.target import Target, Vendor


def ranked_tiles(problem: Problem, target: Target) -> list[Tile]:
    return [tile for tile, _ in estimated_tiles(problem, target)]


@lru_cache(maxsize=8)
def estimated_tiles(problem: Problem, target: Target) -> list[tuple[Tile, float]]:
    """Each with its microseconds, quickest first."""
    if problem.integers:
        return for_bytes(estimated_tiles(as_floats(problem, target), target), problem, target)
    if target.vendor.register_limit and problem.packed_floats and not target.tensor_cores:
        return _fitting(streamed_tiles(problem, target), problem, target)
    if not target.vendor.parallel_groups or not problem.floats:
        tiles = list(_serial_tiles())
    elif problem.halves and target.tensor_cores and target.max_group >= 4 * WARP:
        tiles = list(_tensor_tiles(problem))
    else:
        tiles = [*_direct_tiles(problem, target), *(_shared_tiles() if target.vendor.fast_local_memory else ())]
    if problem.feeder_taps and target.vendor.fast_local_memory:
        tiles += [replace(tile, fused=True) for tile in tiles if _can_fuse(problem, tile)]
    estimates = _fitting(((tile, microseconds(problem, tile, target)) for tile in tiles), problem, target)
    return sorted([*estimates, *estimated_warpgroup_tiles(problem, target)], key=lambda pair: pair[1])


def _fitting(estimates: Iterable[tuple[Tile, float]], problem: Problem, target: Target) -> list[tuple[Tile, float]]:
    # Drivers keep a little local memory for themselves.
    room = max(target.local_bytes - 1024, 0)
    fitting = (
        (tile, time)
        for tile, time in estimates
        if tile.group_size <= target.max_group and tile.local_bytes(problem) <= room
    )
    return sorted(fitting, key=lambda pair: pair[1])


def _serial_tiles() -> Iterator[Tile]:
    for (rows, columns), down in itertools.product(((4, 16), (4, 8), (4, 4), (1, 16), (1, 4)), (16, 4, 1)):
        yield Tile("direct", rows, columns, down, 1, 1, 1)


def _direct_tiles(problem: Problem, target: Target) -> Iterator[Tile]:
    vendor, width = target.vendor, min(problem.width, 4)
    shapes = [(r, c) for r, c in ((1, 4), (2, 4), (4, 4), (8, 4), (4, 8)) if r * c <= vendor.accumulators]
    # Slices meet in local memory. Where that is slow, they pay only if the device would otherwise stand idle.
    fills_device = problem.batches * problem.rows * ceil_div(problem.columns, 4) >= target.busy_items
    most_slices = 1 if fills_device and not vendor.fast_local_memory else 32
    groups = itertools.product({target.group, max(target.group // 2, 1)}, (1, 2, 4, 8, 16, 32, 64), (1, 4, 8, 16))
    for (rows, columns), (size, down, across) in itertools.product(shapes, groups):
        slices = size // (across * down)
        is_needlessly_narrow = across == 1 and min(problem.columns, size) > 4
        if not 1 <= slices <= most_slices or is_needlessly_narrow:
            continue
        steps = ceil_div(problem.depth, slices * width)
        if slices == 1 or steps > 1:
            unroll = _even_unroll(steps, _most_direct_steps(rows, columns, width, vendor))
            yield Tile("direct", rows, columns, down, across, slices, unroll)


def _most_direct_steps(rows: int, columns: int, width: int, vendor: Vendor) -> int:
    """How many steps' operands a work-item loads at once. They share its registers with its sums and addresses."""
    worthwhile = (4 if rows <= 2 else 2 if rows * columns <= 16 else 1) * (2 if width == 1 else 1)
    if vendor.register_limit is None:
        return worthwhile
    spare = vendor.register_limit - rows * columns - 16
    return max(1, min(worthwhile, spare // ((rows + columns) * width)))


def _shared_tiles() -> Iterator[Tile]:
    shapes = ((8, 8), (8, 4), (4, 4))
    groups = ((16, 16, 1), (32, 8, 1), (16, 8, 1), (8, 16, 1), (16, 8, 2), (8, 8, 1), (8, 8, 2), (8, 8, 4), (4, 8, 4))
    for (rows, columns), (down, across, slices), unroll in itertools.product(shapes, groups, (8, 16)):
        # With the largest tile, a small group leaves a compute unit too few work-items to switch among, and so do the
        # registers that a deep slab takes.
        if rows * columns < 64 or (down * across * slices > 64 and unroll == 8):
            yield Tile("shared", rows, columns, down, across, slices, unroll, registers=None)


def _tensor_tiles(problem: Problem) -> Iterator[Tile]:
    shapes = ((8, 32), (16, 32), (32, 32), (64, 32), (16, 64), (32, 64), (48, 64), (32, 96), (64, 64))
    for (rows, columns), warps, across, down in itertools.product(shapes, (4, 8), (1, 2, 4), (1, 2, 4, 8)):
        slices = warps // (across * down)
        if slices == 1 or (slices and problem.depth > 16 * slices):
            if problem.width == 1:
                most = 2 if rows <= 16 else 1
            else:
                most = 5 if rows + columns <= 48 else 2 if rows * columns <= 2048 else 1
            unroll = _even_unroll(ceil_div(problem.depth, PANEL * slices), most)
            yield Tile("tensor", rows, columns, down, across, slices, unroll, registers=128 if rows < 32 else 255)


def _even_unroll(steps: int, most: int) -> int:
    """The least unrolling that takes as few trips as `most` would."""
    return ceil_div(steps, ceil_div(steps, most))


def _can_fuse(problem: Problem, tile: Tile) -> bool:
    return tile.core == "direct" or (tile.core == "tensor" and problem.width == 8)
