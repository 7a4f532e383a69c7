"""Kinds that follow a table for each axis: `resize`, and `pad` from the tensor's own values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ferrule.plugin import Node, PadAttrs, ResizeAttrs, Value, is_symbolic, larger, same
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.parts import channel_starts
from ferrule_cpu.general.types import FLOAT32, INT32, is_plain
from ferrule_cpu.native import enum
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import Length
from ferrule_cpu.structs import Members, Pointer, constant_struct


class Taps(NamedTuple):
    """How one axis changes. The tables are [new_size, each]."""

    axis: int
    size: Length
    new_size: Length
    indices: Pointer
    weights: Pointer = None
    each: Length = 1

    @property
    def members(self) -> Members:
        return {"size": self.size, "new_size": self.new_size, "count": self.each}


class Sweep(NamedTuple):
    """A pass that changes the two middle axes of [outer, down.size, across.size, inner]."""

    x: Value
    y: Value
    outer: Length
    inner: Length
    down: Taps
    across: Taps


UNCHANGED = Taps(-1, 1, 1, np.zeros((1, 1), np.int32), np.ones((1, 1), np.float32))


def _reach(attrs: ResizeAttrs, size: Length, new_size: Length, scale: float | None) -> Length:
    """The samples that a blend reads on each side. Antialiasing widens it by the factor that the axis shrinks."""
    reach = 2 if attrs.mode == "cubic" else 1
    if not attrs.antialias:
        return reach
    if scale is None and is_symbolic((size, new_size)):
        return larger(reach, (reach * size + new_size - 1) // new_size)
    return math.ceil(reach / min(scale or new_size / size, 1))


def _resize_axis(draft: Draft, attrs: ResizeAttrs, axis: int, size: Length) -> Taps:
    new_size, scale, (start, end) = attrs.shape[axis], attrs.scales[axis], attrs.roi[axis]
    is_nearest = attrs.mode == "nearest"
    each = 1 if is_nearest else 2 * _reach(attrs, size, new_size, scale)
    weights = None if is_nearest else draft.table(FLOAT32, new_size, each)
    taps = Taps(axis, size, new_size, draft.table(INT32, new_size, each), weights, each)
    reals = {"scale": scale or 0, "start": start, "end": end, "cubic_a": attrs.cubic_a}
    draft.step(
        "resize_table",
        indices=taps.indices,
        weights=taps.weights,
        reals=constant_struct("struct resize_reals", reals),
        taps=taps.members,
        mode=enum(f"RESIZE_{attrs.mode.upper()}"),
        rounding=enum(f"ROUNDING_{attrs.rounding.upper()}"),
        coordinates=enum(f"COORDINATES_{attrs.coordinates.upper()}"),
        antialias=attrs.antialias,
        exclude_outside=attrs.exclude_outside,
    )
    return taps


def _resize_taps(draft: Draft, node: Node) -> list[Taps]:
    attrs, found = ResizeAttrs.of(node), []
    for axis, size in enumerate(node.inputs[0].shape):
        stays = attrs.scales[axis] in (None, 1) and attrs.roi[axis] == (0, 1) and size == attrs.shape[axis]
        if not stays:
            found.append(_resize_axis(draft, attrs, axis, size))
    return found


def _sweeps(draft: Draft, x: Value, result: Value, changes: Sequence[Taps]) -> Iterator[Sweep]:
    """Adjacent axes change in one pass."""
    pending = list(changes)
    if not pending:
        draft.alias(result, x)
    while pending:
        across, down, shape = pending.pop(), UNCHANGED, list(x.shape)
        first = across.axis
        shape[first] = across.new_size
        if pending and pending[-1].axis == first - 1:
            down, first = pending.pop(), first - 1
            shape[first] = down.new_size
        y = Value(x.dtype, tuple(shape)) if pending else result
        yield Sweep(x, y, math.prod(shape[:first]), math.prod(shape[across.axis + 1 :]), down, across)
        x = y


def _add_pick(draft: Draft, y: Value, pitch: Length, sweeps: Sequence[tuple[Length, Sweep]]) -> None:
    """One step that puts each sweep's result at its offset in the pixels of `y`. Offsets and pitch count elements."""
    first, width = sweeps[0][1], y.dtype.itemsize
    parts = [
        {
            "source": sweep.x,
            "rows": sweep.down.indices,
            "columns": sweep.across.indices,
            "height": sweep.down.size,
            "length": sweep.across.size,
            "bytes": sweep.inner * width,
            "offset": offset * width,
        }
        for offset, sweep in sweeps
    ]
    draft.step(
        "pick",
        target=y,
        outer=first.outer,
        height=first.down.new_size,
        length=first.across.new_size,
        pitch=pitch * width,
        count=len(parts),
        parts=parts,
    )


def _pick(draft: Draft, source: Value, result: Value, changes: Sequence[Taps]) -> None:
    for sweep in _sweeps(draft, source, result, changes):
        _add_pick(draft, sweep.y, sweep.inner, [(0, sweep)])


def pick_into_concat(draft: Draft, concat: Node, resizes: Mapping[int, Node]) -> list[int]:
    """Lower the nearest resizes that make some inputs of a last-axis concat. Gives the inputs that are in place."""
    sweeps, placed = [], []
    for position, node in resizes.items():
        (x,), changes = node.inputs, _resize_taps(draft, node)
        if len(x.shape) == 4 and [taps.axis for taps in changes] == [1, 2]:
            offset = channel_starts(concat.inputs)[position]
            sweeps.append((offset, next(_sweeps(draft, x, node.output, changes))))
            placed.append(position)
        else:
            _pick(draft, x, node.output, changes)
    if sweeps:
        whole = draft.rows_of(concat.output)
        _add_pick(draft, whole.buffer, whole.pitch, [(whole.offset + offset, sweep) for offset, sweep in sweeps])
    return placed


@lowers("pad", when=lambda node: is_plain(node) and PadAttrs.of(node).mode != "constant")
def lower_repeating_pad(draft: Draft, node: Node) -> None:
    (x,), attrs, changes = node.inputs, PadAttrs.of(node), []
    mode = enum(f"PAD_{attrs.mode.upper()}")
    for axis, (size, new_size) in enumerate(zip(x.shape, node.output.shape)):
        if not same(size, new_size):
            indices = draft.table(INT32, new_size)
            draft.step(
                "pad_table", indices=indices, size=size, new_size=new_size, before=attrs.pads[axis][0], mode=mode
            )
            changes.append(Taps(axis, size, new_size, indices))
    _pick(draft, x, node.output, changes)


@lowers("resize", when=lambda node: is_plain(node) and ResizeAttrs.of(node).mode == "nearest")
def lower_nearest_resize(draft: Draft, node: Node) -> None:
    _pick(draft, node.inputs[0], node.output, _resize_taps(draft, node))


@lowers("resize", when=lambda node: node.output.dtype == FLOAT32 and ResizeAttrs.of(node).mode != "nearest")
def lower_blending_resize(draft: Draft, node: Node) -> None:
    for x, y, outer, inner, down, across in _sweeps(draft, node.inputs[0], node.output, _resize_taps(draft, node)):
        draft.step(
            "resample",
            source=x,
            rows=down.indices,
            row_weights=down.weights,
            columns=across.indices,
            column_weights=across.weights,
            target=y,
            outer=outer,
            channels=inner,
            down=down.members,
            across=across.members,
        )
