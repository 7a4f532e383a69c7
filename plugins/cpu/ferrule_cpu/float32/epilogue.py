"""Folds the `map`s after a heavy node into its `struct epilogue`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from ferrule.plugin import Node, Value, hint, same
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.pointwise import Instruction, instruction_for, lower_maps
from ferrule_cpu.float32.units import Unit
from ferrule_cpu.native import enum
from ferrule_cpu.sizes import Length, Shape, are_ones, covers, is_broadcast
from ferrule_cpu.structs import Members, Pointer, float_word

_INFINITY = float_word(math.inf)


def _happen_to_be(sizes: Shape, others: Shape) -> bool:
    """Whether they are equal at the sizes in hand. It narrows the range only if so."""
    return [*map(hint, sizes)] == [*map(hint, others)] and tuple(sizes) == tuple(others)


def _strides(draft: Draft, operand: Value | None, shape: Shape, by_row: bool) -> tuple[Length, int] | None:
    """An operand's strides by row and by channel, if two strides can describe it."""
    if operand is None or are_ones(operand.shape):
        return 0, 0
    rows, channels = operand.shape[:-1], operand.shape[-1]
    by_channel = 0 if same(channels, 1) or is_broadcast(channels, shape[-1]) else 1
    if are_ones(rows):
        return 0, by_channel
    if by_row and (covers(rows, shape[:-1]) or _happen_to_be(rows, shape[:-1])):
        return draft.rows_of(operand).pitch, by_channel
    return (0, by_channel) if _happen_to_be(rows, [1] * len(rows)) else None


def _take_scalar(instructions: list[Instruction], operation: str, otherwise: float) -> float:
    """Remove the first instruction if it is `operation` with a moderate constant, and give that constant."""
    operand = instructions[0].operand if instructions and instructions[0].operation == operation else None
    if operand is None or operand.data is None or operand.size != 1 or not 1e-20 < abs(operand.data.item()) < 1e20:
        return otherwise
    del instructions[0]
    return float(operand.data.item())


@lru_cache(256)
def _gated(scale: float, shift: float) -> Members:
    reals = {"low": min(scale, 0), "high": max(scale, 0), "slope": scale / 6, "offset": scale / 2, "shift": shift}
    return {"kind": enum("GATED"), **{name: float_word(real) for name, real in reals.items()}}


def _take_activation(instructions: list[Instruction], exact: bool) -> Members:
    """Remove the leading instructions that a `struct activation` can do, and give its members."""
    operation = instructions[0].operation if instructions else None
    if operation == "clip":
        low, high = instructions.pop(0).parameters
        return {"kind": enum("FLOORED" if high == _INFINITY else "CLAMPED"), "low": low, "high": high}
    if operation == "hard_swish" and not exact:
        del instructions[0]
        scale = _take_scalar(instructions, "mul", 1)
        shift = _take_scalar(instructions, "add", 0)
        return _gated(scale, shift)
    return {"kind": enum("IDENTITY")}


class Epilogue:
    """As many of a unit's maps as suit these shapes. `output` is what the kernel then writes.

    `in_sums` says that the kernel adds a residual in registers, and `by_row` that it knows which row it is writing.
    """

    __slots__ = ("_activation", "_instructions", "_residual", "_residual_rows", "_strides", "bias", "output", "rest")

    def __init__(self, draft: Draft, unit: Unit, in_sums: bool = True, by_row: bool = True) -> None:
        node = unit.node
        self.bias: Pointer = node.inputs[2] if len(node.inputs) > 2 else None
        self._residual: Value | None = None
        self._strides: dict[Value | None, tuple[Length, int]] = {}
        self.output = node.outputs[0]
        shape = self.output.shape
        instructions: list[Instruction] = []
        for following in unit.maps:
            instruction = instruction_for(following, self.output)
            if not covers(shape, following.output.shape) or not (
                strides := _strides(draft, instruction.operand, shape, by_row)
            ):
                break
            self._strides[instruction.operand] = strides
            instructions.append(instruction)
            self.output = following.output
        self.rest: Sequence[Node] = unit.maps[len(instructions) :]
        if in_sums and by_row and not node.exact and instructions and instructions[0].operation == "add":
            operand = instructions[0].operand
            if operand and covers(operand.shape, shape):
                self._residual = instructions.pop(0).operand
        self._residual_rows = self._residual and draft.rows_of(self._residual)
        self._activation = _take_activation(instructions, exact=any(following.exact for following in unit.maps))
        self._instructions = instructions

    def destination(self, final: Destination) -> Destination:
        """Where the kernel writes, given where the unit's last result goes."""
        return Destination.of(self.output) if self.rest else final

    @property
    def members(self) -> Members:
        rows = self._residual_rows
        return {
            "bias": self.bias,
            **({"residual": rows.at(0), "pitch": rows.pitch} if rows else {}),
            "activation": self._activation,
            "count": len(self._instructions),
        }

    def add_instructions(self, draft: Draft) -> None:
        """Call this after each step that has the `members`."""
        for instruction in self._instructions:
            strides = (0, 0, *self._strides[instruction.operand])
            draft.extend("struct instruction", instruction.members(draft, strides))

    def finish(self, draft: Draft, final: Destination) -> None:
        """Call this once the unit's steps are complete."""
        if self._residual:
            draft.may_overwrite(self.output, self._residual)
        if self.rest:
            lower_maps(draft, self.rest, self.output, final)
