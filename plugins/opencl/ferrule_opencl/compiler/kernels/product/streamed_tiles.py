"""The tiles of the `streamed` core. The counts here follow what Mesa's compilers report for Mali and Adreno."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.compiler.kernels.product.problem import Problem
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from ferrule_opencl.compiler.target import Target

_SHAPES = ((1, 4), (2, 4), (4, 4), (6, 4), (7, 4), (8, 4), (1, 8), (2, 8), (3, 8), (4, 8), (1, 16), (2, 16))
#: For a loop's counter, its addresses, and what the results will need; and for adding up slices.
_SPARE_REGISTERS, _SLICES_REGISTERS = 12, 4
#: A compute unit of the Mali-G610 takes one load or store of sixteen work-items in each cycle, at about 1 GHz.
_ACCESSES_PER_MICROSECOND = 16_000


def streamed_tiles(problem: Problem, target: Target) -> Iterator[tuple[Tile, float]]:
    """Each with its microseconds."""
    limit, padded_columns = target.vendor.register_limit, ceil_div(problem.columns, 4) * 4
    assert limit
    steps = [min(problem.width, 4)]
    # An image gives four at a time.
    if problem.width >= 8 and problem.half_input and not target.prefers_images:
        steps.append(8)
    sizes = {target.group, max(target.group // 2, 1)}
    for (rows, columns), step in itertools.product(_SHAPES, steps):
        spare = limit - _registers(problem, rows, columns, step, target)
        if columns > padded_columns or spare < 0:
            continue
        slicings = (1, 2, 4, 8) if spare >= _SLICES_REGISTERS else (1,)
        for size, across, slices in itertools.product(sizes, (1, 2, 4, 8, 16, 32), slicings):
            down = size // (across * slices)
            if down and problem.depth % (step * slices) == 0:
                tile = Tile("streamed", rows, columns, down, across, slices, step)
                yield tile, _microseconds(problem, tile, target)


def _registers(problem: Problem, rows: int, columns: int, step: int, target: Target) -> int:
    # Of eight halves, only some are floats at a time.
    held = min(step, 6) * min(rows, columns)
    streamed = step if rows > columns else 8 if problem.halves and columns >= 8 else 4
    if target.half_arithmetic and problem.halves and problem.half_input and step >= 4:
        # Two to a register: every row, four loads of weights, and the products that have yet to join a sum.
        held, streamed = step * rows // 2, (16 if columns >= 8 else 8) + 2
    places = 3 * rows + 2 if problem.windowed else 0 if problem.even_rows else rows
    return rows * columns + held + streamed + places + _SPARE_REGISTERS


def _microseconds(problem: Problem, tile: Tile, target: Target) -> float:
    per_load = 8 if problem.halves and tile.columns % 8 == problem.columns % 8 == 0 else 4
    per_step = tile.rows + tile.unroll * tile.columns // per_load
    vectors = tile.rows * tile.columns // 4
    accesses = per_step * problem.depth // (tile.unroll * tile.slices) + vectors + tile.columns // 4
    if tile.slices > 1:
        # Through local memory, and with a barrier that is worth some more.
        accesses += 2 * vectors + 8
    # Fewer work-items than hide one another's waits take as long as that many.
    items = max(tile.groups(problem) * tile.group_size, target.busy_items)
    # What a group fetches beyond the cache only breaks ties.
    fetched = 1 / tile.block_rows + 1 / tile.block_columns
    return items * accesses * (1 + fetched / 8) / target.compute_units / _ACCESSES_PER_MICROSECOND
