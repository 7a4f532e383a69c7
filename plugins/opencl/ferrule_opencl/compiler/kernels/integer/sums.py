"""A work-item's sums of a product of bytes."""

from __future__ import annotations

from ferrule_opencl.compiler.codegen.expression import finish
from ferrule_opencl.compiler.codegen.indexing import offset_of
from ferrule_opencl.compiler.codegen.numbers import INT32, vector_of
from ferrule_opencl.compiler.codegen.sizes import divides
from ferrule_opencl.compiler.kernels.integer import grids
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.results import Sums


class IntegerSums(Sums):
    def _results(self, row: str, column: str, sums: list[str]) -> list[str]:
        kernel, index = self._kernel, self._index(row, column)
        channel = _channel(self._block, column)
        exact = grids.without_input_zero(kernel, sums, channel, index)
        return finish(kernel, index, grids.rescaled(kernel, exact, channel, index))


def _channel(block: Block, column: str) -> str:
    return column if block.node.kind == "matmul" else offset_of([block.batch], [block.columns], column)


def weight_zeros(block: Block, column: str) -> str:
    """An int4 variable with those of the columns from one that `Block.right_column` gave."""
    kernel = block.kernel
    zeros = grids.layer_of(kernel).weight_zeros
    if zeros.size == 1 or divides(4, block.columns):
        elements = grids.by_channel(kernel, zeros, _channel(block, column), 4)
    else:
        columns = (f"min({column} + {lane}, {block.columns - 1})" for lane in range(4))
        elements = [grids.by_channel(kernel, zeros, _channel(block, each), 1)[0] for each in columns]
    return kernel.let("int4", vector_of(elements, INT32))
