"""A transposed convolution to a few channels, as in the last layer of a network that makes a picture or a mask."""

from __future__ import annotations

import math

from ferrule.plugin import ConvAttrs, Node, Strided, is_symbolic
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.parts import permuted, viewed
from ferrule_cpu.general.types import FLOAT32

_MOST_OUTPUTS = 4
#: Vectors run along a row, so shorter rows would leave them mostly empty.
_LEAST_WIDTH = 8
#: A task holds a window's height of output rows, each a whole number of strides long.
_LONGEST_WINDOW = 64


def has_few_outputs(node: Node) -> bool:
    if node.kind != "conv_transpose" or node.output.dtype != FLOAT32 or len(node.output.shape) != 4:
        return False
    (x, weights, *_), attrs = node.inputs, ConvAttrs.of(node)
    if attrs.groups != 1 or set(attrs.dilations) != {1} or is_symbolic(weights.shape):
        return False
    is_wide = is_symbolic(x.shape[2:3]) or x.shape[2] >= _LEAST_WIDTH
    return is_wide and weights.shape[3] <= _MOST_OUTPUTS and max(*weights.shape[:2], *attrs.strides) <= _LONGEST_WINDOW


def lower_by_overlaps(draft: Draft, node: Node, transpose: Node | None = None) -> None:
    """`transpose` is one that makes the input from planes, which are read in its place."""
    (x, weights, *biases), y, attrs = node.inputs, node.output, ConvAttrs.of(node)
    *window, inputs, outputs = weights.shape
    picture_step, row_step, _, channel_step = (
        Strided.of(transpose) if transpose else Strided.contiguous(x.shape)
    ).strides
    down, across = (
        {"size": size, "new_size": new_size, "taps": taps, "stride": stride, "before": pads[0]}
        for size, new_size, taps, stride, pads in zip(x.shape[1:], y.shape[1:], window, attrs.strides, attrs.pads)
    )
    draft.step(
        "overlap_add",
        source=transpose.inputs[0] if transpose else x,
        weights=viewed(draft, weights, permuted((math.prod(window), inputs, outputs), (1, 0, 2))),
        bias=biases[0] if biases else None,
        target=y,
        pictures=y.shape[0],
        inputs=inputs,
        outputs=outputs,
        picture_step=picture_step,
        row_step=row_step,
        channel_step=channel_step,
        down=down,
        across=across,
    )
