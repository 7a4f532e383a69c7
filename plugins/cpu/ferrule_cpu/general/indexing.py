"""Kinds that follow indices: `gather` and `scatter`."""

from __future__ import annotations

import math

from ferrule.plugin import GatherAttrs, Node, ScatterAttrs
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.types import BOOL, NAMES, is_plain
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import around


@lowers("gather", when=is_plain)
def lower_gather(draft: Draft, node: Node) -> None:
    (x, indices), axis = node.inputs, GatherAttrs.of(node).axis
    outer, size, inner = around(x.shape, axis, axis + 1)
    # It moves bytes, so a table of embeddings stays where the file has it, aligned or not.
    is_in_place = x.data is not None and x.data.flags.c_contiguous
    draft.step(
        "gather",
        source=x.data if is_in_place else x,
        indices=indices,
        target=node.output,
        is_wide=indices.dtype.itemsize == 8,
        outer=outer,
        size=size,
        count=indices.size,
        bytes=inner * x.dtype.itemsize,
    )


def _can_scatter(node: Node) -> bool:
    return is_plain(node) if ScatterAttrs.of(node).op == "set" else node.output.dtype in NAMES


@lowers("scatter", when=_can_scatter)
def lower_scatter(draft: Draft, node: Node) -> None:
    (x, indices, updates), y, op = node.inputs, node.output, ScatterAttrs.of(node).op
    if op == "add" and x.dtype == BOOL:
        op = "max"
    draft.step("copy", source=x, target=y, bytes=x.nbytes)
    draft.step(
        "scatter",
        indices=indices,
        updates=updates,
        target=y,
        combine=None if op == "set" else f"{op}_{NAMES[x.dtype]}",
        is_wide=indices.dtype.itemsize == 8,
        size=x.shape[0],
        count=indices.size,
        length=math.prod(x.shape[1:]),
        width=x.dtype.itemsize,
    )
