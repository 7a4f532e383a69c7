"""`rnn`: a whole sequence in one step."""

from __future__ import annotations

from ferrule.plugin import Node, RnnAttrs
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.types import FLOAT32
from ferrule_cpu.memory import aligned
from ferrule_cpu.native import enum
from ferrule_cpu.rules import lowers


@lowers("rnn", when=lambda node: node.output.dtype == FLOAT32)
def lower_rnn(draft: Draft, node: Node) -> None:
    (gates, weights, first_state, *extra), attrs = node.inputs, RnnAttrs.of(node)
    (steps, batch, width), data = gates.shape, weights.data
    resets_product = attrs.cell == "gru" and attrs.linear_before_reset
    draft.step(
        "rnn",
        gates=gates,
        weights=weights if data is None else draft.packed(weights, "aligned", lambda: aligned(data)),
        first_state=first_state,
        extra=extra[0] if extra else None,
        states=node.output,
        memory=node.outputs[1] if attrs.cell == "lstm" else None,
        steps=steps,
        batch=batch,
        hidden=first_state.shape[1],
        width=width,
        cell=enum("CELL_GRU_LINEAR_BEFORE_RESET" if resets_product else f"CELL_{attrs.cell.upper()}"),
        is_reversed=attrs.reverse,
    )
