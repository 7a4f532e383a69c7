"""Attention and rotary embeddings. Inside, queries, keys and values are [batch, position, head, depth]."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from ferrule import ops
from ferrule.graph.dtypes import BOOL, FLOAT32, INT64
from ferrule.ops import Tensor
from ferrule.ops.caches import soft_capped, swap_heads
from ferrule.ops.composites import attention_scores, weighted_values
from ferrule.readers.onnx.dtypes import dtype_of
from ferrule.readers.onnx.interpreter import Body
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator

#: Past the last key of any sequence, with room left in an int32.
_FAR = 2**29


def split_heads(x: Tensor, heads: int) -> Tensor:
    """From [batch, position, width] or from [batch, head, position, depth]."""
    if ops.with_rank(x, 3, 4).ndim == 4:
        return swap_heads(x)
    ops.check(heads > 0, "it has {} heads", heads)
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads])


def merge_heads(x: Tensor) -> Tensor:
    return x.reshape([*x.shape[:2], x.shape[2] * x.shape[3]])


def after_past(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else ops.concat([swap_heads(past), x], 1)


def distances(queries: Any, keys: Any, offset: Any) -> Tensor:
    """How far each key lies before each query. The first query is at `offset`, which may differ across the batch."""
    first = offset.astype(INT64).reshape([-1, 1, 1, 1]) if isinstance(offset, Tensor) else offset
    return ops.arange(queries)[:, None] + first - ops.arange(keys)


def as_bias(allowed: Tensor, dtype: Any, penalty: float = -math.inf) -> Tensor:
    return ops.where(allowed, ops.tensor(0, dtype), penalty)


def total(biases: Sequence[Tensor | None]) -> Tensor | None:
    given = [bias for bias in biases if bias is not None]
    return functools.reduce(lambda a, b: a + b, given) if given else None


def _hides_all(bias: Tensor) -> Tensor:
    """The queries that may see no key, and so give zeros."""
    return ops.equal(ops.reduce("max", bias, [-1]), -math.inf)


def usual_scale(q: Tensor) -> float:
    ops.check_sizes(q.shape[-1] > 0, "queries of shape {} are empty", q.shape)
    return 1 / math.sqrt(int(q.shape[-1]))


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    node: OnnxNode,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> tuple[Tensor, ...]:
    q = split_heads(query, q_num_heads)
    k = after_past(past_key, split_heads(key, kv_num_heads))
    v = after_past(past_value, split_heads(value, kv_num_heads))
    queries, keys = q.shape[1], k.shape[1]
    scale = usual_scale(q) if scale is None else scale

    offset: Any = 0
    if past_key is not None:
        offset = past_key.shape[2]
    elif lengths is not None:
        offset = lengths - queries
    ahead = 0 if is_causal else right_window_size
    softcap, presents = max(softcap, 0.0), (swap_heads(k), swap_heads(v))
    biases = []
    if mask is not None:
        mask = ops.with_axes(as_bias(mask, q.dtype) if mask.dtype == BOOL else mask.astype(q.dtype), 1)
        missing = max(keys - mask.shape[-1], 0)
        biases.append(ops.pad(mask, [*[(0, 0)] * (mask.ndim - 1), (0, missing)], value=-math.inf))
    if lengths is not None and (past_key is not None or ahead != 0):  # otherwise the causal rule hides the padding
        biases.append(as_bias(ops.arange(keys) < lengths.reshape([-1, 1, 1, 1]), q.dtype))
    bias, has_rule = total(biases), ahead >= 0 or left_window_size >= 0

    def finished(y: Tensor) -> Tensor:
        return swap_heads(y) if query.ndim == 4 else merge_heads(y)

    if not node.wants(3) and v.dtype == q.dtype and not (softcap and softmax_precision):
        if not has_rule and not softcap:
            y = ops.attention(q, k, v, bias, scale=scale)
            return finished(y if bias is None else swap_heads(ops.where(_hides_all(bias), 0, swap_heads(y)))), *presents
        # Any window is a causal one that starts from further on.
        ahead = min(ahead, _FAR) if ahead >= 0 else _FAR
        window = left_window_size + 1 + ahead if left_window_size >= 0 else 0
        options: dict[str, Any] = {"scale": scale, "softcap": softcap, "causal": has_rule, "window": window}
        no_sinks = None if bias is None else ops.full([q.shape[2]], -math.inf, q.dtype)  # which turn NaN rows to zeros
        y = ops.cached_attention(q, *presents, offset + ahead, bias, no_sinks, **options)
        return finished(y), *presents

    if ahead >= 0:
        biases.append(as_bias(distances(queries, keys, offset) >= -ahead, q.dtype))
    if left_window_size >= 0:
        biases.append(as_bias(distances(queries, keys, offset) <= left_window_size, q.dtype))
    bias = total(biases)
    stages = [attention_scores(q, k, scale)]
    stages.append(soft_capped(stages[-1], softcap))
    stages.append(stages[-1] if bias is None else stages[-1] + bias)
    weights = ops.softmax(stages[-1].astype(dtype_of(softmax_precision) if softmax_precision else q.dtype))
    stages.append((weights if bias is None else ops.where(_hides_all(bias), 0, weights)).astype(q.dtype))
    y = weighted_values(stages[-1], v).astype(q.dtype)
    return finished(y), *presents, *stages[qk_matmul_output_mode : qk_matmul_output_mode + 1]


@operator("ai.onnx.preview.FlexAttention")
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    prob_mod: Body | None = None,
    scale: float | None = None,
    score_mod: Body | None = None,
    softmax_precision: int = 0,
) -> Tensor:
    usual = query.dtype if query.dtype.itemsize > 4 else FLOAT32
    real = dtype_of(softmax_precision) if softmax_precision else usual
    q, k, v = (swap_heads(x).astype(real) for x in (query, key, value))
    logits: Any = attention_scores(q, k, usual_scale(q) if scale is None else scale)
    weights: Any = ops.softmax(logits if score_mod is None else ops.tensor(score_mod(logits)[0]))
    weights = weights if prob_mod is None else ops.tensor(prob_mod(weights)[0])
    return swap_heads(weighted_values(weights, v)).astype(query.dtype)


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads)
    half = (rotary_embedding_dim or heads.shape[-1]) // 2
    ops.check_sizes(cos.ndim and cos.shape[-1] >= half, "angles {} do not fit heads {}", cos.shape, heads.shape)
    if positions is not None:
        cos, sin = ops.take(cos, positions), ops.take(sin, positions)
    y = ops.rotary(heads, cos[..., :half], sin[..., :half], interleaved=bool(interleaved))
    return swap_heads(y) if x.ndim == 4 else merge_heads(y)
