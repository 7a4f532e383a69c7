"""The core that multiplies halves on NVIDIA's tensor cores, with float sums.

`mma.m16n8k16` spreads its operands over the 32 lanes of a warp in a fixed pattern. A product does not care in which
order it goes through the depth or the columns, so the weights are packed in the order that makes the pattern
convenient: each lane loads eight neighbouring halves of a row, and ends with four neighbouring results. Nothing
passes through local memory. The weights are the instruction's 16 rows, and the product's rows are its 8 columns.
"""

from __future__ import annotations

import itertools

import numpy as np

from ferrule_opencl.compiler.codegen import access, ptx
from ferrule_opencl.compiler.codegen.blocks import BlockReader
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor
from ferrule_opencl.compiler.codegen.numbers import lanes
from ferrule_opencl.compiler.codegen.packing import by_group
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.left import Place
from ferrule_opencl.compiler.kernels.product.problem import has_half_input
from ferrule_opencl.compiler.kernels.product.results import Sums
from ferrule_opencl.compiler.kernels.product.tiles import PANEL, WARP
from ferrule_opencl.compiler.kernels.product.warp import BAND, Warp
from ferrule_opencl.compiler.rewrites import BlockMatrix

#: A warp takes a panel of weights in this many fragments.
FRAGMENTS = 4


def in_fragments(weights: np.ndarray, groups: int) -> np.ndarray:
    """Weights as [group, panel of columns, panel of depth, fragment (4), lane (32), half (8)]."""
    matrices = by_group(weights, groups, PANEL, PANEL)
    _, depth, columns = matrices.shape
    # In a panel, the depth is (lane % 4, fragment % 2, register // 2, half),
    # and the column is (lane // 4, fragment // 2, register % 2).
    split = matrices.reshape(groups, depth // PANEL, 4, 2, 2, 2, columns // PANEL, 8, 2, 2)
    return split.transpose(0, 6, 1, 8, 3, 7, 2, 4, 9, 5)


class _HalfWarp(Warp):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        block.kernel.need(ptx.MMA)
        self.weights = DeviceTensor(block.node.inputs[1], True, (in_fragments, (block.batches,)))
        self.padded_depth = ceil_div(block.depth, PANEL) * PANEL

    def start_of_panel(self, panel: str) -> str:
        """The index of the first weight in a panel of columns. Panels past the end repeat the last one."""
        panels = ceil_div(self._block.columns, PANEL)
        return f"({self._block.batch} * {panels} + min({panel}, {panels - 1})) * {self.padded_depth * PANEL}"

    def declare_sums(self) -> Sums:
        """For each band and panel, a lane has four columns of two neighbouring rows."""

        def place(number: str) -> tuple[str, str]:
            row = f"{self.first_row} + {number} / {2 * self.panels} * {BAND} + {self.lane} % 4 * 2 + {number} % 2"
            return row, f"{self.first_column} + {number} / 2 % {self.panels} * {PANEL} + {self.lane} / 4 * 4"

        return Sums(self._block, self.bands * self.panels * 2, place)

    def unpack(self, matrix: BlockMatrix, panel: int, depth: str) -> list[str]:
        """The fragments of a panel of weights in blocks. A lane's share is eight neighbours in each of four columns."""
        block, kernel = self._block, self._block.kernel
        reader = BlockReader(kernel, matrix.node)
        chunk = kernel.index(f"min({depth} / 8 + {self.lane} % 4, {block.depth // 8 - 1})")
        first = f"{block.first_column} + {self.first_column} + {panel * PANEL} + {self.lane} / 4 * 4"
        columns = [kernel.index(f"min({first} + {number}, {block.columns - 1})") for number in range(4)]
        weights = [[real for run in reader.chunk(column, chunk, 8) for real in run.reals()] for column in columns]
        fragments = []
        for pair, half in itertools.product(range(2), range(2)):
            registers = itertools.product((4 * half, 4 * half + 2), weights[2 * pair : 2 * pair + 2])
            elements = [element for at, of_column in registers for element in of_column[at : at + 2]]
            fragments.append(kernel.let("uint4", access.narrowed(kernel, elements)))
        return fragments

    def accumulate(self, sums: Sums, lefts: list[str], rights: list[list[str]]) -> None:
        """One panel of the depth, from eight halves for each band and the fragments of each panel of columns."""
        for half, band, panel, pair in itertools.product(range(2), range(self.bands), range(self.panels), range(2)):
            even, odd = (sums[(band * self.panels + panel) * 2 + row] for row in range(2))
            (low, high), (first, second) = ("xy", "zw")[pair], ("xy", "zw")[half]
            results = f"{even}.{low}, {odd}.{low}, {even}.{high}, {odd}.{high}"
            operands = f"{rights[panel][2 * pair + half]}, {lefts[band]}.{first}, {lefts[band]}.{second}"
            self._block.kernel.line(f"MMA({results}, {operands})")


def multiply(block: Block) -> None:
    kernel, tile, warp = block.kernel, block.tile, _HalfWarp(block)
    panels = (f"({block.first_column} + {warp.first_column}) / {PANEL} + {number}" for number in range(warp.panels))
    starts = [kernel.index(f"{warp.start_of_panel(panel)} + {warp.lane} * 8") for panel in panels]
    rows = [block.left_row(f"{warp.first_row} + {BAND * band} + {warp.lane} / 4") for band in range(warp.bands)]
    sums = warp.declare_sums()
    stride = tile.unroll * tile.slices * PANEL

    def fragments(start: str, depth: str) -> list[str]:
        depth = depth if divides(stride, warp.padded_depth) else f"min({depth}, {warp.padded_depth - PANEL})"
        places = (f"{start} + {depth} * {PANEL} + {8 * WARP * number}" for number in range(FRAGMENTS))
        return [access.load_bits(kernel, warp.weights, place, 8) for place in places]

    right = block.node.inputs[1]
    with kernel.loop(block.depth, step=stride, unroll=1) as first:
        # All of the loads come first, so that they are under way together.
        loaded = []
        for part in range(tile.unroll):
            depth = kernel.index(f"{first} + ({warp.slice} * {tile.unroll} + {part}) * {PANEL}")
            if isinstance(right, BlockMatrix):
                rights = [warp.unpack(right, panel, depth) for panel in range(warp.panels)]
            else:
                rights = [fragments(start, depth) for start in starts]
            loaded.append((load_left(block, rows, f"{depth} + {warp.lane} % 4 * 8", stride), rights))
        for lefts, rights in loaded:
            warp.accumulate(sums, lefts, rights)
    sums.store()


def load_left(block: Block, rows: list[Place], start: str, stride: int) -> list[str]:
    """Eight halves of each row. An input that is not stored that way is gathered and narrowed here."""
    kernel, left = block.kernel, block.left
    if block.tile.fused or (block.width == 8 and has_half_input(kernel.step)):
        whole = block.left_position(f"{start} + 0", stride, 8)
        return [left.load_bits(row, whole) for row in rows]
    width = min(block.width, 4)
    pieces = [block.left_position(f"{start} + {offset}", stride, width) for offset in range(0, 8, width)]
    gathered = [[e for piece in pieces for e in lanes(left.load(row, piece, width), width)] for row in rows]
    return [kernel.let("uint4", access.narrowed(kernel, elements)) for elements in gathered]
