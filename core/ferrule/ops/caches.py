"""`rotary`, `cache_write`, `cached_attention` and `sink_attention`: the attention of a model that generates."""

from __future__ import annotations

import math
from typing import Any

from ferrule.graph.dtypes import FLOAT32, INT32, INT64
from ferrule.graph.ir import Value
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import CachedAttentionAttrs, CacheWriteAttrs, RotaryAttrs
from ferrule.kinds.base import Result, Values, check, check_broadcasts_to, check_sizes, common_dtype, with_size
from ferrule.ops.arithmetic import equal, reduce, tanh, where
from ferrule.ops.composites import Composite, attention, attention_scores, softmax, weighted_values
from ferrule.ops.movement import any_of, arange, concat, full, pad, scatter, stack
from ferrule.ops.tensor import Tensor, dim, elementwise, node, tensor

_LARGEST_INT32 = 2**31 - 1


def swap_heads(x: Tensor) -> Tensor:
    """Between [batch, position, head, depth] and a cache's [batch, head, position, depth]."""
    return x.transpose([0, 2, 1, 3])


def _check_rank_4(*values: Value) -> None:
    shapes = [value.shape for value in values]
    check_sizes(all(len(shape) == 4 for shape in shapes), "it takes tensors of rank 4, not {}", shapes)


def _check_positions(positions: Value, batch: Any) -> None:
    check(positions.dtype == INT32, "positions must be int32, not {}", positions.dtype)
    check_sizes(positions.shape == (batch,), "positions {} do not fit a batch of {}", positions.shape, batch)


def _for_each_sequence(positions: Tensor | int, batch: Any) -> Tensor:
    return tensor(positions).astype(INT32).reshape([-1]).broadcast_to([batch])


def _token_positions(positions: Tensor, tokens: Any) -> Tensor:
    """[batch, tokens], from the position of each sequence's first token."""
    return positions.astype(INT64).reshape([-1, 1]) + arange(tokens)


