"""`GroupQueryAttention` and `SparseAttention` of the com.microsoft domain, which write into a cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import UnsupportedOperator
from ferrule.graph.dtypes import FLOAT32, INT32, is_float
from ferrule.graph.symbolic import larger, same
from ferrule.ops import Tensor
from ferrule.ops.caches import keys_seen, soft_capped, softmax_with_sinks, swap_heads
from ferrule.ops.composites import attention_scores
from ferrule.ops.selection import take_batched
from ferrule.readers.onnx.operators.attention import as_bias, merge_heads, split_heads, total, usual_scale
from ferrule.readers.onnx.table import operator

_QUANTIZED_LAYOUTS = ("PER_TENSOR", "PER_CHANNEL")
_BEFORE_SOFTMAX, _AFTER_SOFTMAX = 1, 2


@dataclass(frozen=True)
class _Storage:
    """How a cache holds its entries: as they are, or with a scale as int8 or as two codes of 4 bits in a byte."""

    scale: Tensor | None
    bits: int

    @classmethod
    def of(cls, layout: str, scale: Tensor | None, bits: int, entries: Tensor) -> _Storage:
        if layout.upper() == "NONE":
            return cls(None, 0)
        ops.check(layout.upper() in _QUANTIZED_LAYOUTS, "a cache cannot be quantised {}", layout)
        ops.check(scale is not None and bits in (4, 8), "a quantised cache needs a scale, and 4 or 8 bits")
        shape = [1, 1, 1, 1] if layout.upper() == "PER_TENSOR" else [1, 1, *entries.shape[2:]]
        return cls(ops.tensor(scale).astype(FLOAT32).reshape(shape), bits)

    def stored(self, entries: Tensor) -> Tensor:
        if self.scale is None:
            return entries
        steps = ops.quantize(entries.astype(FLOAT32), self.scale, ops.tensor(0, np.int8).reshape([1] * 4))
        if self.bits == 8:
            return steps
        codes = ops.pad(ops.clip(steps.astype(INT32), -8, 7), [(0, 0)] * 3 + [(0, steps.shape[3] % 2)]) + 8
        return (codes[..., ::2] + codes[..., 1::2] * 16).astype(np.uint8)

    def reals(self, cache: Tensor, like: Tensor) -> Tensor:
        if self.scale is None:
            return cache
        steps = ops.unpack_codes(cache, self.bits)[..., : like.shape[3]].astype(FLOAT32)
        return ((steps if self.bits == 8 else steps - 8) * swap_heads(self.scale)).astype(like.dtype)


def _heads(inputs: Sequence[Tensor | None], heads: int, key_heads: int) -> Sequence[Tensor]:
    """Queries, keys and values, which may all come in the first input."""
    counts, given = [heads, key_heads, key_heads], [x for x in inputs if x is not None]
    if len(given) < 3:
        return ops.split(split_heads(given[0], sum(counts)), counts, 2)
    return [*map(split_heads, given, counts)]


def _starts(ends: Tensor, queries: Any, total_length: Tensor) -> Tensor:
    """A first prompt is padded on the right. Later steps end where each sequence does."""
    is_first = ops.equal(total_length.astype(INT32).reshape([1]), ops.tensor(queries, INT32))
    return ops.where(is_first, 0, ends - queries)


def _following(first: Tensor, count: Any) -> Tensor:
    return first.reshape([-1, 1]) + ops.arange(count, first.dtype)


def _rotated(heads: Sequence[Tensor], tables: Sequence[Tensor | None], at: Tensor, interleaved: int) -> list[Tensor]:
    ops.check(all(table is not None for table in tables), "it has no angles to rotate by")
    cos, sin = (ops.take(ops.tensor(table), at) for table in tables)
    return [x if same(x.shape[1], 0) else ops.rotary(x, cos, sin, interleaved=bool(interleaved)) for x in heads]


def _evicted(length: Tensor, capacity: Any, window: int) -> Tensor:
    """How many positions a cache of the window's size has dropped. It drops all its slack at once."""
    step = ops.tensor(capacity - window + 1, INT32)
    return ops.floor_divide(ops.maximum(length - capacity, ops.tensor(0, INT32)) + (step - 1), step) * step


