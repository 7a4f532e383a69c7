"""Folds the `map`s after a heavy node into its `struct epilogue`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from ferrule.plugin import Node, Value
from ferrule_cpu.float32.pointwise import Instruction, add_instruction, instruction_for, lower_maps
from ferrule_cpu.float32.units import Target, Unit
from ferrule_cpu.plan import Plan, Pointer, float_word

_IDENTITY, _FLOORED, _CLAMPED, _GATED = range(4)
_NO_ACTIVATION = (_IDENTITY, 0, 0, 0, 0, 0)
_INFINITY = float_word(math.inf)


def _strides(operand: Value | None, shape: tuple[int, ...], by_row: bool) -> tuple[int, int] | None:
    """An operand's strides by row and by channel, if two strides can describe it."""
    if operand is None or (size := operand.size) == 1:
        return 0, 0
    if size == operand.shape[-1] == shape[-1]:
        return 0, 1
    if by_row and operand.shape[:-1] == shape[:-1]:
        return operand.shape[-1], int(operand.shape[-1] != 1)
    return None


def _take_scalar(instructions: list[Instruction], operation: str, otherwise: float) -> float:
    """Remove the first instruction if it is `operation` with a moderate constant, and give that constant."""
    operand = instructions[0].operand if instructions and instructions[0].operation == operation else None
    if operand is None or operand.data is None or operand.size != 1 or not 1e-20 < abs(operand.data.item()) < 1e20:
        return otherwise
    del instructions[0]
    return float(operand.data.item())


@lru_cache(256)
def _gated(scale: float, shift: float) -> tuple[int, ...]:
    return _GATED, *map(float_word, (min(scale, 0), max(scale, 0), scale / 6, scale / 2, shift))


def _take_activation(instructions: list[Instruction], exact: bool) -> tuple[int, ...]:
    """Remove the leading instructions that a `struct activation` can do, and give its words."""
    operation = instructions[0].operation if instructions else None
    if operation == "clip":
        low, high = instructions.pop(0).parameters
        return _FLOORED if high == _INFINITY else _CLAMPED, low, high, 0, 0, 0
    if operation == "hard_swish" and not exact:
        del instructions[0]
        scale = _take_scalar(instructions, "mul", 1)
        shift = _take_scalar(instructions, "add", 0)
        return _gated(scale, shift)
    return _NO_ACTIVATION


class Epilogue:
    """As many of a unit's maps as suit these shapes. `output` is what the kernel then writes.

    `in_sums` says that the kernel adds a residual in registers, and `by_row` that it knows which row it is writing.
    """

    __slots__ = ("_activation", "_instructions", "_residual", "bias", "output", "rest")

    def __init__(self, unit: Unit, in_sums: bool = True, by_row: bool = True) -> None:
        node = unit.node
        self.bias: Pointer = node.inputs[2] if len(node.inputs) > 2 else None
        self._residual: Value | None = None
        self.output = node.outputs[0]
        shape = self.output.shape
        instructions: list[Instruction] = []
        for following in unit.maps:
            instruction = instruction_for(following, self.output)
            if following.output.shape != shape or _strides(instruction.operand, shape, by_row) is None:
                break
            instructions.append(instruction)
            self.output = following.output
        self.rest: Sequence[Node] = unit.maps[len(instructions) :]
        if in_sums and not node.exact and instructions and instructions[0].operation == "add":
            operand = instructions[0].operand
            if operand and operand.shape == shape and by_row:
                self._residual = instructions.pop(0).operand
        self._activation = _take_activation(instructions, exact=any(following.exact for following in unit.maps))
        self._instructions = instructions

    def target(self, final: Target) -> Target:
        """Where the kernel writes, given where the unit's last result goes."""
        return Target.of(self.output) if self.rest else final

    def add_to_step(self, plan: Plan) -> None:
        shape = self.output.shape
        plan.extend((self.bias, self._residual), (shape[-1], *self._activation, len(self._instructions)))
        for instruction in self._instructions:
            strides = _strides(instruction.operand, shape, True)
            assert strides
            add_instruction(plan, instruction, (0, 0, *strides))

    def finish(self, plan: Plan, final: Target) -> None:
        """Call this once the step is complete."""
        if self._residual:
            plan.may_overwrite(self.output, self._residual)
        if self.rest:
            lower_maps(plan, self.rest, self.output, final)
