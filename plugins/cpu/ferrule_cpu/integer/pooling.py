"""Quantised pooling, and the mean over an image as one large window."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.plugin import Node, Quantized
from ferrule_cpu.integer.floats import lower_through_floats
from ferrule_cpu.integer.grids import FLIPS, has_one_grid, result_grid, scale_of, zero_of
from ferrule_cpu.plan import Plan, float_word
from ferrule_cpu.rules import lowers

#: The sum of this many bytes still fits in 32 bits.
LARGEST_WINDOW = 2**23


def _is_on_an_image(node: Node, kind: str) -> bool:
    pieces = Quantized.of(node)
    return (
        pieces.kind == kind
        and len(node.output.shape) == 4
        and all(map(has_one_grid, [*pieces.operands, pieces.output]))
    )


def _slide(plan: Plan, node: Node, down: Sequence[int], across: Sequence[int]) -> None:
    """Each axis is C's `struct pool_axis`."""
    pieces, taps = Quantized.of(node), down[2] * across[2]
    if taps > LARGEST_WINDOW:
        lower_through_floats(plan, node)
        return
    (x,), (batch, height, width, channels) = pieces.operands, node.output.shape
    source = (FLIPS[x.tensor.dtype], zero_of(x), float_word(scale_of(x) / scale_of(pieces.output)))
    numbers = [*source, *result_grid(pieces), int(pieces.attrs["op"] == "max"), batch, channels, *down, *across]
    plan.step(
        "integer_pool", plan.tasks(batch * height, width * channels * taps // 16), [x.tensor, node.output], numbers
    )


@lowers("quantized", when=lambda node: _is_on_an_image(node, "pool"))
def lower_pool(plan: Plan, node: Node) -> None:
    attrs = node.attrs["attrs"]
    sizes = zip(
        node.inputs[0].shape[1:3], node.output.shape[1:3], attrs["window"], attrs["strides"], attrs["dilations"]
    )
    _slide(
        plan, node, *((*axis, pads[0], *counted) for axis, pads, counted in zip(sizes, attrs["pads"], attrs["counted"]))
    )


def _is_mean_of_pixels(node: Node) -> bool:
    attrs = node.attrs["attrs"]
    return _is_on_an_image(node, "reduce") and attrs["op"] == "mean" and tuple(attrs["axes"]) == (1, 2)


@lowers("quantized", when=_is_mean_of_pixels)
def lower_mean(plan: Plan, node: Node) -> None:
    _slide(plan, node, *((size, 1, size, 1, 1, 0, 0, 0) for size in node.inputs[0].shape[1:3]))