def _from(x: Tensor, first: Tensor, count: Any, axis: int) -> Tensor:
    """For each sequence, `count` items from its own `first` on. Past the end, the last is repeated."""
    places = ops.minimum(_following(first, count), ops.tensor(x.shape[axis] - 1, INT32))
    return take_batched(x.broadcast_to([first.shape[0], *x.shape[1:]]), places, axis, 1)


def _attend(q: Tensor, caches: Sequence[Tensor], starts: Tensor, bias: Tensor | None, *sinks: Any, **attrs: Any) -> Any:
    """The bias may end before the caches do. It is extended for one token, and they are cut for many."""
    keys, values = caches
    if bias is not None and same(q.shape[1], 1):
        bias = ops.pad(bias, [*[(0, 0)] * (bias.ndim - 1), (0, keys.shape[2] - bias.shape[-1])])
    elif bias is not None:
        keys, values = (cache[:, :, : bias.shape[-1]] for cache in caches)
    return merge_heads(ops.cached_attention(q, keys, values, starts, bias, *sinks, **attrs))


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
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Tensor, ...]:
    q, k, v = _heads([query, key, value], num_heads, kv_num_heads)
    queries, length, window = q.shape[1], ops.integer(total_length), max(local_window_size, 0)
    ends = last_positions.astype(INT32).reshape([-1]) + 1
    if query_lengths is None:
        starts = _starts(ends, queries, total_length)
    else:
        starts = ends - query_lengths.astype(INT32).reshape([-1])

    if query_norm is not None:
        q = ops.norm(q, [-1], query_norm, epsilon=q_norm_epsilon or qk_norm_epsilon, center=False)
    if key_norm is not None:
        k = ops.norm(k, [-1], key_norm, epsilon=k_norm_epsilon or qk_norm_epsilon, center=False)
    if do_rotary:
        if positions is None:
            positions = _following(starts, queries)
        elif query_lengths is None and queries == length:
            positions = _following(positions[:1, :1], queries)
        if query_lengths is not None and cos is not None:  # padding may lie past the last angle
            is_real = ops.arange(queries, INT32) < (ends - starts)[:, None]
            positions = ops.where(is_real, positions, 0)
        q, k = _rotated([q, k], [cos, sin], positions, rotary_interleaved)

    held = 0 if past_key is None else ops.with_rank(past_key, 4).shape[2]
    capacity, places, bias = larger(held, length), starts, score_bias
    if bias is not None and ops.with_rank(bias, 4).shape[3] != length:
        bias = bias[..., :length]
    if sliding_window_cache:
        ops.check_sizes(0 < window <= held, "a cache of {} entries cannot hold a window of {}", held, window)
        dropped = _evicted(starts, held, window)
        capacity, places = held + queries, starts - dropped
        bias = None if bias is None else _from(bias, dropped, capacity, 3)
    presents, caches = [], []
    for past, x, layout, step in ((past_key, k, k_quant_type, key_scale), (past_value, v, v_quant_type, value_scale)):
        storage = _Storage.of(layout, step, kv_cache_bit_width, x)
        if past is not None and is_float(past.dtype) and storage.scale is not None:
            raise UnsupportedOperator(f"Ferrule lacks this operator with a quantised cache of {past.dtype}")
        presents.append(ops.cache_write(past, storage.stored(x), places, capacity))
        caches.append(storage.reals(presents[-1], x))
    if sliding_window_cache:
        presents = [_from(present, _evicted(ends, held, window) - dropped, held, 2) for present in presents]

    if sinks is None and smooth_softmax == 1:
        sinks = ops.full([num_heads], 0, q.dtype)
    scale, softcap = scale or usual_scale(q), max(softcap, 0.0)
    if causal:
        y = _attend(q, caches, places, bias, sinks, scale=scale, softcap=softcap, window=window)
    else:
        ops.check(not window, "its window needs causal attention")
        written = (ops.arange(length, INT32) < ends[:, None])[:, None, None]
        # What lies past a sequence's end may never have been written, and a mask does not hide a NaN.
        caches = [ops.where(written.transpose([0, 1, 3, 2]), cache[:, :, :length], 0) for cache in caches]
        mask = total([bias, as_bias(written, q.dtype)])
        y = _attend(q, caches, places, mask, sinks, scale=scale, softcap=softcap, causal=False)
    if not qk_output:
        return y, *presents

    ops.check(qk_output in (_BEFORE_SOFTMAX, _AFTER_SOFTMAX), "qk_output is {}", qk_output)
    ops.check(not sliding_window_cache, "it cannot give scores for the keys that its cache has dropped")
    seen = keys_seen(starts, queries, length, window) if causal else ops.full([1, 1, 1, 1], True)
    seen = seen & (ops.arange(length, INT32) < ends[:, None, None, None])
    scores = soft_capped(attention_scores(q, swap_heads(caches[0])[:, :length], scale), softcap)
    scores = scores if bias is None else scores + bias
    if qk_output == _BEFORE_SOFTMAX:
        return y, *presents, ops.where(seen, scores, 0)
    sinks = ops.full([num_heads], -math.inf, q.dtype) if sinks is None else sinks
    return y, *presents, softmax_with_sinks(ops.where(seen, scores, -math.inf), sinks)


