"""The direct core on bytes. A word takes the place of a float, and a dot product that of a multiplication."""

from __future__ import annotations

import itertools

from ferrule_opencl.compiler.codegen import dots
from ferrule_opencl.compiler.kernels.integer import grids
from ferrule_opencl.compiler.kernels.integer.operands import left_words, right_words
from ferrule_opencl.compiler.kernels.integer.sums import IntegerSums, weight_zeros
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.direct import Worker
from ferrule_opencl.compiler.kernels.product.integer_steps import direct_words
from ferrule_opencl.compiler.kernels.product.problem import problem_of

_ONES = f"(uint4)({dots.ONES})"


def multiply(block: Block) -> None:
    kernel, tile, worker = block.kernel, block.tile, Worker(block)
    layer, count = grids.layer_of(kernel), direct_words(problem_of(kernel.step), kernel.target)
    sums = IntegerSums(block, tile.rows * len(worker.columns), worker.place)
    row_totals = [kernel.variable("int") for _ in worker.rows if layer.has_weight_zeros]
    column_totals = [kernel.variable("int4") for _ in worker.columns if layer.weight_sums is None]
    step = 4 * count
    stride = tile.unroll * tile.slices * step
    with kernel.rolled(block.depth, stride) as first:
        # All of the loads come first, so that they are under way together.
        rounds = []
        for part in range(tile.unroll):
            start = kernel.index(f"{first} + ({worker.slice} * {tile.unroll} + {part}) * {step}")
            for word, of_rows in enumerate(zip(*left_words(block, worker.rows, start, count, stride))):
                rights = [right_words(block, f"{start} + {4 * word}", column, stride) for column in worker.columns]
                rounds.append(([f"(uint4)({left})" for left in of_rows], rights))
        for lefts, rights in rounds:
            for number, (left, right) in enumerate(itertools.product(lefts, rights)):
                kernel.line(f"{sums[number]} = {dots.dot_words(kernel, left, right, sums[number])};")
            for total, left in zip(row_totals, lefts):
                kernel.line(f"{total} = {dots.dot_words(kernel, left, _ONES, f'(int4)({total})')}.x;")
            for total, right in zip(column_totals, rights):
                kernel.line(f"{total} = {dots.dot_words(kernel, _ONES, right, total)};")
    _take_out_zeros(block, worker, sums, row_totals, column_totals)
    sums.store()


def _take_out_zeros(
    block: Block, worker: Worker, sums: IntegerSums, row_totals: list[str], column_totals: list[str]
) -> None:
    """What could not be summed ahead of time. Each slice takes out its own share."""
    kernel, vectors = block.kernel, len(worker.columns)
    for vector, column in enumerate(worker.columns if row_totals or column_totals else ()):
        zeros = weight_zeros(block, column)
        for row, total in enumerate(row_totals):
            kernel.line(f"{sums[row * vectors + vector]} -= {zeros} * {total};")
        if column_totals:
            weight_sums = f"{column_totals[vector]} - {zeros} * ({worker.slice} == 0 ? {block.depth} : 0)"
            share = kernel.let("int4", f"{grids.flipped_zero(kernel, grids.stored_zero(kernel))} * ({weight_sums})")
            for row in range(block.tile.rows):
                kernel.line(f"{sums[row * vectors + vector]} -= {share};")
