"""`view`, `concat` and constant `pad`: all are one strided copy, or several."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrule.plugin import Node, Strided, Value
from ferrule_cpu.general.types import is_plain
from ferrule_cpu.plan import Plan
from ferrule_cpu.rules import lowers

#: What one tile reads and writes stays in the first-level cache.
TILE_BYTES = 8192
LINE_BYTES = 128
UNIT_AXIS = (1, 0, 0)


def _merged_axes(source: Strided, target: Strided, width: int) -> list[tuple[int, int, int]]:
    """Each axis as its size and its two strides in bytes, innermost first, on the fewest axes."""
    axes: list[tuple[int, int, int]] = []
    for size, read, write in zip(source.shape[::-1], source.strides[::-1], target.strides[::-1]):
        if size == 1:
            continue
        read, write = read * width, write * width
        if axes and (read, write) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
            inner, read, write = axes.pop()
            size *= inner
        axes.append((size, read, write))
    return axes


def copy_strided(plan: Plan, x: Value, source: Strided, y: Value, target: Strided) -> None:
    """Copy the elements of `x` at `source` to those of `y` at `target`."""
    width = x.dtype.itemsize
    pointers = [(x, source.offset * width), (y, target.offset * width)]
    axes = _merged_axes(source, target, width)
    if axes and axes[0][1:] == (width, width):
        width *= axes.pop(0)[0]
    if not axes:
        plan.step("copy", plan.tasks(width // 16), pointers, [width])
        return
    columns = axes.pop(0)
    # Tiling the axis that the source holds closest together uses whole cache lines on both sides.
    rows = min(axes, key=lambda axis: abs(axis[1]) or math.inf, default=UNIT_AXIS)
    if axes:
        axes.remove(rows)
    elements = max(TILE_BYTES // width, 1)
    is_transpose = 0 < abs(rows[1]) < abs(columns[1])
    least_rows = min(rows[0], max(LINE_BYTES // width, 1)) if is_transpose else 1
    tile_columns = min(columns[0], max(elements // least_rows, 1))
    tile_rows = min(rows[0], elements // tile_columns)
    tiles = math.prod(axis[0] for axis in axes) * -(-rows[0] // tile_rows) * -(-columns[0] // tile_columns)
    numbers = [width, tile_rows, tile_columns, tiles, *columns, *rows, len(axes), *(n for axis in axes for n in axis)]
    plan.step("strided_copy", plan.tasks(tiles, tile_rows * tile_columns * (1 + width // 16)), pointers, numbers)


def copy_view(plan: Plan, x: Value, source: Strided, y: Value) -> None:
    """Make `y` the elements of `x` at `source`, without a copy if they are contiguous there."""
    if source.is_contiguous:
        plan.alias(y, x, source.offset * x.dtype.itemsize)
    else:
        copy_strided(plan, x, source, y, Strided.contiguous(source.shape))


@lowers("view", when=is_plain)
def lower_view(plan: Plan, node: Node) -> None:
    if node.attrs["op"] == "reshape":
        plan.alias(node.output, node.inputs[0])
    else:
        copy_view(plan, node.inputs[0], Strided.of(node), node.output)


@lowers("concat", when=is_plain)
def lower_concat(plan: Plan, node: Node) -> None:
    y = node.output
    outer = math.prod(y.shape[: node.attrs["axis"]])
    start, stride = 0, y.size // outer
    for x in node.inputs:
        shape = (outer, x.size // outer)
        copy_strided(plan, x, Strided(0, shape, (shape[1], 1)), y, Strided(start, shape, (stride, 1)))
        start += shape[1]


def fill(plan: Plan, y: Value, target: Strided, value: float) -> None:
    filler = Value(y.dtype, (1,), np.full(1, value, y.dtype))
    copy_strided(plan, filler, Strided(0, target.shape, (0,) * len(target.shape)), y, target)


def pad_with(plan: Plan, x: Value, y: Value, pads: Sequence[tuple[int, int]], value: float) -> None:
    strides = Strided.contiguous(y.shape).strides
    start = 0
    for axis, (before, after) in enumerate(pads):
        for place, size in ((0, before), (before + x.shape[axis], after)):
            if size:
                border = (*x.shape[:axis], size, *y.shape[axis + 1 :])
                fill(plan, y, Strided(start + place * strides[axis], border, strides), value)
        start += before * strides[axis]
    copy_strided(plan, x, Strided.contiguous(x.shape), y, Strided(start, x.shape, strides))


@lowers("pad", when=lambda node: is_plain(node) and node.attrs["mode"] == "constant")
def lower_constant_pad(plan: Plan, node: Node) -> None:
    pad_with(plan, node.inputs[0], node.output, node.attrs["pads"], node.attrs["value"])
