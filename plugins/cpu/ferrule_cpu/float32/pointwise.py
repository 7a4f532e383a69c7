"""Chains of float32 `map`s as instructions for csrc/kernels/float32/pointwise.c."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ferrule.plugin import AlphaAttrs, ClipAttrs, HardSigmoidAttrs, MapAttrs, Node, Strided, Value, same
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.units import all_float32
from ferrule_cpu.native import enum, ffi
from ferrule_cpu.sizes import Length, Shape, covers, is_broadcast
from ferrule_cpu.structs import Members, float_word

OPERATIONS = {name.removeprefix("OP_").lower(): code for name, code in ffi.typeof("enum operation").relements.items()}
#: The operation to use when the running value is the second input.
_SWAPPED = {"add": "add", "mul": "mul", "max": "max", "min": "min", "sub": "sub_from", "div": "div_into"}

_AXES = enum("POINTWISE_AXES")


class Instruction(NamedTuple):
    operation: str
    operand: Value | None = None
    parameters: tuple[int, ...] = ()

    def members(self, draft: Draft, strides: Sequence[Length], offset: Length = 0) -> Members:
        """Of its `struct instruction`. The strides and the offset are the operand's, in floats."""
        if self.operand is None:
            return {"operation": OPERATIONS[self.operation], "parameters": self.parameters}
        return {
            "operation": OPERATIONS[self.operation],
            "operand": draft.rows_of(self.operand).at(offset),
            "outer_strides": strides[:-2],
            "row_stride": strides[-2],
            "column_stride": strides[-1],
        }


def is_pointwise(node: Node) -> bool:
    return node.kind == "map" and MapAttrs.of(node).op in OPERATIONS and all_float32(node)


def can_follow(node: Node, running: Value) -> bool:
    """Whether a node can be an instruction that takes `running` from the one before."""
    if not is_pointwise(node) or node.inputs.count(running) != 1:
        return False
    return node.inputs[0] is running or MapAttrs.of(node).op in _SWAPPED


def _parameters(attrs: MapAttrs) -> tuple[float, ...]:
    if isinstance(attrs, ClipAttrs):
        return attrs.min, attrs.max
    if isinstance(attrs, HardSigmoidAttrs):
        return attrs.alpha, attrs.beta
    return (attrs.alpha,) if isinstance(attrs, AlphaAttrs) else ()


def instruction_for(node: Node, running: Value) -> Instruction:
    attrs = MapAttrs.of(node)
    if len(node.inputs) == 2:
        first, second = node.inputs
        return Instruction(attrs.op, second) if first is running else Instruction(_SWAPPED[attrs.op], first)
    return Instruction(attrs.op, None, tuple(map(float_word, _parameters(attrs))))


def lower_maps(draft: Draft, maps: Sequence[Node], running: Value, final: Destination) -> None:
    """Add the steps for `maps`, of which the first reads `running` and each other one the result before it."""
    instructions = [Instruction("load", running)]
    for node, following in itertools.zip_longest(maps, maps[1:]):
        instructions.append(instruction_for(node, running))
        running = node.output
        # Work on a small tensor is not repeated for each element of the large one that it is broadcast to.
        if following and not covers(running.shape, following.output.shape):
            run_instructions(draft, instructions, running.shape, Destination.of(running))
            instructions = [Instruction("load", running)]
    run_instructions(draft, instructions, running.shape, final)


def _merge_axes(shape: Shape, operands: Sequence[Value], keep_last: bool) -> tuple[list[Length], list[list[Length]]]:
    """Join neighbouring axes that every operand broadcasts alike. Gives the sizes, and each operand's sizes."""
    sizes: list[Length] = []
    patterns: list[list[bool]] = []
    for axis, size in enumerate(shape):
        alone = keep_last and axis == len(shape) - 1
        if same(size, 1) and not alone:
            continue
        pattern = [is_broadcast(operand.shape[axis], size) for operand in operands]
        if patterns and patterns[-1] == pattern and not alone:
            sizes[-1] *= size
        else:
            sizes.append(size)
            patterns.append(pattern)
    padding = [1] * (_AXES - len(sizes))
    own = [[1 if pattern[i] else size for size, pattern in zip(sizes, patterns)] for i in range(len(operands))]
    return padding + sizes, [padding + one for one in own]


def _layout(draft: Draft, operand: Value, sizes: Shape) -> Strided:
    held = (*sizes[:-1], draft.spaced[operand].pitch) if operand in draft.spaced else sizes
    return Strided(0, tuple(sizes), Strided.contiguous(held).strides)


def run_instructions(draft: Draft, instructions: Sequence[Instruction], shape: Shape, final: Destination) -> None:
    operands = list(dict.fromkeys(one.operand for one in instructions if one.operand))
    spaced = bool(shape) and (not same(final.pitch, shape[-1]) or any(one in draft.spaced for one in operands))
    sizes, own_sizes = _merge_axes(shape, operands, spaced)
    strides = {
        operand: _layout(draft, operand, own).broadcast_to(sizes).strides for operand, own in zip(operands, own_sizes)
    }
    *outer, rows, columns = sizes[-_AXES:]
    pitch = final.pitch if spaced else columns
    # The kernel has four axes. A broadcast that alternates more often than that takes several steps.
    for number, index in enumerate(itertools.product(*map(range, sizes[:-_AXES]))):
        start = final.at(number and number * math.prod(outer) * rows * pitch)
        members = []
        for instruction in instructions:
            steps = strides[instruction.operand] if instruction.operand else ()
            members.append(instruction.members(draft, steps[-_AXES:], sum(i * step for i, step in zip(index, steps))))
        draft.step(
            "pointwise",
            y=start,
            outer=outer,
            rows=rows,
            columns=columns,
            pitch=pitch,
            count=len(members),
            instructions=members,
        )
