"""The kinds that work along an axis: sums and means, `norm`, `softmax` and `attention`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule.plugin import Node, Strided, Value
from ferrule_cpu.float32.pointwise import Instruction, run_instructions
from ferrule_cpu.float32.units import FLOAT32, Target, all_float32
from ferrule_cpu.plan import Plan, float_word, round_up
from ferrule_cpu.rules import lowers

_QUERY_BLOCK = 24


def _are_adjacent(axes: Sequence[int]) -> bool:
    return len(axes) > 0 and axes[-1] - axes[0] == len(axes) - 1


def _around(shape: tuple[int, ...], first: int, last: int) -> tuple[int, int, int]:
    """The sizes before, within and after a run of axes."""
    return math.prod(shape[:first]), math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :])


def _is_sum(node: Node) -> bool:
    return all_float32(node) and node.attrs["op"] in ("sum", "mean") and _are_adjacent(node.attrs["axes"])


@lowers("reduce", when=_is_sum, tuned=True)
def lower_sum(plan: Plan, node: Node) -> None:
    x, axes = node.inputs[0], node.attrs["axes"]
    outer, size, inner = _around(x.shape, axes[0], axes[-1])
    divisor = size if node.attrs["op"] == "mean" else 1
    tasks = plan.tasks(outer * size, -(-inner // 8))
    if outer < tasks and size >= 16 * plan.threads:
        # Each thread sums the rows that it is likely to have written, and then one adds up the sums.
        partial = plan.temporary(4 * outer * plan.threads * inner)
        plan.step("sum", plan.threads, [x, partial], [outer, size, inner, plan.threads, 1])
        x, size, tasks = partial, plan.threads, 1
    plan.step("sum", min(tasks, outer * -(-inner // plan.lanes)), [x, node.output], [outer, size, inner, 1, divisor])


def _is_over_last_axes(node: Node) -> bool:
    axes = node.attrs["axes"]
    return all_float32(node) and _are_adjacent(axes) and axes[-1] == len(node.output.shape) - 1


@lowers("norm", when=_is_over_last_axes, tuned=True)
def lower_norm(plan: Plan, node: Node) -> None:
    (x, scale, bias), y, first = node.inputs, node.output, node.attrs["axes"][0]
    rows, size = math.prod(x.shape[:first]), math.prod(x.shape[first:])
    numbers = [rows, size, int(node.attrs["center"]), float_word(node.attrs["epsilon"])]
    tasks = plan.tasks(rows, size)
    if scale.shape == bias.shape == (1,) * first + x.shape[first:]:
        plan.step("norm", tasks, [x, scale, bias, y], numbers)
        return
    plain = Value(x.dtype, x.shape)
    plan.step("norm", tasks, [x, None, None, plain], numbers)
    instructions = [Instruction("load", plain), Instruction("mul", scale), Instruction("add", bias)]
    run_instructions(plan, instructions, y.shape, Target.of(y))


@lowers("softmax", when=all_float32, tuned=True)
def lower_softmax(plan: Plan, node: Node) -> None:
    axis = node.attrs["axis"]
    outer, size, inner = _around(node.output.shape, axis, axis)
    tasks = plan.tasks(outer * -(-inner // plan.lanes), 2 * size * min(inner, plan.lanes))
    plan.step("softmax", tasks, [node.inputs[0], node.output], [outer, size, inner, int(node.attrs["log"])])


@lowers("attention", "masked_attention", when=lambda node: node.output.dtype == FLOAT32, tuned=True)
def lower_attention(plan: Plan, node: Node) -> None:
    q, k, v, *masks = node.inputs
    (batch, queries, heads, depth), (_, keys, key_heads, value_depth) = q.shape, v.shape
    mask, seen = (*masks, None, None)[:2]
    strides = Strided.contiguous(mask.shape).broadcast_to((batch, heads, queries, keys)).strides if mask else (0,) * 4
    block, pitch = min(queries, _QUERY_BLOCK), round_up(keys, plan.lanes)
    scratch = 4 * ((depth + block) * pitch + keys * round_up(value_depth, plan.lanes) + block)
    blocks, cost = batch * heads * -(-queries // block), block * keys * (depth + value_depth) // 8
    tasks = plan.tasks(blocks, cost)
    if tasks > plan.threads:  # a task packs each head that it touches
        tasks = batch * heads if batch * heads % plan.threads == 0 else plan.threads
    sizes = (batch, queries, keys, heads, key_heads, depth, value_depth)
    numbers = (*sizes, *strides, float_word(node.attrs["scale"]), block)
    rounds = plan.rounds(blocks * cost, blocks // tasks)
    plan.step("attention", tasks, (q, k, v, mask, seen, node.output), numbers, scratch, rounds)
