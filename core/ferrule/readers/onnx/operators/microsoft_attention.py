"""The attention operators of the com.microsoft domain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import UnsupportedOperator
from ferrule.graph.dtypes import FLOAT32, INT32, INT64
from ferrule.ops import Tensor
from ferrule.ops.caches import swap_heads
from ferrule.ops.composites import attention_scores
from ferrule.readers.onnx.operators.attention import (
    after_past,
    as_bias,
    distances,
    merge_heads,
    rotary_embedding,
    split_heads,
    total,
    usual_scale,
)
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator


def _visible_keys(mask: Tensor, batch: Any, queries: Any, keys: Any) -> Tensor:
    """A mask has a flag for each key or each pair, or each sequence's end, or its end and then its start."""
    if mask.ndim == 4:  # Megatron's, which is a square of the longest length
        return mask[:, :, keys - queries : keys, :keys] > 0
    if mask.ndim > 1:
        return mask.unsqueeze([1, 2] if mask.ndim == 2 else [1]) > 0
    if mask.size == 3 * batch + 2:  # the ends, and then offsets into packed sequences
        mask = mask[:batch]
    ends = mask.astype(INT64).reshape([-1, batch, 1, 1, 1])
    visible = ops.arange(keys) < ends[0]
    return visible & (ops.arange(keys) >= ends[1]) if ends.shape[0] > 1 else visible


def _bias(q: Tensor, k: Tensor, mask: Tensor | None, score_bias: Tensor | None, penalty: float) -> Tensor | None:
    if mask is None:
        return score_bias
    return total([as_bias(_visible_keys(mask, q.shape[0], q.shape[1], k.shape[1]), q.dtype, penalty), score_bias])


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, causal: int, scale: float) -> Tensor:
    if causal:
        held = k.shape[1] - q.shape[1]
        return merge_heads(ops.cached_attention(q, swap_heads(k), swap_heads(v), held, bias, scale=scale))
    return merge_heads(ops.attention(q, k, v, bias, scale=scale))


def _made_causal(bias: Tensor | None, q: Tensor, keys: Any, held: Any) -> Tensor:
    """onnxruntime's rule: the queries begin where the past ends, and the last sees every key."""
    queries = q.shape[1]
    seen = (distances(queries, keys, held) >= 0) | (ops.arange(queries)[:, None] >= queries - 1)
    return ops.where(seen, ops.tensor(0, q.dtype) if bias is None else bias, float(np.finfo(q.dtype).min))


def _with_past(past: Tensor | None, x: Tensor, length: Tensor | None, beams: Tensor | None) -> tuple[Tensor, Tensor]:
    """The entries to attend to, and the new cache. With `length`, the past is a longer buffer that holds so many."""
    if past is None or length is None:
        entries = after_past(past, x)
        return entries, swap_heads(entries)
    held, (batch, _, capacity, _) = ops.integer(length), ops.with_rank(past, 4).shape
    present = ops.cache_write(past, x, held)
    if beams is None:
        return swap_heads(present)[:, : held + x.shape[1]], present
    # For each earlier position, the table names the beam of the same request that holds its entry.
    requests, width, _ = ops.with_rank(beams, 3).shape
    sources = beams[..., :held].astype(INT32) + ops.arange(requests, INT32)[:, None, None] * width
    rows = sources.reshape([batch, held]) * capacity + ops.arange(held, INT32)
    chosen = ops.take(swap_heads(past).reshape([batch * capacity, *x.shape[2:]]), rows)
    return ops.concat([chosen, x], 1), present


