"""Matrix products: how weights are packed, and how the work is shared between threads."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ferrule.plugin import Strided, Value
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.units import Target, Unit
from ferrule_cpu.plan import Plan, Pointer

#: Vector multiply-adds that pay for handing work to another thread.
_TASK_WORK = 8192
_SHARED_ROWS_COST = 1.15
_MOST_PIECES = 8
_PIECE_WORK = 65536
_PIECE_ROWS = 96
#: With `memory="low"`, weights of this many bytes are packed again in each run, and no packed copy is kept.
_WORTH_SAVING = 256 * 1024


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def panel_width(plan: Plan, columns: int) -> int:
    """The columns in a panel: as many as the registers hold, unless that leaves a last panel of one vector."""
    vectors = -(-columns // plan.lanes)
    best = 4 if plan.kernels.registers == 32 else 2
    if vectors <= best:
        return vectors * plan.lanes
    if vectors % best and (vectors % 3 == 0 or (vectors % best == 1 and vectors % 3 == 2)):
        best = 3
    return best * plan.lanes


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


def task_grid(plan: Plan, rows: int, depth: int, columns: int, panel: int, row_size: int = 1) -> tuple[int, int]:
    """Into how many parts to cut a product's rows, which come in runs of `row_size`, and its panels."""
    if plan.threads == 1:
        return 1, 1
    # With few rows, the time goes to reading the weights.
    work = max(rows * row_size, 2) * depth * -(-columns // plan.lanes)
    down, across = _best_grid(max(1, min(plan.threads, work // _TASK_WORK)), rows, row_size, columns, panel)
    if across > 1:
        return down, across
    if 16 * depth * columns <= plan.kernels.cache_bytes:
        return down * pieces(plan, work, min(rows, rows * row_size // _PIECE_ROWS) // down), 1
    return down, pieces(plan, work, columns // panel if row_size == 1 else 1)


def write_panels(packed: np.ndarray, matrix: np.ndarray, panel: int, lanes: int) -> None:
    """Lay out `matrix`, whose last axis is its columns, in the zeros of `packed`."""
    depth, columns = math.prod(matrix.shape[:-1]), matrix.shape[-1]
    for left in range(0, columns, panel):
        count = min(panel, columns - left)
        width = round_up(count, lanes)
        rows = packed[left * depth : (left + width) * depth].reshape(*matrix.shape[:-1], width)
        rows[..., :count] = matrix[..., left : left + count]


def pack_constant(plan: Plan, matrices: np.ndarray, panel: int) -> np.ndarray:
    """Pack the matrices along the first axis, one after another."""
    size = math.prod(matrices.shape[1:-1]) * round_up(matrices.shape[-1], plan.lanes)
    packed = plan.weights.zeros(len(matrices) * size)
    for index, matrix in enumerate(matrices):
        write_panels(packed[index * size : (index + 1) * size], matrix, panel, plan.lanes)
    return packed


def pack_computed(plan: Plan, source: Value | np.ndarray, layout: Strided, panel: int) -> Value:
    """Add a step that packs matrices, which `layout` finds in `source` as [matrix, row, column]."""
    count, depth, columns = layout.shape
    packed = plan.temporary(4 * count * depth * round_up(columns, plan.lanes))
    tasks = plan.tasks(count * -(-columns // panel), depth * panel // 4)
    start = (source, 4 * layout.offset) if isinstance(source, Value) else source.reshape(-1)[layout.offset :]
    plan.step("pack", tasks, [start, packed], [*layout.shape, *layout.strides, panel])
    return packed


def _in_place(weights: np.ndarray) -> tuple[np.ndarray, Strided] | None:
    """Weights as a contiguous array and a matrix in it, if their output channels come last or first in memory."""
    columns = weights.shape[-1]
    depth, turned = weights.size // columns, np.moveaxis(weights, -1, 0)
    for array, strides in ((weights, (0, columns, 1)), (turned, (0, 1, depth))):
        if array.flags.c_contiguous and array.flags.aligned:
            return array, Strided(0, (1, depth, columns), strides)
    return None


def packed_weights(plan: Plan, weights: Value, panel: int, groups: int = 1) -> Pointer:
    """Weights whose last axis is the output channel, as one packed matrix for each group."""
    data, columns = weights.data, weights.shape[-1] // groups
    if data is None:
        layout = Strided(0, (groups, weights.size // weights.shape[-1], columns), (columns, weights.shape[-1], 1))
        return pack_computed(plan, weights, layout, panel)

    if plan.memory == "low" and groups == 1 and data.nbytes >= _WORTH_SAVING and (found := _in_place(data)):
        return pack_computed(plan, *found, panel)

    def pack() -> np.ndarray:
        return pack_constant(plan, np.moveaxis(data.reshape(*data.shape[:-1], groups, columns), -2, 0), panel)

    return plan.packed(weights, ("panels", panel, groups), pack)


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
    panel = panel_width(plan, columns)
    count, rows, pairs = 1, math.prod(shape[:-1]), None
    if b.size == depth * columns and not unit.view:
        packed = packed_weights(plan, b, panel)
    else:
        packed = _packed_batch(plan, unit, panel)
        if b.size != depth * columns:
            count, rows = rows // shape[-2], shape[-2]
            if a.shape[:-2] != b.shape[:-2]:
                numbers = (np.arange(math.prod(x.shape[:-2]), dtype=np.intp).reshape(x.shape[:-2]) for x in (a, b))
                pairs = np.ascontiguousarray(np.stack(np.broadcast_arrays(*numbers), -1))
    run_product(plan, a, packed, (count, rows, columns, depth), Epilogue(unit), final, pairs)


def run_product(
    plan: Plan,
    a: Value,
    packed: Pointer,
    sizes: tuple[int, ...],
    epilogue: Epilogue,
    final: Target,
    pairs: Pointer = None,
) -> None:
    """`sizes` are the number of matrices, and their rows, columns and depth."""
    count, rows, columns, depth = sizes
    panel, target = panel_width(plan, columns), epilogue.target(final)
    down, across = task_grid(plan, count * rows, depth, columns, panel)
    plan.step("matmul", down * across, (a, packed, target.pointer, pairs), (*sizes, depth, target.pitch, panel, across))
    epilogue.add_to_step(plan)
    epilogue.finish(plan, final)
