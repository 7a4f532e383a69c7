"""A transposed convolution as an ordinary one whose channels are the pixels within a stride.

With few channels, each phase's vector of results would be mostly empty. Side by side, the phases fill it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ferrule.plugin import ConvAttrs, Node, Strided, Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.copies import copy_strided, copy_view
from ferrule_cpu.general.parts import viewed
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


def has_subpixels(node: Node) -> bool:
    """Whether the windows leave no gaps."""
    attrs, window = ConvAttrs.of(node), node.inputs[1].shape[:-2]
    is_plain = attrs.groups == 1 and set(attrs.dilations) == {1}
    return is_plain and all(taps >= stride for taps, stride in zip(window, attrs.strides))


def _axis(size: Length, window: Length, stride: int, pads: tuple[Length, Length]) -> _Axis:
    taps, before, after = map(int, (window, *pads))
    lead, tail = divide_up(max(-before, 0), stride), divide_up(taps + max(-after, 0), stride) - 1
    fewest, longer = divmod(taps, stride)
    phases = [_Phases(0, longer, fewest + 1), _Phases(longer, stride - longer, fewest)]
    return _Axis(lead + size + tail, lead, tail, lead * stride + before, [some for some in phases if some.length])


def _operands(draft: Draft, node: Node, phases: Sequence[_Phases]) -> list[Value]:
    """The weights and any bias of the convolution that gives these phases. Its taps run backwards."""
    (_, weights, *biases), strides = node.inputs, ConvAttrs.of(node).strides
    (inputs, outputs), steps = weights.shape[-2:], Strided.contiguous(weights.shape).strides[:-2]
    _, lengths, taps = zip(*phases)
    start = sum((some.first + (some.taps - 1) * stride) * step for some, stride, step in zip(phases, strides, steps))
    backwards = [-stride * step for stride, step in zip(strides, steps)]
    picked = Strided(start, (*taps, inputs, *lengths, outputs), (*backwards, outputs, *steps, 1))
    pixels = math.prod(lengths)
    repeated = (viewed(draft, bias, Strided(0, (pixels, outputs), (0, 1)), (pixels * outputs,)) for bias in biases)
    return [viewed(draft, weights, picked, (*taps, inputs, pixels * outputs)), *repeated]


def lower_by_subpixels(draft: Draft, node: Node) -> None:
    (x, weights, *_), y, attrs = node.inputs, node.output, ConvAttrs.of(node)
    batch, channels, rank = y.shape[0], y.shape[-1], len(attrs.strides)
    axes = [*map(_axis, x.shape[1:-1], weights.shape[:-2], attrs.strides, attrs.pads)]
    counts = [axis.cells for axis in axes]
    whole = Value(y.dtype, (batch, *(count * stride for count, stride in zip(counts, attrs.strides)), channels))
    picture, *steps, _ = layout = Strided.contiguous(whole.shape).strides
    places = (picture, *(stride * step for stride, step in zip(attrs.strides, steps)), *steps, 1)
    # Each axis of cells, followed by its phases.
    order = (0, *(1 + axis + rank * is_phase for axis in range(rank) for is_phase in (0, 1)), 2 * rank + 1)
    for phases in itertools.product(*(axis.phases for axis in axes)):
        lengths = [some.length for some in phases]
        pads = [(axis.lead + some.taps - 1, axis.tail) for axis, some in zip(axes, phases)]
        cells = Value(y.dtype, (batch, *counts, math.prod(lengths) * channels))
        plain = attrs.replace(strides=(1,) * rank, pads=pads)
        draft.lower(Node("conv", (x, *_operands(draft, node, phases)), (cells,), plain, node.name, exact=node.exact))
        shape = (batch, *counts, *lengths, channels)
        target = Strided(sum(some.first * step for some, step in zip(phases, steps)), shape, places)
        copy_strided(draft, cells, Strided.contiguous(shape).take(order), whole, target.take(order))
    copy_view(draft, whole, Strided(sum(axis.start * step for axis, step in zip(axes, steps)), y.shape, layout), y)
