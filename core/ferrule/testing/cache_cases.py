"""Rotary embeddings, and attention over a cache."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.ops import Tensor
from ferrule.testing.case import Draw, case, exactly, floats, resized_case, title


def _at(*positions: int) -> Draw:
    return exactly(positions, np.int32)


def _written_up_to(length: int, *shape: int) -> Draw:
    """A cache with NaN where nothing has been written."""
    return lambda random: np.where(np.arange(shape[2])[:, None] < length, floats(*shape)(random), np.float32("nan"))


def decoder_layer(q: Tensor, k: Tensor, v: Tensor, positions: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
    pairs = q.shape[3] // 2
    cos, sin = ops.rotary_angles(positions, q.shape[1], 100.0 ** -(np.arange(pairs) / pairs))
    keys = ops.cache_write(keys, ops.rotary(k, cos, sin), positions)
    values = ops.cache_write(values, v, positions)
    return [ops.cached_attention(ops.rotary(q, cos, sin), keys, values, positions, scale=0.2), keys, values]


def _layer_inputs(tokens: int, position: int, capacity: int) -> list[Draw]:
    entries, cache = floats(1, tokens, 2, 32), floats(1, 2, capacity, 32)
    return [floats(1, tokens, 6, 32), entries, entries, _at(position), cache, cache]


def _with_sinks(attend: Any, sinks: list[float], *inputs: Tensor) -> Tensor:
    return attend(*inputs, sinks=ops.tensor(sinks, np.float32))


def _hiding_all(q: Tensor, cache: Tensor, shown: Tensor) -> Tensor:
    mask = ops.where(shown > 0, ops.tensor(0, np.float32), -np.inf)
    return ops.cached_attention(q, cache, cache, 2, mask, ops.tensor([-np.inf, 1], np.float32), scale=0.25)


def _attention_case(
    name: str, queries: int, positions: tuple[int, ...], heads: tuple[int, int], depths: tuple[int, int], **options: Any
) -> None:
    batch, capacity = len(positions), max(positions) + queries + 3
    inputs = [floats(batch, queries, heads[0], depths[0])]
    inputs += [floats(batch, heads[1], capacity, depth) for depth in depths]
    masks = [floats(*options.pop("mask"), capacity)] if "mask" in options else []
    sinks, kind = options.pop("sinks", None), "cached_attention"
    attend: Any = partial(ops.cached_attention, scale=depths[0] ** -0.5, **options)
    if sinks is not None:
        attend, kind = partial(_with_sinks, attend, sinks), "sink_attention"
    case(title(kind, name, queries), attend, *inputs, _at(*positions), *masks)


for interleaved in (False, True):
    turn, style = partial(ops.rotary, interleaved=interleaved), "interleaved" if interleaved else "halves"
    case(title("rotary", style), turn, floats(2, 5, 3, 64), floats(2, 5, 32), floats(2, 5, 32))
    case(title("rotary", style, "partial"), turn, floats(2, 5, 3, 47), floats(1, 5, 19), floats(1, 5, 19))
    case(title("rotary", style, "one-angle"), turn, floats(2, 5, 1, 2), floats(2, 1, 1), floats(2, 1, 1))

case("cache_write-one", ops.cache_write, floats(1, 3, 9, 64), floats(1, 1, 3, 64), _at(8))
case("cache_write-batch", ops.cache_write, floats(3, 2, 9, 5), floats(3, 4, 2, 5), _at(0, 5, 2))
case("cache_write-grows", partial(ops.cache_write, capacity=12), floats(2, 2, 6, 7), floats(2, 3, 2, 7), _at(8, 4))
case("cache_write-first", partial(ops.cache_write, None, capacity=5), floats(2, 3, 2, 7), _at(0, 1))

for queries in (1, 3, 37):
    _attention_case("first", queries, (0,), (4, 4), (64, 64))
    _attention_case("grouped", queries, (150,), (9, 3), (64, 64))
    _attention_case("one-key-head", queries, (700,), (7, 1), (32, 32))
    _attention_case("batch", queries, (0, 70, 13), (4, 2), (16, 16))
    _attention_case("odd-depths", queries, (21,), (2, 1), (19, 5))
    _attention_case("window", queries, (300, 2), (4, 2), (32, 32), window=20)
    _attention_case("window-of-one", queries, (5,), (2, 2), (8, 8), window=1)
    _attention_case("softcap", queries, (40,), (4, 2), (32, 32), softcap=1.5)
    _attention_case("before-the-start", queries, (-2, 4), (2, 1), (16, 16))
    _attention_case("mask", queries, (30, 9), (4, 2), (16, 16), mask=(2, 4, queries))
    _attention_case("not-causal", queries, (90,), (3, 3), (64, 64), causal=False)
    _attention_case("not-causal-mask", queries, (9, 9), (4, 2), (16, 16), causal=False, mask=(2, 1, 1))
    unwritten = _written_up_to(11 + queries, 1, 2, 80, 16)
    attend = partial(ops.cached_attention, scale=0.25)
    case(title("cached_attention-unwritten", queries), attend, floats(1, queries, 4, 16), unwritten, unwritten, _at(11))

for queries in (1, 37):
    _attention_case("grouped", queries, (700,), (4, 1), (32, 32), sinks=[-3, 0, 7, 90])
    _attention_case("mask", queries, (30, -1), (2, 2), (16, 5), sinks=[2, -1], mask=(2, 1, queries), window=9)
    shown = exactly(np.arange(queries)[:, None] % 2, np.float32)
    case(title("sink_attention-hidden", queries), _hiding_all, floats(1, queries, 2, 8), floats(1, 1, 40, 8), shown)

_STEPS = [(5, 0, 8), (1, 5, 8), (40, 6, 64), (1, 46, 64), (2, 100, 128)]
resized_case("cached_attention-resized", decoder_layer, [_layer_inputs(*step) for step in _STEPS])
