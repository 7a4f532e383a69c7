"""Kinds that follow indices: `gather` and `scatter`, of rows and of elements."""

from __future__ import annotations

import math

from ferrule.plugin import GatherAttrs, Node, ScatterAttrs, ScatterElementsAttrs, Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.casts import cast
from ferrule_cpu.general.types import BOOL, NAMES, is_plain
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import around
from ferrule_cpu.structs import Members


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
    return is_plain(node) if node.attrs["op"] == "set" else node.output.dtype in NAMES


def _combining(op: str, x: Value) -> str | None:
    if op == "add" and x.dtype == BOOL:
        op = "max"
    return None if op == "set" else f"{op}_{NAMES[x.dtype]}"


@lowers("scatter", when=_can_scatter)
def lower_scatter(draft: Draft, node: Node) -> None:
    (x, indices, updates), y, op = node.inputs, node.output, ScatterAttrs.of(node).op
    draft.step("copy", source=x, target=y, bytes=x.nbytes)
    draft.step(
        "scatter",
        indices=indices,
        updates=updates,
        target=y,
        combine=_combining(op, x),
        is_wide=indices.dtype.itemsize == 8,
        size=x.shape[0],
        count=indices.size,
        length=math.prod(x.shape[1:]),
        width=x.dtype.itemsize,
    )


def _elements(node: Node, axis: int) -> Members:
    x, indices, *_ = node.inputs
    return dict(zip(("outer", "size", "inner"), around(x.shape, axis, axis + 1))) | {
        "indices": indices,
        "target": node.output,
        "is_wide": indices.dtype.itemsize == 8,
        "count": indices.shape[axis],
        "width": x.dtype.itemsize,
    }


@lowers("gather_elements", when=is_plain)
def lower_gather_elements(draft: Draft, node: Node) -> None:
    draft.step("gather_elements", source=node.inputs[0], **_elements(node, GatherAttrs.of(node).axis))


@lowers("scatter_elements", when=_can_scatter)
def lower_scatter_elements(draft: Draft, node: Node) -> None:
    (x, _, updates), attrs = node.inputs, ScatterElementsAttrs.of(node)
    draft.step("copy", source=x, target=node.output, bytes=x.nbytes)
    draft.step("scatter_elements", source=updates, combine=_combining(attrs.op, x), **_elements(node, attrs.axis))
