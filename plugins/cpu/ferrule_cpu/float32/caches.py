"""The attention of a model that generates: `rotary`, `cache_write`, `cached_attention` and `sink_attention`."""

from __future__ import annotations

from typing import Any

from ferrule.plugin import CachedAttentionAttrs, Node, RotaryAttrs, Strided
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.units import FLOAT32
from ferrule_cpu.native import enum
from ferrule_cpu.rules import lowers
from ferrule_cpu.structs import float_word


def _gives_float32(node: Node) -> bool:
    return node.output.dtype == FLOAT32


@lowers("rotary", when=_gives_float32, tuned=True)
def lower_rotary(draft: Draft, node: Node) -> None:
    x, cos, sin = node.inputs
    (batch, tokens, heads, depth), pairs = x.shape, cos.shape[2]
    draft.step(
        "rotary",
        x=x,
        cos=cos,
        sin=sin,
        y=node.output,
        batch=batch,
        tokens=tokens,
        heads=heads,
        depth=depth,
        pairs=pairs,
        interleaved=RotaryAttrs.of(node).interleaved,
        angle_strides=Strided.contiguous(cos.shape).broadcast_to((batch, tokens, pairs)).strides[:2],
    )


@lowers("cache_write", when=_gives_float32, tuned=True)
def lower_cache_write(draft: Draft, node: Node) -> None:
    cache, x, positions = node.inputs
    batch, tokens, heads, depth = x.shape
    draft.step(
        "cache_write",
        cache=cache,
        x=x,
        positions=positions,
        target=node.output,
        batch=batch,
        tokens=tokens,
        heads=heads,
        depth=depth,
        held=cache.shape[2],
        capacity=node.output.shape[2],
    )


@lowers("cached_attention", "sink_attention", when=_gives_float32, tuned=True)
def lower_cached_attention(draft: Draft, node: Node) -> None:
    (q, keys, values, positions, *masks), attrs = node.inputs, CachedAttentionAttrs.of(node)
    (batch, queries, heads, depth), (_, key_heads, capacity, value_depth) = q.shape, values.shape
    shared = {
        "positions": positions,
        "y": node.output,
        "batch": batch,
        "queries": queries,
        "heads": heads,
        "key_heads": key_heads,
        "capacity": capacity,
        "depth": depth,
        "value_depth": value_depth,
        "causal": attrs.causal,
        "window": attrs.window,
    }
    if node.kind == "sink_attention":
        shared["sinks"] = masks.pop()
    if draft.threads > 1:
        rows = batch * key_heads * enum("MOST_FEW_ROWS")
        shared["partials"] = draft.temporary(4 * draft.threads * rows * (value_depth + 2))
    own: dict[str, Any] = {"q": q, "keys": keys, "values": values}
    for mask in masks:
        strides = Strided.contiguous(mask.shape).broadcast_to((batch, heads, queries, capacity)).strides
        own.update(mask=mask, mask_strides=strides)
    draft.step("cached_attention", scale=float_word(attrs.scale), softcap=float_word(attrs.softcap), **own, **shared)
    if draft.threads > 1:
        draft.step("join_key_spans", **shared)
