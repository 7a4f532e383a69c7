"""The core that copies slabs of both matrices to local memory, for large float products on desktop GPUs."""

from __future__ import annotations

from typing import NamedTuple

from ferrule_opencl.compiler.codegen.indexing import paired_coordinates
from ferrule_opencl.compiler.codegen.numbers import lanes
from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.compiler.kernels.product import right
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.results import Sums

#: With no loop left between them, compilers move the next slab's loads down to its stores, and then wait for them.
UNROLL = 8


def multiply(block: Block) -> None:
    kernel, tile, item = block.kernel, block.tile, block.item
    y, x = map(kernel.index, paired_coordinates(item, tile.down, tile.across))
    own_slice = kernel.index(f"{item} / {tile.across * tile.down}")
    vectors = tile.columns // 4

    def place(number: str) -> tuple[str, str]:
        """Work-items interleave in runs of four rows and of four columns."""
        row = f"({number} / {4 * vectors} * {tile.down} + {y}) * 4 + {number} / {vectors} % 4"
        return row, f"({number} % {vectors} * {tile.across} + {x}) * 4"

    slabs = _Slabs(block)
    sums = Sums(block, tile.rows * vectors, place)
    slabs.keep(slabs.fetch("0"), "0")
    # While one slab is multiplied the next is fetched, for the other side of local memory.
    with kernel.loop(block.depth, step=slabs.depth, unroll=1) as start:
        side = kernel.index(f"{start} / {slabs.depth} % 2")
        last_start = (ceil_div(block.depth, slabs.depth) - 1) * slabs.depth
        fetched = slabs.fetch(kernel.index(f"min({start} + {slabs.depth}, {last_start})"))
        kernel.barrier()
        # Pointers, so that the offsets in the loop are constants of its instructions.
        position = kernel.index(f"{side} * {slabs.depth} + {own_slice} * {tile.unroll}")
        own_left = kernel.let("__local float4 *", f"{slabs.left} + ({position} * {slabs.left_pitch} + {y})")
        own_right = kernel.let("__local float4 *", f"{slabs.right} + ({position} * {slabs.right_pitch} + {x})")
        with kernel.loop(tile.unroll, unroll=min(tile.unroll, UNROLL)) as part:
            left_row = kernel.let("__local float4 *", f"{own_left} + {part} * {slabs.left_pitch}")
            right_row = kernel.let("__local float4 *", f"{own_right} + {part} * {slabs.right_pitch}")
            lefts = [kernel.let("float4", f"{left_row}[{vector * tile.down}]") for vector in range(tile.rows // 4)]
            rights = [kernel.let("float4", f"{right_row}[{vector * tile.across}]") for vector in range(vectors)]
            sums.add(f"{element} * {vector}" for left in lefts for element in lanes(left, 4) for vector in rights)
        slabs.keep(fetched, f"(1 - {side})")
    sums.store()


class _Entry(NamedTuple):
    """A place in a table that a work-group copies. `guard` goes before a store, in case it is past the end."""

    row: str
    column: str
    guard: str


class _Slabs:
    """Some of the depth of both matrices in local memory, each as [2 sides, depth, rows or columns]."""

    def __init__(self, block: Block) -> None:
        self._block, kernel, tile = block, block.kernel, block.tile
        self.depth, self._width = tile.unroll * tile.slices, min(block.width, 4)
        # The spare vector keeps the transposing stores in different banks.
        self.left_pitch = tile.block_rows // 4 + 1
        self.right_pitch = tile.block_columns // 4
        self.left = kernel.local_array("float4", 2 * self.depth * self.left_pitch, 16)
        self.right = kernel.local_array("float4", 2 * self.depth * self.right_pitch, 16)
        self._left_share = self._share_of(tile.block_rows, self.depth // self._width)
        self._right_share = self._share_of(self.depth, self.right_pitch)
        self._rows = [block.left_row(entry.row) for entry in self._left_share]
        self._columns = [block.right_column(f"{entry.column} * 4") for entry in self._right_share]

    def _share_of(self, rows: int, columns: int) -> list[_Entry]:
        """The entries of a table that this work-item copies, if all of the group's take turns."""
        kernel = self._block.kernel
        item = self._block.item
        size = self._block.tile.group_size
        total = rows * columns
        share = []
        for first in range(0, total, size):
            whole = first + size <= total
            entry = f"({item} + {first})" if whole else f"min({item} + {first}, {total - 1})"
            column = f"{item} % {columns}" if whole and size % columns == 0 else f"{entry} % {columns}"
            guard = "" if whole else f"if ({item} + {first} < {total}) "
            share.append(_Entry(kernel.index(f"{entry} / {columns}"), kernel.index(column), guard))
        return share

    def fetch(self, start: str) -> tuple[list[str], list[str]]:
        """Load this work-item's share of the slabs that begin at `start` in the depth."""
        block, lefts, rights = self._block, [], []
        for row, entry in zip(self._rows, self._left_share):
            position = block.left_position(f"{start} + {entry.column} * {self._width}", self.depth, self._width)
            lefts.append(block.left.load(row, position, self._width))
        for column, entry in zip(self._columns, self._right_share):
            depth, exists = block.in_depth(f"{start} + {entry.row}", self.depth, 1)
            rights.append(right.load(block, depth, column, exists))
        return lefts, rights

    def keep(self, fetched: tuple[list[str], list[str]], side: str) -> None:
        kernel, (lefts, rights) = self._block.kernel, fetched
        for loaded, (row, vector, guard) in zip(lefts, self._left_share):
            for lane, element in enumerate(lanes(loaded, self._width)):
                place = f"({side} * {self.depth} + {vector} * {self._width} + {lane}) * {4 * self.left_pitch} + {row}"
                kernel.line(f"{guard}((__local float *){self.left})[{place}] = {element};")
        for loaded, (position, vector, guard) in zip(rights, self._right_share):
            place = f"({side} * {self.depth} + {position}) * {self.right_pitch} + {vector}"
            kernel.line(f"{guard}{self.right}[{place}] = {loaded};")