def _self_attention(
    packed: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    past_length: Tensor | None,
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
    if do_rotary:
        raise UnsupportedOperator(
            "Ferrule lacks this operator with do_rotary, as onnxruntime does on the CPU. "
            "Export the model with MultiHeadAttention and RotaryEmbedding"
        )
    q, k, v = (split_heads(x, num_heads) for x in ops.split(packed, qkv_hidden_sizes or 3, -1))
    length = past_length if past_present_share_buffer else None
    k, keys = _with_past(None if past is None else past[0], k, length, None)
    v, values = _with_past(None if past is None else past[1], v, length, None)
    y = _attend(q, k, v, _bias(q, k, mask, score_bias, mask_filter_value), unidirectional, scale or usual_scale(q))
    return (y, ops.stack([keys, values])) if keys.shape == values.shape else (y,)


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
    return _self_attention(ops.matmul(x, w, bias), mask, past, score_bias, past_length, **attributes)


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
    return _self_attention(packed, mask, past, None, None, **attributes)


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
    beams: Tensor | None = None,
    *,
    node: OnnxNode,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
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
    new_keys = k.shape[1]
    k, keys = _with_past(past_key, k, past_length, beams)
    v, values = _with_past(past_value, v, past_length, beams)
    added, scale = _bias(q, k, mask, score_bias, mask_filter_value), scale or usual_scale(q)
    held = k.shape[1] - new_keys
    if unidirectional and new_keys != q.shape[1]:
        added, unidirectional = _made_causal(added, q, k.shape[1], held), 0
    y = _attend(q, k, v, added, unidirectional, scale)
    if not node.wants(3):
        return y, keys, values
    if unidirectional:
        added = _made_causal(added, q, k.shape[1], held)
    scores = attention_scores(q, k, scale)
    return y, keys, values, scores if added is None else scores + added


@operator("com.microsoft.DecoderMaskedMultiHeadAttention")
def decoder_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beam_width: Tensor | None = None,
    beams: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    node: OnnxNode,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    output_qk: int = 0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
) -> tuple[Tensor, ...]:
    """`MultiHeadAttention` for one token, with its inputs in another order. The table of beams has their number."""
    if key is None and query.ndim == 3:
        query, key, value = ops.split(query, 3, -1)
    inputs = (query, key, value, bias, mask, score_bias, past_key, past_value, past_length, beams)
    return multi_head_attention(
        *inputs, node=node, num_heads=num_heads, mask_filter_value=mask_filter_value, scale=scale
    )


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
    """onnxruntime ignores `scale` here, and `is_packed_batching` only lifts its check of the length."""
    fits = x.ndim > 2 and cos.ndim > 0 and cos.shape[-1] > 0
    ops.check_sizes(fits, "angles {} do not fit shape {}", cos.shape, x.shape)
    if positions.ndim < 2:  # only the first position is given
        positions = positions.reshape([1, 1]) + ops.arange(x.shape[-2])
    heads = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[-1])
    return rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


@operator("com.microsoft.MRotaryEmbedding")
def multimodal_rotary(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: Sequence[int],
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A token has a time, a row and a column, and each pair of channels turns by one of them."""
    half = rotary_embedding_dim // 2 or ops.with_rank(cos, 2).shape[1]
    fits = len(mrope_section) == 3 and min(mrope_section) >= 0 and 0 < sum(mrope_section) == half <= cos.shape[-1]
    ops.check_sizes(fits, "sections {} do not fit angles {}", mrope_section, cos.shape)
    pairs = np.arange(sum(mrope_section))
    if ops.choice({0: False, 1: True}, mrope_layout, "mrope_layout"):
        streams = np.where(pairs // 3 < np.take(mrope_section, pairs % 3), pairs % 3, 0)
    else:
        streams = np.repeat(np.arange(3), mrope_section)

    def angles(table: Tensor) -> Tensor:
        time, row, column = (ops.take(table[:, :half], ops.with_rank(positions, 3)[axis]) for axis in range(3))
        return ops.where(ops.tensor(streams == 0), time, ops.where(ops.tensor(streams == 1), row, column)) * scale

    return rotary_embedding(
        x, angles(cos), angles(sin), interleaved=interleaved, num_heads=num_heads, rotary_embedding_dim=2 * half
    )


@operator("com.microsoft.LinearAttentionGate")
def linear_attention_gate(a: Tensor, bias: Tensor, decay_scale: Tensor, b: Tensor | None = None) -> tuple[Tensor, ...]:
    decay = (ops.softplus(a.astype(FLOAT32) + bias) * decay_scale).astype(a.dtype)
    return (decay,) if b is None else (decay, ops.sigmoid(b))
