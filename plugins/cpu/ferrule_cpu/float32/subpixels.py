"""A transposed convolution to few channels, as an ordinary one whose channels are the pixels within a stride.

Phase by phase, each vector of results would be mostly empty. Side by side, the phases fill it.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ferrule.plugin import ConvAttrs, Node, Strided, Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.pointwise import lower_maps
from ferrule_cpu.float32.units import FLOAT32, Destination, Unit
from ferrule_cpu.general.copies import copy_strided, copy_view
from ferrule_cpu.general.parts import constant
from ferrule_cpu.sizes import Length, divide_up


class _Phases(NamedTuple):
    """Neighbouring places within a stride that as many taps reach. No tap is made up, since 0 times NaN is not 0."""

    first: int
    length: int
    taps: int


class _Axis(NamedTuple):
    """The result is `cells` whole strides, cropped from `start` on. They reach `lead` and `tail` past the input."""

    cells: Length
    lead: int
    tail: int
    start: int
    phases: list[_Phases]


def has_few_outputs(draft: Draft, node: Node) -> bool:
    attrs, (*window, _, outputs) = ConvAttrs.of(node), node.inputs[1].shape
    is_plain = attrs.groups == 1 and set(attrs.dilations) == {1} and all(x.data is not None for x in node.inputs[1:])
    return is_plain and outputs < 2 * draft.lanes and all(taps >= step for taps, step in zip(window, attrs.strides))


def _axis(size: Length, taps: int, stride: int, pads: tuple[Length, Length]) -> _Axis:
    before, after = map(int, pads)
    lead, (fewest, longer) = divide_up(max(-before, 0), stride), divmod(taps, stride)
    phases = [_Phases(0, longer, fewest + 1), _Phases(longer, stride - longer, fewest)]
    tail = divide_up(taps + max(-after, 0), stride) - 1
    return _Axis(lead + size + tail, lead, tail, lead * stride + before, [some for some in phases if some.length])


def _constants(draft: Draft, node: Node, down: _Phases, across: _Phases) -> list[Value]:
    """The weights and any bias of the convolution that gives these phases."""
    (_, weights, *biases), strides = node.inputs, ConvAttrs.of(node).strides

    def rearrange() -> Value:
        assert weights.data is not None
        rows, columns = (
            some.first + np.arange(some.length) + stride * np.arange(some.taps)[::-1, None]
            for some, stride in zip((down, across), strides)
        )
        taken = weights.data[rows[:, None, :, None], columns[None, :, None, :]]
        moved = np.moveaxis(taken, 4, 2).reshape(down.taps, across.taps, weights.shape[2], -1)
        return constant(np.ascontiguousarray(moved, FLOAT32))

    def repeat() -> Value:
        return constant(np.tile(draft.constant(biases[0]), pixels))

    pixels = down.length * across.length
    matrix = draft.packed(weights, ("subpixels", strides, *down, *across), rearrange)
    return [matrix, *(draft.packed(bias, ("subpixels", pixels), repeat) for bias in biases)]


def lower_by_subpixels(draft: Draft, unit: Unit, final: Destination) -> None:
    node, attrs = unit.node, ConvAttrs.of(unit.node)
    (x, weights, *_), y = node.inputs, node.output
    batch, channels = y.shape[0], y.shape[3]
    axes = vertical, horizontal = [*map(_axis, x.shape[1:3], weights.shape[:2], attrs.strides, attrs.pads)]
    step_down, step_across = attrs.strides
    whole = Value(FLOAT32, (batch, vertical.cells * step_down, horizontal.cells * step_across, channels))
    picture, row, *_ = layout = Strided.contiguous(whole.shape).strides
    for down, across in itertools.product(vertical.phases, horizontal.phases):
        pads = [(axis.lead + some.taps - 1, axis.tail) for axis, some in zip(axes, (down, across))]
        shape = (batch, vertical.cells, horizontal.cells, down.length, across.length * channels)
        cells = Value(FLOAT32, (*shape[:3], shape[3] * shape[4]))
        plain = attrs.replace(strides=(1, 1), pads=pads)
        draft.lower(
            Node("conv", (x, *_constants(draft, node, down, across)), (cells,), plain, node.name, exact=node.exact)
        )
        places = (picture, step_down * row, step_across * channels, row, 1)
        target = Strided(down.first * row + across.first * channels, shape, places)
        order = (0, 1, 3, 2, 4)
        copy_strided(draft, cells, Strided.contiguous(shape).take(order), whole, target.take(order))
    cropped = Strided(vertical.start * row + horizontal.start * channels, y.shape, layout)
    copy_view(draft, whole, cropped, y)
    if unit.maps or final.buffer is not y:
        lower_maps(draft, unit.maps, y, final)
