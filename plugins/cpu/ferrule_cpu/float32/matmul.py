"""Matrix products: the form of their weights, and how the work is shared between threads."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ferrule.plugin import Node, Strided, Value
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.packing import Matrix, pack_computed, pack_constant, packed_weights, panel_width
from ferrule_cpu.float32.paired import paired_weights
from ferrule_cpu.float32.units import Target, Unit
from ferrule_cpu.plan import Plan, Pointer

#: Vector multiply-adds that pay for handing work to another thread.
_TASK_WORK = 8192
_SHARED_ROWS_COST = 1.15
_MOST_PIECES = 8
_PIECE_WORK = 65536
_PIECE_ROWS = 96
_PAIRED_PIECE = 512


@lru_cache(1024)
def _best_grid(threads: int, rows: int, row_size: int, columns: int, panel: int) -> tuple[int, int]:
    panels = -(-columns // panel)

    def cost(across: int) -> float:
        height = -(-rows // (threads // across)) * row_size
        width = max(
            min((i + 1) * panels // across * panel, columns) - i * panels // across * panel for i in range(across)
        )
        # Besides its arithmetic, each thread fetches its rows of one matrix and its columns of the other.
        # Threads that share rows also pass them between their caches, in this step and the next.
        return (height + 6) * (width + 8) * (1 if across == 1 else _SHARED_ROWS_COST)

    across = min(range(1, min(threads, panels) + 1), key=cost)
    return min(threads // across, rows), across


def pieces(plan: Plan, work: int, most: int) -> int:
    """Into how many tasks to cut each thread's share of `work` multiply-adds, so that a slow thread can be helped."""
    return 1 if plan.threads == 1 else max(1, min(most, _MOST_PIECES, work // (plan.threads * _PIECE_WORK)))


def task_grid(plan: Plan, rows: int, depth: int, columns: int, b: Matrix, row_size: int = 1) -> tuple[int, int]:
    """Into how many parts to cut a product's rows, which come in runs of `row_size`, and its panels."""
    if plan.threads == 1:
        return 1, 1
    # With few rows, the time goes to reading the weights.
    work = max(rows * row_size, 2) * depth * -(-columns // plan.lanes)
    down, across = _best_grid(max(1, min(plan.threads, work // _TASK_WORK)), rows, row_size, columns, b.panel)
    if across > 1:
        return down, across
    if 16 * depth * columns <= plan.kernels.cache_bytes:
        return down * pieces(plan, work, min(rows, rows * row_size // _PIECE_ROWS) // down), 1
    # A paired product scales its rows again in each piece.
    return down, pieces(plan, work, columns // (_PAIRED_PIECE if b.paired_depth else b.panel) if row_size == 1 else 1)


def product_rounds(plan: Plan, rows: int, depth: int, columns: int, down: int, row_size: int = 1) -> int:
    """The rounds of a product shared in `down` parts of rows. Each reads all the weights, so needs many rows."""
    work = rows * row_size * depth * -(-columns // plan.lanes)
    return plan.rounds(work, min(rows, rows * row_size // _PIECE_ROWS) // down)


def dense_weights(plan: Plan, node: Node, groups: int = 1) -> Matrix:
    """The weights of a convolution or of a product with one matrix."""
    weights, y = node.inputs[1], node.output
    # Where sizes are free, all plans take the form that suits many rows, so that the weights are held once.
    rows = math.inf if y.id in plan.graph.free else y.size // y.shape[-1]
    # A window is gathered in whole vectors of channels.
    is_gatherable = node.kind == "matmul" or weights.shape[2] % plan.lanes == 0
    if groups == 1 and is_gatherable and not node.exact and (paired := paired_weights(plan, weights, rows)):
        return paired
    panel = panel_width(plan, weights.shape[-1] // groups)
    return Matrix(packed_weights(plan, weights, panel, groups), panel)


def _packed_batch(plan: Plan, unit: Unit, panel: int) -> Pointer:
    b = unit.node.inputs[1]
    shape = (math.prod(b.shape[:-2]), *b.shape[-2:])
    if (data := b.data) is not None:
        return plan.packed(b, ("batch", panel), lambda: pack_constant(plan, data.reshape(shape), panel))
    if unit.view:
        if layout := Strided.of(unit.view).reshaped(shape):
            return pack_computed(plan, unit.view.inputs[0], layout, panel)
        plan.lower(unit.view)
    return pack_computed(plan, b, Strided.contiguous(shape), panel)


def lower_product(plan: Plan, unit: Unit, final: Target) -> None:
    a, b = unit.node.inputs[:2]
    shape = unit.node.outputs[0].shape
    depth, columns = b.shape[-2:]
    count, rows, pairs = 1, math.prod(shape[:-1]), None
    if b.size == depth * columns and not unit.view:
        matrix = dense_weights(plan, unit.node)
    else:
        panel = panel_width(plan, columns)
        matrix = Matrix(_packed_batch(plan, unit, panel), panel)
        if b.size != depth * columns:
            count, rows = rows // shape[-2], shape[-2]
            if a.shape[:-2] != b.shape[:-2]:
                numbers = (np.arange(math.prod(x.shape[:-2]), dtype=np.intp).reshape(x.shape[:-2]) for x in (a, b))
                pairs = np.ascontiguousarray(np.stack(np.broadcast_arrays(*numbers), -1))
    run_product(plan, a, matrix, (count, rows, columns, depth), Epilogue(unit), final, pairs)


def run_product(
    plan: Plan,
    a: Value,
    b: Matrix,
    sizes: tuple[int, ...],
    epilogue: Epilogue,
    final: Target,
    pairs: Pointer = None,
) -> None:
    """`sizes` are the number of matrices, and their rows, columns and depth."""
    count, rows, columns, depth = sizes
    target = epilogue.target(final)
    down, across = task_grid(plan, count * rows, depth, columns, b)
    numbers = (*sizes, depth, target.pitch, b.panel, b.paired_depth, across)
    rounds = product_rounds(plan, count * rows, depth, columns, down)
    plan.step("matmul", down * across, (a, b.pointer, target.pointer, pairs), numbers, b.scratch(rows), rounds)
    epilogue.add_to_step(plan)
    epilogue.finish(plan, final)
