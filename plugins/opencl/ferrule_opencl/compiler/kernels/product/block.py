"""The block of results that one work-group computes."""

from __future__ import annotations

import math

from ferrule_opencl.compiler.codegen.indexing import coordinates
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import INT32, c_type
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides
from ferrule_opencl.compiler.integer_nodes import IntegerLayer
from ferrule_opencl.compiler.kernels.product import left
from ferrule_opencl.compiler.kernels.product.problem import sizes_of, vector_width
from ferrule_opencl.compiler.kernels.product.tiles import Tile


class Block:
    """Its sizes are ints, and its places are C expressions. Every core makes results in vectors of four columns."""

    def __init__(self, kernel: Kernel, tile: Tile) -> None:
        self.kernel, self.tile, self.node = kernel, tile, kernel.step.node
        #: Of the sums.
        self.dtype = INT32 if isinstance(self.node, IntegerLayer) else self.node.output.dtype
        self.vector_type = c_type(self.dtype, 4)
        self.batches, self.rows, self.columns, self.depth = sizes_of(kernel.step)
        self.width = vector_width(kernel.step)
        self.has_whole_columns = divides(tile.block_columns, self.columns)

        # Blocks that share rows come one after another, so that the rows are still in the cache.
        self.grid = (self.batches, ceil_div(self.rows, tile.block_rows), ceil_div(self.columns, tile.block_columns))
        self._launch()

    def _launch(self) -> None:
        group, self.item = self.kernel.launch_groups(math.prod(self.grid), self.tile.group_size)
        self.move_to(group)

    def move_to(self, number: str) -> None:
        kernel, tile = self.kernel, self.tile
        self.batch, down, across = map(kernel.index, coordinates(number, self.grid))
        self.first_row = kernel.index(f"{down} * {tile.block_rows}")
        self.first_column = kernel.index(f"{across} * {tile.block_columns}")
        self.left: left.Left
        if tile.fused:
            self.left = left.Depthwise(kernel, self.item, self.first_row, tile.block_rows, tile.on_tensor_cores)
        else:
            self.left = left.in_memory(kernel, self.batch)

    def row(self, row_in_block: str) -> str:
        """Rows past the end repeat the last one, and store the same results again.

        A branch around each store would make the loads of residuals wait for one another.
        """
        row = f"{self.first_row} + {row_in_block}"
        return self.kernel.index(row if divides(self.tile.block_rows, self.rows) else f"min({row}, {self.rows - 1})")

    def left_row(self, row_in_block: str) -> left.Place:
        return self.left.row(self.row(row_in_block))

    def right_column(self, column_in_block: str) -> str:
        """The first column of a vector. Vectors past the end repeat the last one."""
        column = f"{self.first_column} + {column_in_block}"
        last = ceil_div(self.columns, 4) * 4 - 4
        return self.kernel.index(column if self.has_whole_columns else f"min({column}, {last})")

    def in_depth(self, position: str, stride: int, width: int) -> tuple[str, str | None]:
        """For a loop that takes `stride` of the depth at a time: a position that exists, and whether this one does."""
        position = self.kernel.index(position)
        if divides(stride, self.depth):
            return position, None
        return self.kernel.index(f"min({position}, {self.depth - width})"), f"({position} < {self.depth})"

    def left_position(self, position: str, stride: int, width: int) -> left.Place:
        """As `in_depth`, for the left matrix, which is zero past the end."""
        depth, exists = self.in_depth(position, stride, width)
        return self.left.position(depth).only_if(exists)