def _dense_layouts(row_starts: Tensor, columns: Tensor) -> Tensor:
    """[layouts, blocks, blocks] of bools, from compressed rows."""
    (layouts, entries), blocks = ops.with_rank(columns, 2).shape, ops.with_rank(row_starts, 2).shape[1] - 1
    numbers = ops.arange(entries, row_starts.dtype)
    in_row = (numbers >= row_starts[:, :-1, None]) & (numbers < row_starts[:, 1:, None])
    in_column = ops.equal(columns.reshape([layouts, entries, 1]), ops.arange(blocks, columns.dtype))
    return ops.matmul(in_row.astype(FLOAT32), in_column.astype(FLOAT32)) > 0


@operator("com.microsoft.SparseAttention")
def sparse_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor,
    past_value: Tensor,
    row_starts: Tensor,
    columns: Tensor,
    total_length: Tensor,
    lengths: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    sparse_block_size: int,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
) -> tuple[Tensor, ...]:
    """Each head sees the blocks of keys that its layout lists, and takes the layouts in turn."""
    q, k, v = _heads([query, key, value], num_heads, kv_num_heads)
    starts = _starts(lengths.astype(INT32).reshape([-1]), q.shape[1], total_length)
    positions = _following(starts, q.shape[1])
    if do_rotary:
        q, k = _rotated([q, k], [cos, sin], positions, rotary_interleaved)
    caches = ops.cache_write(past_key, k, starts), ops.cache_write(past_value, v, starts)

    layouts = as_bias(_dense_layouts(row_starts, columns), q.dtype)
    ops.check_sizes(sparse_block_size > 0 and layouts.shape[0] > 0, "it has no blocks")
    block = ops.tensor(sparse_block_size, INT32)
    layouts = ops.take(layouts, ops.tensor(np.arange(num_heads) % int(layouts.shape[0])))
    rows = swap_heads(ops.take(layouts, ops.floor_divide(positions, block), 1).transpose([1, 2, 0, 3]))
    bias = ops.take(rows, ops.floor_divide(ops.arange(ops.integer(total_length), INT32), block), 3)
    return _attend(q, caches, starts, bias, scale=scale or usual_scale(q)), *caches
