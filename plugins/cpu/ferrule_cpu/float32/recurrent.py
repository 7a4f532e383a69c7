"""`rnn` and `custom_rnn`: a whole sequence in one step."""

from __future__ import annotations

from ferrule.plugin import CustomRnnAttrs, Node, RnnAttrs, RnnOperands, Strided, Value
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.packing import packed_weights
from ferrule_cpu.float32.units import FLOAT32
from ferrule_cpu.general.parts import viewed
from ferrule_cpu.native import enum
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import Length
from ferrule_cpu.structs import Members, Pointer, float_word


def _in_panels(draft: Draft, weights: Value) -> Pointer:
    return packed_weights(draft, weights, enum("RNN_PANEL_VECTORS") * draft.lanes)


def _columns(draft: Draft, matrix: Value, start: Length, count: Length) -> Value:
    rows, width = matrix.shape
    return viewed(draft, matrix, Strided(start, (rows, count), (width, 1)))


def _grid(grid: tuple[float, int, int] | None) -> Members:
    """C's `struct rnn_grid`."""
    return dict(zip(("step", "low", "high"), map(float_word, grid or ())))


def _shared_members(draft: Draft, node: Node, given: RnnOperands, attrs: RnnAttrs | CustomRnnAttrs) -> Members:
    (steps, batch, width), size = given.gates.shape, given.h.shape[1]
    cell, weights, later = attrs.cell.upper(), given.r, given.projection
    if attrs.cell == "gru" and attrs.linear_before_reset:
        cell = "GRU_LINEAR_BEFORE_RESET"
    elif attrs.cell == "gru":
        weights, later = _columns(draft, weights, 0, 2 * size), _columns(draft, weights, 2 * size, size)
    return {
        "gates": given.gates,
        "weights": _in_panels(draft, weights),
        "later_weights": None if later is None else _in_panels(draft, later),
        "first_state": given.h,
        "extra": given.extra,
        "states": node.output,
        "memory": node.outputs[-1] if attrs.cell == "lstm" else None,
        "steps": steps,
        "batch": batch,
        "hidden": size if given.projection is None else given.projection.shape[0],
        "size": size,
        "width": width,
        "cell": enum(f"CELL_{cell}"),
        "is_reversed": attrs.reverse,
    }


@lowers("rnn", when=lambda node: node.output.dtype == FLOAT32)
def lower_rnn(draft: Draft, node: Node) -> None:
    given = RnnOperands(*node.inputs)
    members = _shared_members(draft, node, given, RnnAttrs.of(node))
    draft.step("rnn", state=draft.temporary(given.h.nbytes), is_usual=True, **members)


@lowers("custom_rnn", when=lambda node: node.output.dtype == FLOAT32)
def lower_custom_rnn(draft: Draft, node: Node) -> None:
    attrs = CustomRnnAttrs.of(node)
    given = RnnOperands.of(node.inputs, attrs)
    draft.step(
        "rnn",
        state=node.outputs[1],
        peepholes=given.peepholes,
        projection_bias=given.projection_bias,
        norm_scales=given.norm_scales,
        norm_biases=given.norm_biases,
        lengths=given.lengths,
        functions=[
            {"kind": enum(f"GATE_{name.upper()}"), "alpha": float_word(alpha), "beta": float_word(beta)}
            for name, alpha, beta in attrs.functions
        ],
        is_coupled=attrs.coupled,
        gate_bound=float_word(attrs.gate_bound),
        memory_bound=float_word(attrs.memory_bound),
        projection_bound=float_word(attrs.projection_bound),
        norm_epsilon=float_word(attrs.norm_epsilon),
        gate_grids=[*map(_grid, attrs.gate_grids)],
        hidden_grid=_grid(attrs.hidden_grid),
        state_grid=_grid(attrs.state_grid),
        **_shared_members(draft, node, given, attrs),
    )
