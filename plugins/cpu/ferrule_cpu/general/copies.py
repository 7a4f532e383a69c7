"""`view`, `concat` and constant `pad`: all are one strided copy, or several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule.plugin import ConcatAttrs, Node, PadAttrs, Strided, Sym, Value, ViewAttrs, hint, same
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.types import is_plain
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import Length


class CopyAxis(NamedTuple):
    """C's `struct copy_axis`: a size, and the strides in bytes at which the axis is read and written."""

    size: Length
    read: Length
    write: Length


UNIT_AXIS = CopyAxis(1, 0, 0)


def _merged_axes(source: Strided, target: Strided, width: int) -> list[CopyAxis]:
    """The fewest axes that describe the copy, innermost first."""
    axes: list[CopyAxis] = []
    for size, read, write in zip(source.shape[::-1], source.strides[::-1], target.strides[::-1]):
        if same(size, 1):
            continue
        read, write = read * width, write * width
        inner = axes[-1] if axes else None
        if inner and same(read, inner.size * inner.read) and same(write, inner.size * inner.write):
            axes[-1] = CopyAxis(size * inner.size, inner.read, inner.write)
        else:
            axes.append(CopyAxis(size, read, write))
    return axes


def copy_strided(draft: Draft, x: Value, source: Strided, y: Value, target: Strided) -> None:
    """Copy the elements of `x` at `source` to those of `y` at `target`."""
    width: Length = x.dtype.itemsize
    pointers = {"source": (x, source.offset * width), "target": (y, target.offset * width)}
    axes = _merged_axes(source, target, width)
    # A run that is contiguous on both sides is one wide element.
    if axes and same(axes[0].read, width) and same(axes[0].write, width):
        width *= axes.pop(0).size
    if not axes:
        draft.step("copy", bytes=width, **pointers)
        return
    columns, rows = axes.pop(0), UNIT_AXIS
    if axes:
        # Tiling the axis that the source holds closest together uses whole cache lines on both sides.
        distances = [abs(hint(axis.read)) or math.inf for axis in axes]
        rows = axes.pop(distances.index(min(distances)))
    draft.step(
        "strided_copy",
        width=width,
        columns=columns._asdict(),
        rows=rows._asdict(),
        rank=len(axes),
        outer=[axis._asdict() for axis in axes],
        **pointers,
    )


def copy_view(draft: Draft, x: Value, source: Strided, y: Value) -> None:
    """Make `y` the elements of `x` at `source`, without a copy if they are contiguous there."""
    if source.is_contiguous:
        draft.alias(y, x, source.offset * x.dtype.itemsize)
    else:
        copy_strided(draft, x, source, y, Strided.contiguous(source.shape))


@lowers("view", when=is_plain)
def lower_view(draft: Draft, node: Node) -> None:
    if ViewAttrs.of(node).op == "reshape":
        draft.alias(node.output, node.inputs[0])
    else:
        copy_view(draft, node.inputs[0], Strided.of(node), node.output)


@lowers("concat", when=is_plain)
def lower_concat(draft: Draft, node: Node) -> None:
    y, axis = node.output, ConcatAttrs.of(node).axis
    outer, stride = math.prod(y.shape[:axis]), math.prod(y.shape[axis:])
    start = 0
    for x in node.inputs:
        shape = (outer, math.prod(x.shape[axis:]))
        copy_strided(draft, x, Strided.contiguous(shape), y, Strided(start, shape, (stride, 1)))
        start += shape[1]


def fill(draft: Draft, y: Value, target: Strided, value: Any) -> None:
    filler = Value(y.dtype, (1,), np.full(1, int(value) if isinstance(value, Sym) else value, y.dtype))
    copy_strided(draft, filler, Strided(0, target.shape, (0,) * len(target.shape)), y, target)


def pad_with(draft: Draft, x: Value, y: Value, pads: Sequence[tuple[Length, Length]], value: Any) -> None:
    strides = Strided.contiguous(y.shape).strides
    start = 0
    for axis, (before, after) in enumerate(pads):
        for place, size in ((0, before), (before + x.shape[axis], after)):
            if not same(size, 0):
                border = (*x.shape[:axis], size, *y.shape[axis + 1 :])
                fill(draft, y, Strided(start + place * strides[axis], border, strides), value)
        start += before * strides[axis]
    copy_strided(draft, x, Strided.contiguous(x.shape), y, Strided(start, x.shape, strides))


@lowers("pad", when=lambda node: is_plain(node) and PadAttrs.of(node).mode == "constant")
def lower_constant_pad(draft: Draft, node: Node) -> None:
    attrs = PadAttrs.of(node)
    pad_with(draft, node.inputs[0], node.output, attrs.pads, attrs.value)
