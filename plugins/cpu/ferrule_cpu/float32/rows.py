"""The kinds that work along an axis: sums and means, `norm`, `softmax` and `attention`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule.plugin import AttentionAttrs, Node, NormAttrs, ReduceAttrs, SoftmaxAttrs, Strided, Value
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.pointwise import Instruction, run_instructions
from ferrule_cpu.float32.units import FLOAT32, all_float32
from ferrule_cpu.rules import lowers
from ferrule_cpu.sizes import are_ones, around, covers
from ferrule_cpu.structs import float_word


def _are_adjacent(axes: Sequence[int]) -> bool:
    return len(axes) > 0 and axes[-1] - axes[0] == len(axes) - 1


def _is_sum(node: Node) -> bool:
    attrs = ReduceAttrs.of(node)
    return all_float32(node) and attrs.op in ("sum", "mean") and _are_adjacent(attrs.axes)


@lowers("reduce", when=_is_sum, tuned=True)
def lower_sum(draft: Draft, node: Node) -> None:
    x, attrs = node.inputs[0], ReduceAttrs.of(node)
    outer, size, inner = around(x.shape, attrs.axes[0], attrs.axes[-1] + 1)
    members = {"x": x, "outer": outer, "size": size, "inner": inner}
    if draft.threads > 1:
        members["partials"] = draft.temporary(4 * draft.threads * outer * inner)
        draft.step("partial_sums", **members)
    draft.step("sum", y=node.output, divisor=size if attrs.op == "mean" else 1, **members)


def _is_over_last_axes(node: Node) -> bool:
    axes = NormAttrs.of(node).axes
    return all_float32(node) and _are_adjacent(axes) and axes[-1] == len(node.output.shape) - 1


@lowers("norm", when=_is_over_last_axes, tuned=True)
def lower_norm(draft: Draft, node: Node) -> None:
    (x, scale, bias), y, attrs = node.inputs, node.output, NormAttrs.of(node)
    first = attrs.axes[0]
    members = {
        "x": x,
        "rows": math.prod(x.shape[:first]),
        "size": math.prod(x.shape[first:]),
        "center": attrs.center,
        "epsilon": float_word(attrs.epsilon),
    }
    if all(are_ones(row.shape[:first]) and covers(row.shape[first:], x.shape[first:]) for row in (scale, bias)):
        draft.step("norm", scale=scale, bias=bias, y=y, **members)
        return
    plain = Value(x.dtype, x.shape)
    draft.step("norm", y=plain, **members)
    instructions = [Instruction("load", plain), Instruction("mul", scale), Instruction("add", bias)]
    run_instructions(draft, instructions, y.shape, Destination.of(y))


@lowers("softmax", when=all_float32, tuned=True)
def lower_softmax(draft: Draft, node: Node) -> None:
    attrs = SoftmaxAttrs.of(node)
    outer, size, inner = around(node.output.shape, attrs.axis, attrs.axis + 1)
    if not attrs.log:  # which reads a row again after it has written it
        draft.work_in_place(node)
    draft.step("softmax", x=node.inputs[0], y=node.output, outer=outer, size=size, inner=inner, log=attrs.log)


@lowers("attention", "masked_attention", when=lambda node: node.output.dtype == FLOAT32, tuned=True)
def lower_attention(draft: Draft, node: Node) -> None:
    q, k, v, *masks = node.inputs
    (batch, queries, heads, depth), (_, keys, key_heads, value_depth) = q.shape, v.shape
    mask, seen = (*masks, None, None)[:2]
    draft.step(
        "attention",
        q=q,
        k=k,
        v=v,
        mask=mask,
        seen=seen,
        y=node.output,
        batch=batch,
        queries=queries,
        keys=keys,
        heads=heads,
        key_heads=key_heads,
        depth=depth,
        value_depth=value_depth,
        mask_strides=Strided.contiguous(mask.shape).broadcast_to((batch, heads, queries, keys)).strides if mask else (),
        scale=float_word(AttentionAttrs.of(node).scale),
    )
