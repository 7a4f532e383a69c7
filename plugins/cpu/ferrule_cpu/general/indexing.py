"""Kinds that follow indices: `gather` and `scatter`."""

from __future__ import annotations

import math

from ferrule.plugin import GatherAttrs, Node, ScatterAttrs, Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.casts import cast
from ferrule_cpu.general.types import BOOL, NAMES, is_plain
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import around


@lowers("gather", when=is_plain)
def lower_gather(draft: Draft, node: Node) -> None:
    (x, indices), axis = node.inputs, GatherAttrs.of(node).axis
    outer, size, inner = around(x.shape, axis, axis + 1)
    # It moves bytes, so a table of embeddings stays where the file has it, aligned or not.
    table = x.data if x.data is not None and x.data.flags.c_contiguous else x
    # A table in half precision stays so, and only what is taken from it is widened.
    taken = node.output if table.dtype == x.dtype else Value(table.dtype, node.output.shape)
    draft.step(
        "gather",
        source=table,
        indices=indices,
        target=taken,
        is_wide=indices.dtype.itemsize == 8,
        outer=outer,
        size=size,
        count=indices.size,
        bytes=inner * table.dtype.itemsize,
    )
    if taken is not node.output:
        cast(draft, taken, node.output)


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
