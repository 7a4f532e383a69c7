"""Quantised pooling, and the mean over an image as one large window."""

from __future__ import annotations

from typing import NamedTuple

from ferrule.plugin import Node, Quantized
from ferrule_cpu.integer.floats import lower_through_floats
from ferrule_cpu.integer.grids import FLIPS, has_one_grid, result_grid, scale_of, zero_of
from ferrule_cpu.plan import Plan, float_word
from ferrule_cpu.rules import lowers

#: The sum of this many bytes still fits in 32 bits.
LARGEST_WINDOW = 2**23


class Axis(NamedTuple):
    """C's `struct pool_axis`."""

    size: int
    new_size: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    counted_before: int = 0
    counted_after: int = 0


def _is_on_an_image(node: Node, kind: str) -> bool:
    pieces = Quantized.of(node)
    return (
        pieces.kind == kind
        and len(node.output.shape) == 4
        and all(map(has_one_grid, [*pieces.operands, pieces.output]))
    )


def _slide(plan: Plan, node: Node, down: Axis, across: Axis) -> None:
    pieces, taps = Quantized.of(node), down.taps * across.taps
    if taps > LARGEST_WINDOW:
        lower_through_floats(plan, node)
        return
    (x,), (batch, height, width, channels) = pieces.operands, node.output.shape
    source = (FLIPS[x.tensor.dtype], zero_of(x), float_word(scale_of(x) / scale_of(pieces.output)))
    numbers = [*source, *result_grid(pieces), int(pieces.attrs["op"] == "max"), batch, channels, *down, *across]
    plan.shared_step("integer_pool", batch * height, width * channels * taps // 16, [x.tensor, node.output], numbers)


@lowers("quantized", when=lambda node: _is_on_an_image(node, "pool"))
def lower_pool(plan: Plan, node: Node) -> None:
    attrs = node.attrs["attrs"]

    def axis(index: int) -> Axis:
        size, new_size = node.inputs[0].shape[1 + index], node.output.shape[1 + index]
        taps, stride, dilation = (attrs[name][index] for name in ("window", "strides", "dilations"))
        return Axis(size, new_size, taps, stride, dilation, attrs["pads"][index][0], *attrs["counted"][index])

    _slide(plan, node, axis(0), axis(1))


def _is_mean_of_pixels(node: Node) -> bool:
    attrs = node.attrs["attrs"]
    return _is_on_an_image(node, "reduce") and attrs["op"] == "mean" and tuple(attrs["axes"]) == (1, 2)


@lowers("quantized", when=_is_mean_of_pixels)
def lower_mean(plan: Plan, node: Node) -> None:
    _, height, width, _ = node.inputs[0].shape
    _slide(plan, node, Axis(height, 1, height), Axis(width, 1, width))
