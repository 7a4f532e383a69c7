"""The attention operators of the com.microsoft domain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import UnsupportedOperator
from ferrule.graph.dtypes import FLOAT32, INT32, INT64
from ferrule.graph.symbolic import larger
from ferrule.kinds.attributes import CachedAttentionAttrs
from ferrule.ops import Tensor
from ferrule.ops.caches import swap_heads
from ferrule.ops.composites import attention_scores, weighted_values
from ferrule.readers.onnx.operators.attention import (
    after_past,
    as_bias,
    distances,
    merge_heads,
    rotary_embedding,
    soft_capped,
    split_heads,
    total,
    usual_scale,
)
from ferrule.readers.onnx.table import operator


def _refuse(**features: Any) -> None:
    """Options that change the result, and that Ferrule lacks."""
    used = [name for name, value in features.items() if isinstance(value, Tensor) or value]
    if used:
        raise UnsupportedOperator(f"Ferrule lacks this operator with {', '.join(used)}. Export the model without that")


def _visible_keys(mask: Tensor, batch: Any, keys: Any) -> Tensor:
    """A mask has a flag for each key or each pair, or each sequence's end, or its end and then its start."""
    _refuse(a_mask_of_rank_4=mask.ndim > 3, a_packed_mask=mask.ndim == 1 and mask.size not in (batch, 2 * batch))
    if mask.ndim > 1:
        return mask.unsqueeze([1, 2] if mask.ndim == 2 else [1]) > 0
    ends = mask.astype(INT64).reshape([-1, batch, 1, 1, 1])
    visible = ops.arange(keys) < ends[0]
    return visible & (ops.arange(keys) >= ends[1]) if ends.shape[0] > 1 else visible


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, causal: int, penalty: float, scale: float
) -> Tensor:
    batch, queries = q.shape[:2]
    keys = k.shape[1]
    padding = None if mask is None else as_bias(_visible_keys(mask, batch, keys), q.dtype, penalty)
    added, scale = total([padding, bias]), scale or usual_scale(q)
    if causal:
        return merge_heads(ops.cached_attention(q, swap_heads(k), swap_heads(v), keys - queries, added, scale=scale))
    return merge_heads(ops.attention(q, k, v, added, scale=scale))


