"""The core for phones, whose GPUs have few registers and are bound by the number of their loads.

A work-item has the largest tile that its registers allow, because it holds only the smaller operand of a step and
streams the other past it. Its rows and columns are neighbours, so that one address serves each operand. Halves are
loaded eight at a time. The right matrix is packed weights.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.indexing import coordinates
from ferrule_opencl.compiler.codegen.numbers import lanes
from ferrule_opencl.compiler.codegen.sizes import divides, is_number
from ferrule_opencl.compiler.kernels.product import half_products, right
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.left import InMemory
from ferrule_opencl.compiler.kernels.product.problem import has_half_weights, row_pitch
from ferrule_opencl.compiler.kernels.product.results import Sums


class _Neighbours(Sums):
    """The sums of a work-item. Tiles that would pass the last row or column move back, and repeat some results."""

    def __init__(self, block: Block) -> None:
        tile = block.tile
        self.vectors = tile.columns // 4
        super().__init__(block, tile.rows * self.vectors, place=lambda _: ("", ""))
        self.rows_fit = is_number(block.rows) and block.rows >= tile.rows
        self.slice, down, across = coordinates(block.item, (tile.slices, tile.down, tile.across))
        row = f"{block.first_row} + {down} * {tile.rows}"
        if self.rows_fit and not divides(tile.block_rows, block.rows):
            row = f"min({row}, {block.rows - tile.rows})"
        column = f"{block.first_column} + {across} * {tile.columns}"
        if not block.has_whole_columns:
            column = f"min({column}, {right.packed_columns(block) - tile.columns})"
        self._first_row, self.first_column = map(block.kernel.index, (row, column))

    def row(self, number: int | str) -> str:
        row = f"{self._first_row} + {number}"
        return self._kernel.index(row if self.rows_fit else f"min({row}, {self._block.rows - 1})")

    def column(self, vector: int | str) -> str:
        return self._kernel.index(f"{self.first_column} + {vector} * 4")

    def _position(self, number: str) -> tuple[str, str]:
        if number.isdigit():
            row, vector = divmod(int(number), self.vectors)
            return self.row(row), self.column(vector)
        return self.row(f"{number} / {self.vectors}"), self.column(f"{number} % {self.vectors}")

    def _if_exists(self, column: str) -> AbstractContextManager[None]:
        return nullcontext() if divides(4, self._block.columns) else super()._if_exists(column)


class _Operands:
    """Loads for the step that starts at `depth`. They give floats, or halves as they are stored."""

    def __init__(self, block: Block, sums: _Neighbours, in_halves: bool) -> None:
        assert isinstance(block.left, InMemory)
        self._block, self._left, self._sums, self._in_halves = block, block.left, sums, in_halves
        self._pitch = row_pitch(block.kernel.step) if sums.rows_fit else None
        self._rows = [block.left.row(sums.row(row)) for row in range(1 if self._pitch else block.tile.rows)]
        self._weights = half_products.scaled_weights(block) if in_halves else right.packed_weights(block)
        in_eights = has_half_weights(block.kernel.step) and divides(8, block.tile.columns, block.columns)
        self.vectors_per_load = 2 if in_eights else 1
        self.depth = ""

    def left(self, row: int) -> list[str]:
        """The row's element for each position of the step."""
        kernel, width = self._block.kernel, self._block.tile.unroll
        load = access.load_halves if self._in_halves else access.load
        index, conditions = self._left.address(self._rows[0 if self._pitch else row], self._left.position(self.depth))

        def load_at(index: str) -> str:
            return load(kernel, self._left.x.tensor, index, width, shift=row * (self._pitch or 0))

        ctype = f"{'half' if self._in_halves else 'float'}{width if width > 1 else ''}"
        return lanes(access.load_if(kernel, conditions, load_at, kernel.index(index), ctype), width)

    def right(self, position: int, first_vector: int) -> list[str]:
        """The vectors of weights that one load gives."""
        block, load = self._block, access.load_halves if self._in_halves else access.load
        index = block.kernel.index(right.packed_index(block, self.depth, self._sums.first_column))
        shift = position * right.packed_columns(block) + 4 * first_vector
        loaded = load(block.kernel, self._weights, index, 4 * self.vectors_per_load, shift=shift)
        return [loaded] if self.vectors_per_load == 1 else [f"{loaded}.lo", f"{loaded}.hi"]


def multiply(block: Block) -> None:
    """`unroll` is the depth of a step, which one load of a row covers. The slices divide the steps evenly."""
    kernel, tile, sums = block.kernel, block.tile, _Neighbours(block)
    in_halves = half_products.suit(block) and tile.unroll >= half_products.RUN
    operands = _Operands(block, sums, in_halves)
    own_start = kernel.index(f"{sums.slice} * {tile.unroll}")
    step: Callable[[Block, _Neighbours, _Operands], None] = _holding_left
    if in_halves:
        step = _in_halves
    elif tile.rows > tile.columns:
        step = _holding_right
    with kernel.rolled(block.depth, tile.unroll * tile.slices) as start:
        operands.depth = kernel.index(f"{start} + {own_start}")
        step(block, sums, operands)
    if in_halves:
        half_products.scale_back(block, sums, [*map(sums.column, range(sums.vectors))])
    sums.store()


def _holding_left(block: Block, sums: _Neighbours, operands: _Operands) -> None:
    lefts = [*map(operands.left, range(block.tile.rows))]
    for position in range(block.tile.unroll):
        for first in range(0, sums.vectors, operands.vectors_per_load):
            for vector, weights in enumerate(operands.right(position, first), first):
                for row, left in enumerate(lefts):
                    block.kernel.line(f"{sums[row * sums.vectors + vector]} += {left[position]} * {weights};")


def _holding_right(block: Block, sums: _Neighbours, operands: _Operands) -> None:
    """For a tile of one vector."""
    rights = [operands.right(position, 0)[0] for position in range(block.tile.unroll)]
    for row in range(block.tile.rows):
        for element, weights in zip(operands.left(row), rights):
            block.kernel.line(f"{sums[row]} += {element} * {weights};")


def _in_halves(block: Block, sums: _Neighbours, operands: _Operands) -> None:
    """See `half_products.py`."""
    lefts, run = [*map(operands.left, range(block.tile.rows))], half_products.RUN
    for start in range(0, block.tile.unroll, run):
        for first in range(0, sums.vectors, operands.vectors_per_load):
            loads = [operands.right(start + position, first) for position in range(run)]
            for vector, weights in enumerate(zip(*loads), first):
                for row, left in enumerate(lefts):
                    total = " + ".join(f"{a} * {b}" for a, b in zip(left[start:], weights))
                    block.kernel.line(f"{sums[row * sums.vectors + vector]} += convert_float4({total});")
