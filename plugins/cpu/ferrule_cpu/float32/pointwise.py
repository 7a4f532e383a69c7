"""Chains of float32 `map`s as instructions for csrc/kernels/float32/pointwise.c."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ferrule.plugin import Node, Strided, Value
from ferrule_cpu.float32.units import Target, all_float32
from ferrule_cpu.plan import Plan, float_word

_BINARY = ("load", "add", "sub", "sub_from", "mul", "div", "div_into", "max", "min", "prelu")
_UNARY = (
    *("neg", "abs", "sqrt", "exp", "erf", "tanh", "clip", "leaky_relu", "sigmoid", "silu", "hard_sigmoid"),
    *("hard_swish", "gelu", "gelu_tanh", "elu", "softplus"),
)
OPERATIONS = {name: code for code, name in enumerate(_BINARY + _UNARY)}
#: The operation to use when the running value is the second input.
_SWAPPED = {"add": "add", "mul": "mul", "max": "max", "min": "min", "sub": "sub_from", "div": "div_into"}
_PARAMETERS = {"clip": ("min", "max"), "leaky_relu": ("alpha",), "hard_sigmoid": ("alpha", "beta"), "elu": ("alpha",)}

_AXES = 4
_BLOCK_FLOATS = 1024


class Instruction(NamedTuple):
    operation: str
    operand: Value | None = None
    parameters: tuple[int, ...] = (0, 0)


def is_pointwise(node: Node) -> bool:
    return node.kind == "map" and node.attrs["op"] in OPERATIONS and all_float32(node)


def can_follow(node: Node, running: Value) -> bool:
    """Whether a node can be an instruction that takes `running` from the one before."""
    if not is_pointwise(node) or node.inputs.count(running) != 1:
        return False
    return node.inputs[0] is running or node.attrs["op"] in _SWAPPED


def instruction_for(node: Node, running: Value) -> Instruction:
    op = node.attrs["op"]
    if len(node.inputs) == 2:
        first, second = node.inputs
        return Instruction(op, second) if first is running else Instruction(_SWAPPED[op], first)
    parameters = [float_word(node.attrs[name]) for name in _PARAMETERS.get(op, ())]
    return Instruction(op, None, (*parameters, 0, 0)[:2])


def add_instruction(plan: Plan, instruction: Instruction, strides: Sequence[int], offset: int = 0) -> None:
    """Append a `struct instruction` to the latest step."""
    operation, operand, parameters = instruction
    plan.extend([operand and (operand, 4 * offset)], (OPERATIONS[operation], *strides, *parameters))


def lower_maps(plan: Plan, maps: Sequence[Node], running: Value, target: Target) -> None:
    """Add the steps for `maps`, of which the first reads `running` and each other one the result before it."""
    instructions = [Instruction("load", running)]
    for node, following in itertools.zip_longest(maps, maps[1:]):
        instructions.append(instruction_for(node, running))
        running = node.output
        # Work on a small tensor is not repeated for each element of the large one that it is broadcast to.
        if following and following.output.shape != running.shape:
            run_instructions(plan, instructions, running.shape, Target.of(running))
            instructions = [Instruction("load", running)]
    run_instructions(plan, instructions, running.shape, target)


def _merge_axes(
    shape: tuple[int, ...], operands: Sequence[Value], keep_last: bool
) -> tuple[list[int], list[list[int]]]:
    """Join neighbouring axes that every operand broadcasts alike. Gives the sizes, and each operand's sizes."""
    sizes: list[int] = []
    patterns: list[list[bool]] = []
    for axis, size in enumerate(shape):
        alone = keep_last and axis == len(shape) - 1
        if size == 1 and not alone:
            continue
        pattern = [operand.shape[axis] != 1 for operand in operands]
        if patterns and patterns[-1] == pattern and not alone:
            sizes[-1] *= size
        else:
            sizes.append(size)
            patterns.append(pattern)
    padding = [1] * (_AXES - len(sizes))
    own = [[size if pattern[i] else 1 for size, pattern in zip(sizes, patterns)] for i in range(len(operands))]
    return padding + sizes, [padding + one for one in own]


def run_instructions(plan: Plan, instructions: Sequence[Instruction], shape: tuple[int, ...], target: Target) -> None:
    operands = list(dict.fromkeys(one.operand for one in instructions if one.operand))
    spaced = bool(shape) and target.pitch != shape[-1]
    sizes, own_sizes = _merge_axes(shape, operands, spaced)
    strides = {
        operand: Strided.contiguous(tuple(own)).broadcast_to(tuple(sizes)).strides
        for operand, own in zip(operands, own_sizes)
    }
    inner = sizes[-_AXES:]
    pitch, rows = target.pitch if spaced else inner[-1], math.prod(inner[:-1])
    tasks = plan.tasks(-(-rows * inner[-1] // _BLOCK_FLOATS), _BLOCK_FLOATS * len(instructions) // 8)
    # The kernel has four axes. A broadcast that alternates more often than that takes several steps.
    for number, index in enumerate(itertools.product(*map(range, sizes[:-_AXES]))):
        start = (target.buffer, 4 * (target.offset + number * rows * pitch))
        plan.step("pointwise", tasks, [start], [*inner, pitch, len(instructions)])
        for instruction in instructions:
            steps = strides[instruction.operand] if instruction.operand else (0,) * _AXES
            add_instruction(plan, instruction, steps[-_AXES:], sum(map(int.__mul__, index, steps)))