def _self_attention(
    packed: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    q, k, v = (split_heads(x, num_heads) for x in ops.split(packed, qkv_hidden_sizes or 3, -1))
    if past is not None:
        k, v = after_past(past[0], k), after_past(past[1], v)
    y = _attend(q, k, v, mask, bias, unidirectional, mask_filter_value, scale)
    return (y, ops.stack([swap_heads(k), swap_heads(v)])) if k.shape == v.shape else (y,)


@operator("com.microsoft.Attention", forwards_to=_self_attention)
def attention(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    return _self_attention(ops.matmul(x, w, bias), mask, past, score_bias, **attributes)


@operator("com.microsoft.QAttention", forwards_to=_self_attention)
def quantized_attention(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    packed = ops.matmul(ops.dequantize(x, x_scale, x_zero), ops.dequantize(w, w_scale, w_zero), bias)
    return _self_attention(packed, mask, past, None, **attributes)


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    _refuse(past_sequence_length=past_length, cache_indirection=cache_indirection)
    if key is None:
        q, k, v = (ops.with_rank(query, 5)[:, :, :, index] for index in range(3))
    elif value is None:
        q = split_heads(query, num_heads)
        k, v = (ops.with_rank(key, 5)[:, :, :, index] for index in range(2))
    else:
        q, k, v = (split_heads(x, num_heads) for x in (query, key, value))
    if bias is not None:
        parts = ops.split(bias, [x.shape[2] * x.shape[3] for x in (q, k, v)], 0)
        q_bias, k_bias, v_bias = (part.reshape([num_heads, -1]) for part in parts)
        q = q + q_bias
        if key is None or key.ndim != 4:  # keys and values of rank 4 come from a cache, with their bias in them
            k, v = k + k_bias, v + v_bias
    k, v = after_past(past_key, k), after_past(past_value, v)
    return _attend(q, k, v, mask, score_bias, unidirectional, mask_filter_value, scale), swap_heads(k), swap_heads(v)


def _with_sinks(
    q: Tensor, k: Tensor, v: Tensor, starts: Tensor, bias: Tensor | None, sinks: Tensor, attrs: CachedAttentionAttrs
) -> Tensor:
    """A sink is one more key for each head, whose value is 0."""
    behind = distances(q.shape[1], k.shape[1], starts)
    visible = (behind >= 0) & (behind < attrs.window) if attrs.window else behind >= 0
    logits = soft_capped(attention_scores(q, k, attrs.scale), attrs.softcap) + total([as_bias(visible, q.dtype), bias])
    logits = ops.concat([logits, sinks[:, None, None].broadcast_to([*logits.shape[:-1], 1])], -1)
    return weighted_values(ops.softmax(logits)[..., :-1], v)


@operator("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    score_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *others: Tensor | None,
    kv_num_heads: int,
    num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Tensor, ...]:
    _refuse(qk_output=qk_output, more_than_12_inputs=len(others))
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if key is None or value is None:
        q, k, v = ops.split(split_heads(query, sum(counts)), counts, 2)
    else:
        q, k, v = map(split_heads, (query, key, value), counts)
    queries, length = q.shape[1], ops.integer(total_length)
    # A first prompt is padded on the right. Later steps follow each sequence's own last position.
    is_first = ops.equal(total_length.astype(INT32).reshape([1]), ops.tensor(queries, INT32))
    starts = ops.where(is_first, 0, last_positions.astype(INT32).reshape([-1]) + (1 - queries))
    if do_rotary:
        ops.check(cos is not None and sin is not None, "it has no angles to rotate by")
        if positions is None or queries == length:
            first = starts[:, None] if positions is None else positions[:1, :1]
            positions = first + ops.arange(queries, first.dtype)
        angles = [ops.take(ops.tensor(cache), positions) for cache in (cos, sin)]
        q, k = (ops.rotary(x, angles[0], angles[1], interleaved=bool(rotary_interleaved)) for x in (q, k))
    capacity = length if past_key is None else larger(ops.with_rank(past_key, 4).shape[2], length)
    keys, values = ops.cache_write(past_key, k, starts, capacity), ops.cache_write(past_value, v, starts, capacity)
    bias = None if score_bias is None else score_bias[..., :length]
    attrs = CachedAttentionAttrs(
        scale=scale or usual_scale(q), softcap=max(softcap, 0.0), window=max(local_window_size, 0)
    )
    if sinks is None and smooth_softmax == 1:
        sinks = ops.full([num_heads], 0, q.dtype)
    if sinks is not None:
        y = _with_sinks(q, swap_heads(keys)[:, :length], swap_heads(values)[:, :length], starts, bias, sinks, attrs)
    else:
        bias = None if bias is None else ops.pad(bias, [*[(0, 0)] * (bias.ndim - 1), (0, capacity - length)])
        y = ops.cached_attention(q, keys, values, starts, bias, **attrs)
    return merge_heads(y), keys, values


def _distance_buckets(queries: int, keys: int, buckets: int, farthest: int, both_ways: bool) -> np.ndarray:
    """T5's: one bucket for each near distance, and buckets that widen geometrically for the far ones."""
    ahead = np.arange(keys) - np.arange(queries)[:, None]
    buckets //= 1 + both_ways
    distance = abs(ahead) if both_ways else np.maximum(-ahead, 0)
    near = buckets // 2
    growth = np.log(np.maximum(distance, 1).astype(FLOAT32) / near) / math.log(farthest / near)
    far = np.minimum(near + (growth * (buckets - near)).astype(INT64), buckets - 1)
    return np.where(distance < near, distance, far) + (ahead > 0) * both_ways * buckets


@operator("com.microsoft.RelativePositionBias")
def relative_position_bias(
    table: Tensor, queries: Tensor, keys: Tensor, *, max_distance: int, is_bidirectional: int = 0
) -> Tensor:
    buckets, heads = ops.with_rank(table, 2).shape
    sizes = ops.integer(queries), ops.integer(keys)
    ops.check(4 <= buckets < 2 * max_distance, "{} buckets cannot cover a distance of {}", buckets, max_distance)
    chosen = ops.derived(INT64, sizes, _distance_buckets, *sizes, buckets, max_distance, bool(is_bidirectional))
    return ops.take(table.reshape([heads, buckets]), chosen, 1)[None]  # it is stored by head, whatever its shape says


@operator("com.microsoft.RotaryEmbedding")
def rotary(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    _refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    fits = x.ndim > 2 and cos.ndim > 0 and cos.shape[-1] > 0
    ops.check_sizes(fits, "angles {} do not fit shape {}", cos.shape, x.shape)
    if positions.ndim < 2:  # only the first position is given
        positions = positions.reshape([1, 1]) + ops.arange(x.shape[-2])
    heads = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[-1])
    return rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )
