"""The tiles of the `warpgroup` core, and how long each takes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ferrule_opencl.compiler.codegen.hopper import LOCAL_BYTES, ROW_BYTES, SLAB_DEPTH, WARPGROUP
from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.compiler.kernels.product.estimate import feeder_nanoseconds
from ferrule_opencl.compiler.kernels.product.problem import Problem
from ferrule_opencl.compiler.kernels.product.tiles import PANEL, Tile
from ferrule_opencl.compiler.target import Target

MOST_COLUMNS = 256
#: A compute unit's registers, and those that a multiplying work-item needs besides its sums.
REGISTERS, SPARE_REGISTERS = 65536, 40
#: Of each group's local memory: for the alignment, the gates, and the driver.
SPARE_BYTES = 3072
#: A ring with room for fewer stages than the first leaves the products waiting for loads.
LEAST_ROOM, MOST_STAGES = 3, 12
#: Rows of a warpgroup, warpgroups in a team, teams, and groups on a compute unit.
ARRANGEMENTS = (
    (64, 1, 1, 1),
    (64, 1, 1, 2),
    (64, 1, 2, 1),
    (64, 1, 3, 1),
    (128, 1, 2, 1),
    (64, 2, 1, 1),
    (128, 2, 1, 1),
    (64, 3, 1, 1),
    (64, 2, 2, 1),
)


class WarpgroupCosts(NamedTuple):
    """Nanoseconds on the scale of `estimate.py`, fitted to the times of some 400 tiles on an H200."""

    start: float
    #: For each slab: of a sum, of a byte, of the loader's loop, and of a row that is copied or gathered.
    product: float
    byte: float
    step: float
    copied_row: float
    gathered_row: float
    #: Gathering slows by this power of the loads in a chunk.
    gather_power: float
    #: For a block's results: in all, for each sum of a work-item, and again for each warpgroup of the team.
    block: float
    sum: float
    crowded_sum: float
    #: The share of that which a lone team's next products wait for.
    alone: float


COSTS = WarpgroupCosts(450, 0.0159, 0.00808, 80.7, 0.692, 5.8, 0.48, 368, 6.44, 17.6, 0.403)


@dataclass(frozen=True)
class WarpgroupTile(Tile):
    """A worker is a warpgroup, and `down` of them are a team. `unroll` is the number of stages in the ring."""

    teams: int = 1
    #: How many work-groups share a compute unit.
    resident: int = 1
    #: In a stage. Two halve the waits of a small tile, whose products are too short to hide them.
    slabs: int = 1

    @property
    def stages(self) -> int:
        return self.unroll

    @property
    def stage_bytes(self) -> int:
        return self.slabs * (self.block_rows + self.columns) * ROW_BYTES

    @property
    def ring_bytes(self) -> int:
        return self.stages * self.stage_bytes

    @property
    def group_size(self) -> int:
        return (1 + self.down * self.teams) * WARPGROUP

    @property
    def sums(self) -> int:
        return self.rows * self.columns // WARPGROUP

    def fits_a_chain(self, resident: int) -> bool:
        return self.resident == resident and self.down * self.teams == 1

    @property
    def label(self) -> str:
        return (
            f"warpgroup_{self.rows}x{self.columns}_{self.down}x{self.teams}x{self.resident}_s{self.stages}x{self.slabs}"
        )


def warpgroup_tile(
    rows: int, columns: int, down: int, teams: int, resident: int, steps: int, slabs: int = 1
) -> WarpgroupTile | None:
    """With as many stages as fit, or as the `steps` of a group can use. None if it does not fit a compute unit."""
    registers = min(REGISTERS // ((1 + down * teams) * WARPGROUP * resident) // 8 * 8, 255)
    room = (LOCAL_BYTES // resident - SPARE_BYTES) // (slabs * (rows * down + columns) * ROW_BYTES)
    if rows * columns // WARPGROUP + SPARE_REGISTERS > registers or room < LEAST_ROOM:
        return None
    stages = max(2, min(room, steps, MOST_STAGES))
    return WarpgroupTile("warpgroup", rows, columns, down, 1, 1, stages, False, registers, teams, resident, slabs)


def estimated_warpgroup_tiles(problem: Problem, target: Target) -> Iterator[tuple[Tile, float]]:
    if not (target.warpgroups and problem.in_slabs):
        return
    widths = range(PANEL, min(problem.columns + PANEL, MOST_COLUMNS + 1), PANEL)
    depth = ceil_div(problem.depth, SLAB_DEPTH)
    counts = (1, 2) if _is_copied(problem) and depth % 2 == 0 else (1,)
    for (rows, down, teams, resident), columns, slabs in itertools.product(ARRANGEMENTS, widths, counts):
        blocks = problem.batches * ceil_div(problem.rows, rows * down) * ceil_div(problem.columns, columns)
        each = ceil_div(blocks, target.compute_units * resident)
        tile = warpgroup_tile(rows, columns, down, teams, resident, each * depth // slabs, slabs)
        if tile and tile.group_size <= target.max_group and teams <= each:
            yield tile, _microseconds(problem, tile, target) + feeder_nanoseconds(problem, target) / 1000


def _is_copied(problem: Problem) -> bool:
    """Any other left matrix passes through the loading warpgroup's registers."""
    return problem.half_input and problem.width == 8


def _microseconds(problem: Problem, tile: WarpgroupTile, target: Target) -> float:
    """A slab takes about as long as the slowest of its products, its bytes and the loading warpgroup's own work."""
    blocks = ceil_div(tile.groups(problem), target.compute_units)
    gathered_row = COSTS.gathered_row * (8 / problem.width) ** COSTS.gather_power
    loading = COSTS.step / tile.slabs + tile.block_rows * (COSTS.copied_row if _is_copied(problem) else gathered_row)
    busy_share = min(1, tile.groups(problem) / target.compute_units)
    limits = (
        COSTS.product * tile.block_rows * tile.columns,
        COSTS.byte * tile.stage_bytes / tile.slabs * busy_share,
        loading / min(blocks, tile.resident),
    )
    products = ceil_div(problem.depth, SLAB_DEPTH) * sum(limit**3 for limit in limits) ** (1 / 3)
    results = COSTS.block + tile.sums * (COSTS.sum + COSTS.crowded_sum * tile.down)
    overlap = min(blocks, tile.teams * tile.resident)
    later = math.hypot(products, results / overlap) if overlap > 1 else products + results * COSTS.alone
    return (COSTS.start + products + results + (blocks - 1) * later) / 1000
