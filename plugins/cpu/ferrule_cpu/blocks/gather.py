"""Rows of a table that is in blocks."""

from __future__ import annotations

from ferrule.plugin import BlockWeights, Node, Value
from ferrule_cpu.blocks.strips import form_of, number_type, numbers_of
from ferrule_cpu.draft import Draft
from ferrule_cpu.rules import lowers
from ferrule_cpu.structs import Pointer


def _in_place(piece: Value) -> Pointer:
    """The kernel reads at any address, so a table stays where the file has it."""
    return piece.data if piece.data is not None and piece.data.flags.c_contiguous else piece


@lowers("block_gather")
def lower_block_gather(draft: Draft, node: Node) -> None:
    indices, table = node.inputs[0], BlockWeights.of(node)
    numbers = numbers_of(table)
    types = {name: {"type": number_type(piece.dtype.name)} for name, piece in numbers.items()}
    draft.step(
        "block_gather",
        indices=indices,
        codes=_in_place(table.codes),
        y=node.output,
        count=indices.size,
        is_wide=indices.dtype.itemsize == 8,
        form={**form_of(table), **types},
        **{name: _in_place(piece) for name, piece in numbers.items()},
    )
