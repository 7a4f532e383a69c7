"""The core that multiplies halves with `wgmma`, on NVIDIA's compute capability 9.0.

A work-group stays on its compute unit and takes one block after another. Its first warpgroup only loads: it fills a
ring of stages in local memory, each with a slab or two of the depth, and runs as far ahead as the ring allows, into the
next block too. The other warpgroups multiply. They form teams that take turns at the blocks, so that one team's results
go through the fused nodes while the next keeps the tensor cores busy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ferrule_opencl.compiler.codegen import access, hopper
from ferrule_opencl.compiler.codegen.expression import fetch, finish
from ferrule_opencl.compiler.codegen.hopper import PRODUCT_DEPTH, PRODUCT_ROWS, ROW_BYTES, SLAB_DEPTH, WARPGROUP
from ferrule_opencl.compiler.codegen.indexing import offset_of
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32
from ferrule_opencl.compiler.codegen.packing import by_group
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, is_number
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.left import InMemory, Place
from ferrule_opencl.compiler.kernels.product.problem import has_half_input
from ferrule_opencl.compiler.kernels.product.tensor import load_left
from ferrule_opencl.compiler.kernels.product.tiles import PANEL, WARP
from ferrule_opencl.compiler.kernels.product.warpgroup_tiles import MOST_COLUMNS, SPARE_REGISTERS, WarpgroupTile

#: The rows that the loading warpgroup covers with one chunk each.
ROWS_AT_ONCE = WARPGROUP // 8
GATE_BYTES = 8


def in_slabs(weights: np.ndarray, groups: int) -> np.ndarray:
    """Weights as slabs [group, step of the depth, column], so that any tile's part of a step is one run of bytes.

    The columns of a panel are ordered so that each lane ends with eight neighbours. The last block may read on past its
    columns, and the zeros at the end keep that within the buffer.
    """
    matrices = by_group(weights, groups, SLAB_DEPTH, PANEL)
    _, depth, columns = matrices.shape
    # In a panel, the column is (lane % 4, row of the slab // 8, row % 2).
    split = matrices.reshape(groups * depth // SLAB_DEPTH, 8, 8, columns // PANEL, 4, 4, 2)
    chunks = np.ascontiguousarray(split.transpose(0, 3, 5, 4, 6, 1, 2)).view("V16").reshape(-1, 64)
    packed = np.zeros(matrices.size + MOST_COLUMNS * SLAB_DEPTH, weights.dtype)
    places = np.arange(64)
    np.take(chunks, places ^ places // 8, axis=1, out=packed[: matrices.size].view("V16").reshape(-1, 64), mode="clip")
    return packed


class MovingBlock(Block):
    """The block that a work-group is at, of the several that it takes."""

    tile: WarpgroupTile

    def _launch(self) -> None:
        self.count = math.prod(self.grid)
        most = self.kernel.target.compute_units * self.tile.resident
        self.groups = min(self.count, most) if is_number(self.count) else most
        self.group, self.item = self.kernel.launch_groups(self.groups, self.tile.group_size)

    def if_row_exists(self, row_in_block: str) -> list[str]:
        is_whole = divides(self.tile.block_rows, self.rows)
        return [] if is_whole else [f"({self.first_row} + {row_in_block} < {self.rows})"]


class _Ring:
    """The stages. Each has a gate that opens when it is full and one for when it is empty, and each team has one."""

    def __init__(self, block: MovingBlock) -> None:
        kernel, tile = self._kernel, self._tile = block.kernel, block.tile
        self.steps = ceil_div(block.depth, tile.slabs * SLAB_DEPTH)
        gates = 2 * tile.stages + tile.teams
        self.start = hopper.slabs(kernel, tile.ring_bytes + GATE_BYTES * gates)
        kernel.need(hopper.GATES)
        with kernel.block(f"if ({block.item} < {gates})"):
            loaders, warps = WARPGROUP + tile.slabs, tile.down * WARPGROUP // WARP
            kernel.line(f"make_gate({self.full(block.item)}, {block.item} < {tile.stages} ? {loaders} : {warps});")
            kernel.line("SHOW_TO_PRODUCTS")
        kernel.barrier()

    @contextmanager
    def loop(self, number: str) -> Iterator[tuple[str, str, str]]:
        """Through the group's block with this number. Gives the step, its stage, and the parity of that one's phase."""
        kernel, stages = self._kernel, self._tile.stages
        earlier = kernel.let("uint", f"{number} * {self.steps}")
        stage, parity = (kernel.variable("uint", at) for at in (f"{earlier} % {stages}", f"{earlier} / {stages} % 2"))
        with kernel.loop(self.steps, unroll=1) as step:
            yield step, stage, parity
            kernel.line(f"{parity} ^= {stage} == {stages - 1}; {stage} = {stage} == {stages - 1} ? 0 : {stage} + 1;")

    def left(self, slab: int) -> int:
        """Where a slab starts within its stage."""
        return slab * (self._tile.block_rows + self._tile.columns) * ROW_BYTES

    def right(self, slab: int) -> int:
        return self.left(slab) + self._tile.block_rows * ROW_BYTES

    def at(self, stage: str, offset: int) -> str:
        return f"{self.start} + {stage} * {self._tile.stage_bytes} + {offset}"

    def full(self, stage: str) -> str:
        return f"{self.start} + {self._tile.ring_bytes} + ({stage}) * {GATE_BYTES}"

    def empty(self, stage: str) -> str:
        return self.full(f"{self._tile.stages} + {stage}")

    def turn(self, team: str) -> str:
        return self.full(f"{2 * self._tile.stages} + {team}")


def write(kernel: Kernel, tile: WarpgroupTile) -> None:
    block = MovingBlock(kernel, tile)
    kernel.can_chain, kernel.least_registers = tile.fits_a_chain(tile.resident), tile.sums + SPARE_REGISTERS
    ring = _Ring(block)
    role = kernel.let("int", f"uniform({block.item} / {WARPGROUP})")
    own_blocks = kernel.index(f"({block.count} - {block.group} + {block.groups - 1}) / {block.groups}")
    with kernel.block(f"if ({role} == 0)"):
        _Loader(block, ring).load(own_blocks)
    with kernel.block("else"):
        team = kernel.index(f"({role} - 1) / {tile.down}")
        first_row = kernel.index(f"({role} - 1) % {tile.down} * {tile.rows}")
        with kernel.loop(own_blocks, team, tile.teams, unroll=1) as number:
            block.move_to(kernel.index(f"{block.group} + {number} * {block.groups}"))
            sums = _Sums(block, first_row)
            _multiply(block, ring, sums, number, team)
            sums.store()


class _Loader:
    """Each work-item takes one chunk of every sixteenth row of the left matrix. A slab of weights is one copy."""

    def __init__(self, block: MovingBlock, ring: _Ring) -> None:
        self._block, self._kernel, self._ring = block, block.kernel, ring
        self._weights = DeviceTensor(block.node.inputs[1], True, (in_slabs, (block.batches,)))
        self._chunk = hopper.own_chunk(block.kernel, block.item)

    def load(self, blocks: str) -> None:
        block, kernel, ring, item = self._block, self._kernel, self._ring, self._block.item
        # The first weights set out at once. In a chain, that is while the stage before is still at work.
        early = min(ring.steps, block.tile.stages)
        with kernel.block(f"if ({item} < {early} && {blocks} > 0)"):
            block.move_to(block.group)
            self._copy_weights(item, item)
        if all(bias.data is not None for bias in block.node.inputs[2:]):
            kernel.await_inputs(WARPGROUP)
        with kernel.loop(blocks, unroll=1) as number:
            block.move_to(kernel.index(f"{block.group} + {number} * {block.groups}"))
            rows = [f"{first} + {item} / 8" for first in range(0, block.tile.block_rows, ROWS_AT_ONCE)]
            places = {row: block.left_row(row) for row in rows}
            with ring.loop(number) as (step, stage, parity):
                kernel.line(f"await_gate({ring.empty(stage)}, {parity} ^ 1);")
                # The warps take turns, so that none falls behind.
                with kernel.block(f"if ({item} == {step} % 4 * {WARP} && ({number} > 0 || {step} >= {early}))"):
                    self._copy_weights(step, stage)
                self._fill_left(places, step, stage)
        kernel.line("COMMIT_COPIES AWAIT_COPIES(0)")

    def _copy_weights(self, step: str, stage: str) -> None:
        block, ring, tile = self._block, self._ring, self._block.tile
        pitch = ceil_div(block.columns, PANEL) * PANEL * SLAB_DEPTH
        strides = (ring.steps * tile.slabs * pitch, tile.slabs * pitch, SLAB_DEPTH)
        for slab in range(tile.slabs):
            start = offset_of((block.batch, step, block.first_column), strides, slab * pitch)
            ends = f"{ring.at(stage, ring.right(slab))}, {access.address(self._kernel, self._weights, start)}"
            self._kernel.line(f"copy_and_arrive({ends}, {tile.columns * ROW_BYTES}, {ring.full(stage)});")

    def _fill_left(self, rows: dict[str, Place], step: str, stage: str) -> None:
        block, kernel, ring, slabs = self._block, self._kernel, self._ring, self._block.tile.slabs
        copies = block.width == 8 and has_half_input(kernel.step)
        for slab in range(slabs):
            first = kernel.let("uint", f"{ring.at(stage, ring.left(slab))} + {self._chunk}")
            targets = [f"{first} + {row * ROWS_AT_ONCE * ROW_BYTES}" for row in range(len(rows))]
            depth = f"({step} * {slabs} + {slab}) * {SLAB_DEPTH} + {block.item} % 8 * 8"
            if copies:
                _copy_chunks(block, rows, depth, targets)
            else:
                for target, bits in zip(targets, load_left(block, [*rows.values()], depth, SLAB_DEPTH)):
                    kernel.line(f"store_chunk({target}, {bits});")
        gate = ring.full(stage)
        kernel.line(f"arrive_after_copies({gate});" if copies else f"arrive({gate}, true);")


def _copy_chunks(block: MovingBlock, rows: dict[str, Place], depth: str, targets: list[str]) -> None:
    """Rows past the end are zeros. Copies bypass the first cache, so repeating the last row would crowd its line."""
    kernel, left = block.kernel, block.left
    assert isinstance(left, InMemory)
    position = block.left_position(depth, SLAB_DEPTH, 8)
    for (row, place), target in zip(rows.items(), targets):
        index, conditions = left.address(place, position)
        exists = kernel.let("bool", " & ".join([*conditions, *block.if_row_exists(row)]) or "true")
        source = access.address(kernel, left.x.tensor, f"{exists} ? {index} : 0" if conditions else index)
        kernel.line(f"copy_chunk({target}, {source}, {exists});")


def _multiply(block: MovingBlock, ring: _Ring, sums: _Sums, number: str, team: str) -> None:
    kernel, tile = block.kernel, block.tile
    kernel.need(hopper.product_of_slabs(tile.columns))
    leads = kernel.let("bool", f"{block.item} % {WARP} == 0")
    if tile.teams > 1:
        # A gate tells only two phases apart, so a team must not look at the ring before the team ahead is through.
        kernel.line(f"await_gate({ring.turn(team)}, ({number} / {tile.teams} + ({team} == 0)) % 2);")
    last_stage = kernel.variable("uint")
    sums.pin()
    first_stage = hopper.described(kernel, ring.start)
    depths = range(0, min(block.depth, SLAB_DEPTH), PRODUCT_DEPTH)
    with ring.loop(number) as (step, stage, parity):
        start = kernel.let("uint", f"{first_stage} + {stage} * {tile.stage_bytes // 16}")
        own_rows = kernel.let("uint", f"{start} + {sums.first_row} * {ROW_BYTES // 16}")
        kernel.line(f"await_gate({ring.full(stage)}, {parity});")
        kernel.line("SHOW_TO_PRODUCTS BEGIN_PRODUCTS")
        for slab, depth, (band, array) in itertools.product(range(tile.slabs), depths, enumerate(sums.arrays)):
            left = f"{own_rows} + {(ring.left(slab) + band * PRODUCT_ROWS * ROW_BYTES + 2 * depth) // 16}"
            right = f"{start} + {(ring.right(slab) + 2 * depth) // 16}"
            kernel.line(f"PRODUCT_{tile.columns}({array}, {left}, {right}, 1)")
        kernel.line("COMMIT_PRODUCTS AWAIT_PRODUCTS(1)")
        kernel.line(f"arrive({ring.empty(last_stage)}, {leads} && {step} > 0);")
        kernel.line(f"{last_stage} = {stage};")
    if tile.teams > 1:
        kernel.line(f"arrive({ring.turn(f'({team} + 1) % {tile.teams}')}, {leads});")
    kernel.line("AWAIT_PRODUCTS(0)")
    sums.pin()
    kernel.line(f"arrive({ring.empty(last_stage)}, {leads});")


class _Sums:
    """An array for each 64 rows of a warpgroup. In each panel, a lane has eight neighbouring columns of two rows.

    They start as the bias, whose loads then pass while the team waits for its turn.
    """

    def __init__(self, block: MovingBlock, first_row: str) -> None:
        self._block, self.first_row = block, first_row
        kernel, tile = block.kernel, block.tile
        first = kernel.index(f"{block.first_column} + {block.item} % 4 * 8")
        self._columns = [kernel.index(f"{first} + {panel}") for panel in range(0, tile.columns, PANEL)]
        biases = map(self._bias, self._columns)
        initial = [each for bias in biases for pair in range(0, 8, 2) for each in bias[pair : pair + 2] * 2]
        self.arrays = [kernel.fresh("sums") for _ in range(tile.rows // PRODUCT_ROWS)]
        for array in self.arrays:
            kernel.line(f"float {array}[{len(initial)}] = {{{', '.join(initial)}}};")

    def pin(self) -> None:
        hopper.pin(self._block.kernel, self.arrays, self._block.tile.columns // 2)

    def _existing(self, column: str) -> str:
        block = self._block
        return column if block.has_whole_columns else block.kernel.index(f"min({column}, {block.columns - 8})")

    def _bias(self, column: str) -> list[str]:
        block, node = self._block, self._block.node
        if len(node.inputs) < 3:
            return ["0.0f"] * 8
        channel = offset_of([block.batch], [block.columns], self._existing(column))
        return fetch(block.kernel, node.inputs[2], channel, 8)

    def store(self) -> None:
        """A band's results are all found before any is stored, so that no load has to wait for a store."""
        block, kernel, item = self._block, self._block.kernel, self._block.item
        own_row = kernel.index(f"{self.first_row} + {item} % {WARPGROUP} / {WARP} * 16 + {item} % {WARP} / 4")
        result, strides = kernel.step.storage.tensor(kernel.step.result), (block.columns, block.node.output.shape[-1])
        for band, array in enumerate(self.arrays):
            finished = []
            for (panel, column), lower in itertools.product(enumerate(self._columns), range(2)):
                row = f"{own_row} + {band * PRODUCT_ROWS + 8 * lower}"
                index = kernel.index(offset_of((block.batch, block.row(row)), strides, self._existing(column)))
                sums = [f"{array}[{16 * panel + 4 * (n // 2) + 2 * lower + n % 2}]" for n in range(8)]
                exists = block.if_row_exists(row) + (
                    [] if block.has_whole_columns else [f"({column} < {block.columns})"]
                )
                finished.append((index, finish(kernel, index, sums), exists))
            for index, results, exists in finished:
                if exists and result.value.dtype == FLOAT32:
                    # Or the compiler would move their loads into the branch.
                    results = [kernel.variable("float", each) for each in results]
                    kernel.line(" ".join(f"PIN({each})" for each in results))
                with kernel.block(f"if ({' & '.join(exists)})" if exists else ""):
                    access.store(kernel, result, index, results)
