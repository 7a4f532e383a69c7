"""Quantised pooling, and the mean over an image as one large window."""

from __future__ import annotations

from ferrule.plugin import Node, PoolAttrs, Quantized, QuantizedAttrs, ReduceAttrs
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.pooling import pool_axes
from ferrule_cpu.integer.floats import lower_through_floats
from ferrule_cpu.integer.grids import has_one_grid, result_grid, scale_of, source_grid
from ferrule_cpu.rules import lowers
from ferrule_cpu.structs import Members

#: The sum of this many bytes still fits in 32 bits.
LARGEST_WINDOW = 2**23


def _is_on_an_image(node: Node, kind: str) -> bool:
    if QuantizedAttrs.of(node).kind != kind or len(node.output.shape) != 4:
        return False
    pieces = Quantized.of(node)
    return all(map(has_one_grid, [*pieces.operands, pieces.output]))


def _slide(draft: Draft, node: Node, down: Members, across: Members, is_max: bool = False) -> None:
    if down["taps"] * across["taps"] > LARGEST_WINDOW:
        lower_through_floats(draft, node)
        return
    pieces, y = Quantized.of(node), node.output
    (x,) = pieces.operands
    draft.step(
        "integer_pool",
        x=x.tensor,
        y=y,
        source=source_grid(x, scale_of(x) / scale_of(pieces.output)),
        grid=result_grid(pieces),
        is_max=is_max,
        batch=y.shape[0],
        channels=y.shape[3],
        down=down,
        across=across,
    )


@lowers("quantized", when=lambda node: _is_on_an_image(node, "pool"))
def lower_pool(draft: Draft, node: Node) -> None:
    attrs = PoolAttrs.of(QuantizedAttrs.of(node))
    down, across = pool_axes(attrs, node.inputs[0].shape, node.output.shape)
    _slide(draft, node, down, across, is_max=attrs.op == "max")


def _is_mean_of_pixels(node: Node) -> bool:
    if not _is_on_an_image(node, "reduce"):
        return False
    attrs = ReduceAttrs.of(QuantizedAttrs.of(node))
    return attrs.op == "mean" and attrs.axes == (1, 2)


@lowers("quantized", when=_is_mean_of_pixels)
def lower_mean(draft: Draft, node: Node) -> None:
    sizes = node.inputs[0].shape[1:3]
    down, across = ({"size": size, "new_size": 1, "taps": size, "stride": 1, "dilation": 1} for size in sizes)
    _slide(draft, node, down, across)