class Rotary(Composite[RotaryAttrs]):
    name = "rotary"
    attrs_type = RotaryAttrs

    def results(self, inputs: Values, attrs: RotaryAttrs) -> list[Result]:
        x, cos, sin = inputs
        _check_rank_4(x)
        fits = len(cos.shape) == 3 and cos.shape == sin.shape and 0 < 2 * cos.shape[2] <= x.shape[3]
        check_sizes(fits, "angles {} and {} do not fit heads {}", cos.shape, sin.shape, x.shape)
        check_broadcasts_to((*x.shape[:2], cos.shape[2]), cos)
        return [(self.float_dtype(inputs), x.shape)]

    def expand(self, attrs: RotaryAttrs, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        half = cos.shape[2]
        cos, sin = cos.unsqueeze([2]), sin.unsqueeze([2])
        pairs = x[..., : 2 * half]
        a, b = (pairs[..., ::2], pairs[..., 1::2]) if attrs.interleaved else (pairs[..., :half], pairs[..., half:])
        turned = stack([a * cos - b * sin, a * sin + b * cos], -1 if attrs.interleaved else -2)
        return concat([turned.reshape([*x.shape[:-1], 2 * half]), x[..., 2 * half :]], -1)


def rotary(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turn pairs of the first channels of x [B, S, H, D] by angles that broadcast to [B, S, pairs]."""
    cos, sin = (angle.reshape((1,) * (3 - angle.ndim) + angle.shape) for angle in (cos, sin))
    return node("rotary", [x, cos, sin], RotaryAttrs(interleaved=bool(interleaved)))


def rotary_angles(positions: Tensor, tokens: Any, frequencies: Any, factor: float = 1.0) -> tuple[Tensor, Tensor]:
    """The cosines and sines, times `factor`, for `tokens` that follow each sequence's position."""
    angles = (positions.reshape([-1, 1]) + arange(tokens, positions.dtype)).astype(FLOAT32).unsqueeze([2]) * tensor(
        frequencies, FLOAT32
    )
    cos, sin = elementwise("cos", angles), elementwise("sin", angles)
    return (cos, sin) if factor == 1 else (cos * factor, sin * factor)


class CacheWrite(Composite[CacheWriteAttrs]):
    name = "cache_write"
    attrs_type = CacheWriteAttrs

    def results(self, inputs: Values, attrs: CacheWriteAttrs) -> list[Result]:
        cache, x, positions = inputs
        _check_rank_4(cache, x)
        batch, heads, held, depth = cache.shape
        fits = (x.shape[0], *x.shape[2:]) == (batch, heads, depth) and held <= attrs.capacity
        check_sizes(fits, "entries {} do not fit a cache {} of capacity {}", x.shape, cache.shape, attrs.capacity)
        _check_positions(positions, batch)
        return [(common_dtype([cache, x]), with_size(cache.shape, 2, attrs.capacity))]

    def expand(self, attrs: CacheWriteAttrs, cache: Tensor, x: Tensor, positions: Tensor) -> Tensor:
        (batch, heads, held, depth), capacity = cache.shape, attrs.capacity
        if not same(held, capacity):
            cache = pad(cache, [(0, 0), (0, 0), (0, capacity - held), (0, 0)])
        places = _token_positions(positions, x.shape[1]).unsqueeze([2])
        room = arange(capacity)[-1:] + 1
        rows = arange(batch * heads).reshape([batch, 1, heads]) * room + places
        rows = where((places >= 0) & (places < room), rows, _LARGEST_INT32)  # which `scatter` refuses
        return scatter(cache.reshape([batch * heads * capacity, depth]), rows, x).reshape(cache.shape)


def cache_write(cache: Tensor | None, x: Tensor, positions: Tensor | int, capacity: Any = None) -> Tensor:
    """The cache [B, G, C, D] with the entries x [B, S, G, D] from each sequence's position on.

    With `capacity`, zeros first extend the cache to that length.
    """
    check_sizes(x.ndim == 4 and (cache is None or cache.ndim == 4), "a cache and its entries have rank 4")
    batch, _, heads, depth = x.shape
    held = 0 if cache is None else cache.shape[2]
    capacity = held if capacity is None else dim(capacity)
    if cache is None or held == 0:  # a node with an empty input would reach no backend
        cache = full([batch, heads, 0 if capacity == 0 else 1, depth], 0, x.dtype)
    return node("cache_write", [cache, x, _for_each_sequence(positions, batch)], CacheWriteAttrs(capacity=capacity))


class CachedAttention(Composite[CachedAttentionAttrs]):
    name = "cached_attention"
    attrs_type = CachedAttentionAttrs

    def results(self, inputs: Values, attrs: CachedAttentionAttrs) -> list[Result]:
        q, keys, values, positions, *mask = inputs
        _check_rank_4(q, keys, values)
        (batch, queries, heads, depth), (_, groups, capacity, _) = q.shape, keys.shape
        fits = keys.shape[:3] == values.shape[:3] and (keys.shape[0], keys.shape[3]) == (batch, depth)
        fits = fits and groups > 0 and heads % groups == 0
        check_sizes(fits, "the queries, keys and values do not fit together: {}", (q.shape, keys.shape, values.shape))
        _check_positions(positions, batch)
        check_broadcasts_to((batch, heads, queries, capacity), *mask)
        return [(self.float_dtype([q, keys, values, *mask]), (batch, queries, heads, values.shape[3]))]

    def expand(self, attrs: CachedAttentionAttrs, *inputs: Tensor) -> Tensor:
        return _spelled_out(attrs, None, *inputs)


class SinkAttention(CachedAttention):
    name = "sink_attention"

    def results(self, inputs: Values, attrs: CachedAttentionAttrs) -> list[Result]:
        *others, sinks = inputs
        results, q = super().results(others, attrs), inputs[0]
        check_sizes(sinks.shape == (q.shape[2],), "sinks {} do not fit {} heads", sinks.shape, q.shape[2])
        self.float_dtype([q, sinks])
        return results

    def expand(self, attrs: CachedAttentionAttrs, *inputs: Tensor) -> Tensor:
        return _spelled_out(attrs, inputs[-1], *inputs[:-1])


def keys_seen(positions: Tensor, queries: Any, keys: Any, window: int) -> Tensor:
    """The causal rule, as [B, 1, S, C]."""
    behind = _token_positions(positions, queries)[:, None, :, None] - arange(keys)
    return (behind >= 0) & (behind < window) if window else behind >= 0


def soft_capped(x: Tensor, cap: float) -> Tensor:
    return tanh(x / cap) * cap if cap > 0 else x


def softmax_with_sinks(scores: Tensor, sinks: Tensor) -> Tensor:
    """Over the last axis of [B, H, S, C], with one more score for each head. Where all are -inf, it gives zeros."""
    scores = concat([scores, sinks[:, None, None].broadcast_to([*scores.shape[:-1], 1])], -1)
    return where(equal(reduce("max", scores, [-1]), -math.inf), 0, softmax(scores)[..., :-1])


def _spelled_out(
    attrs: CachedAttentionAttrs,
    sinks: Tensor | None,
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    positions: Tensor,
    mask: Tensor | None = None,
) -> Tensor:
    seen = None
    if attrs.causal:
        seen = keys_seen(positions, q.shape[1], keys.shape[2], attrs.window)
        # What no query sees may never have been written, and a weight of 0 does not hide a NaN.
        values = where(any_of(seen, [2]).transpose([0, 1, 3, 2]), values, 0)
        mask = where(seen, tensor(0, q.dtype) if mask is None else mask, -math.inf)
    k, v = swap_heads(keys), swap_heads(values)
    if attrs.softcap or sinks is not None:
        scores = soft_capped(attention_scores(q, k, attrs.scale), attrs.softcap)
        scores = scores if seen is None else where(seen, scores, 0)
        scores = scores if mask is None else scores + mask
        y = weighted_values(softmax(scores) if sinks is None else softmax_with_sinks(scores, sinks), v)
    else:
        y = attention(q, k, v, mask, seen, scale=attrs.scale)
    return y if seen is None else where(swap_heads(any_of(seen, [3])), y, 0)


def cached_attention(
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    positions: Tensor | int = 0,
    mask: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    scale: float,
    softcap: float = 0.0,
    causal: bool = True,
    window: int = 0,
) -> Tensor:
    """q is [B, S, H, D], and the caches are [B, G, C, D]. The mask is added to scores of shape [B, H, S, C].

    If it is `causal`, a sequence's first query is at its position, and each sees the keys up to its own: all of them,
    or the last `window`. `sinks` is one more score for each head, whose value is 0. With it, a query whose scores are
    all -inf gives zeros.
    """
    window = min(int(window), _LARGEST_INT32)
    attrs = CachedAttentionAttrs(scale=float(scale), softcap=float(softcap), causal=bool(causal), window=window)
    mask = None if mask is None else mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
    inputs = [q, keys, values, _for_each_sequence(positions, q.shape[0]), *([] if mask is None else [mask])]
    return node("cached_attention", inputs, attrs) if sinks is None else node("sink_attention", [*inputs, sinks], attrs)
