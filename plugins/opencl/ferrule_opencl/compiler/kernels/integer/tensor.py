"""The tensor core on bytes, with `mma.m16n8k32`. Its lanes end with the same results as they do on halves.

A lane loads two or four neighbouring words of a row, and each pair of those feeds one instruction.
"""

from __future__ import annotations

import itertools

import numpy as np

from ferrule_opencl.compiler.codegen import access, dots, ptx
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor
from ferrule_opencl.compiler.codegen.packing import by_group
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides
from ferrule_opencl.compiler.integer_nodes import as_signed
from ferrule_opencl.compiler.kernels.integer import grids
from ferrule_opencl.compiler.kernels.integer.operands import left_words
from ferrule_opencl.compiler.kernels.integer.sums import IntegerSums, weight_zeros
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.integer_steps import tensor_words
from ferrule_opencl.compiler.kernels.product.tiles import PANEL, WARP
from ferrule_opencl.compiler.kernels.product.warp import BAND, Warp

_FRAGMENT_BYTES = 16 * WARP


def in_fragments(weights: np.ndarray, groups: int, words: int) -> np.ndarray:
    """Signed weights as [group, panel of columns, step of the depth, instruction, pair, lane (32), byte (16)]."""
    step = 16 * words
    matrices = by_group(as_signed(weights), groups, step, PANEL)
    _, depth, columns = matrices.shape
    # In a step, the depth is (lane % 4, instruction, register // 2, byte).
    # In a panel, the column is (lane // 4, pair, register % 2).
    split = matrices.reshape(groups, depth // step, 4, words // 2, 2, 4, columns // PANEL, 8, 2, 2)
    return split.transpose(0, 6, 1, 3, 8, 7, 2, 4, 9, 5)


class _ByteWarp(Warp):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        kernel, tile = block.kernel, block.tile
        kernel.need(ptx.INTEGER_MMA)
        self.words = tensor_words(block.width, block.depth)
        self.step = 16 * self.words
        self.stride = tile.unroll * tile.slices * self.step
        self._padded_depth = ceil_div(block.depth, self.step) * self.step
        self._starts = [*map(self._start_of_panel, range(self.panels))]
        self.sums = IntegerSums(block, self.bands * self.panels * 2, self._place)
        #: For each band, the sums of a lane's two rows, twice over.
        self._row_totals = [
            kernel.variable("int4") for _ in range(self.bands) if grids.layer_of(kernel).has_weight_zeros
        ]

    def _start_of_panel(self, number: int) -> str:
        """The index of the lane's first weight. Panels past the end repeat the last one."""
        block, panels = self._block, ceil_div(self._block.columns, PANEL)
        panel = f"min(({block.first_column} + {self.first_column}) / {PANEL} + {number}, {panels - 1})"
        start = f"({block.batch} * {panels} + {panel}) * {self._padded_depth * PANEL}"
        return block.kernel.index(f"{start} + {self.lane} * 16")

    def _place(self, number: str) -> tuple[str, str]:
        """For each band and panel, a lane has four columns of two neighbouring rows."""
        row = f"{self.first_row} + {number} / {2 * self.panels} * {BAND} + {self.lane} % 4 * 2 + {number} % 2"
        return row, f"{self.first_column} + {number} / 2 % {self.panels} * {PANEL} + {self.lane} / 4 * 4"

    def _rows_at(self, band: int, panel: int) -> tuple[str, str]:
        first = (band * self.panels + panel) * 2
        return self.sums[first], self.sums[first + 1]

    def fragments(self, depth: str) -> list[list[str]]:
        """For each panel, those of one step. Past the end of the depth, the left words are 0."""
        block = self._block
        weights = DeviceTensor(block.node.inputs[1], packing=(in_fragments, (block.batches, self.words)))
        if not divides(self.stride, self._padded_depth):
            depth = f"min({depth}, {self._padded_depth - self.step})"
        offsets = [f"{depth} * {PANEL} + {_FRAGMENT_BYTES * number}" for number in range(self.words)]
        return [
            [access.load_word_vector(block.kernel, weights, f"{start} + {offset}", 4) for offset in offsets]
            for start in self._starts
        ]

    def accumulate(self, lefts: list[list[str]], rights: list[list[str]]) -> None:
        """One step of the depth."""
        kernel = self._block.kernel
        for word, band in itertools.product(range(0, self.words, 2), range(self.bands)):
            left = ", ".join(lefts[band][word : word + 2])
            for panel, pair in itertools.product(range(self.panels), range(2)):
                low, high = "xz"[pair], "yw"[pair]
                even, odd = self._rows_at(band, panel)
                results = f"{even}.{low}, {odd}.{low}, {even}.{high}, {odd}.{high}"
                kernel.line(f"INTEGER_MMA({results}, {rights[panel][word + pair]}, {left})")
            if self._row_totals:
                results = ", ".join(f"{self._row_totals[band]}.{lane}" for lane in "xyzw")
                kernel.line(f"INTEGER_MMA({results}, {kernel.let('uint4', dots.ONES)}, {left})")

    def take_out_weight_zeros(self) -> None:
        block = self._block
        for panel in range(self.panels if self._row_totals else 0):
            zeros = weight_zeros(block, block.right_column(self._place(f"{2 * panel}")[1]))
            for band, totals in enumerate(self._row_totals):
                for sums, lane in zip(self._rows_at(band, panel), "xy"):
                    block.kernel.line(f"{sums} -= {zeros} * {totals}.{lane};")


def multiply(block: Block) -> None:
    kernel, tile, warp = block.kernel, block.tile, _ByteWarp(block)
    rows = [block.left_row(f"{warp.first_row} + {BAND * band} + {warp.lane} / 4") for band in range(warp.bands)]
    with kernel.loop(block.depth, step=warp.stride, unroll=1) as first:
        # All of the loads come first, so that they are under way together.
        loaded = []
        for part in range(tile.unroll):
            depth = kernel.index(f"{first} + ({warp.slice} * {tile.unroll} + {part}) * {warp.step}")
            rights, start = warp.fragments(depth), f"{depth} + {warp.lane} % 4 * {4 * warp.words}"
            loaded.append((left_words(block, rows, start, warp.words, warp.stride), rights))
        for lefts, rights in loaded:
            warp.accumulate(lefts, rights)
    warp.take_out_weight_zeros()
    warp.sums.store()
