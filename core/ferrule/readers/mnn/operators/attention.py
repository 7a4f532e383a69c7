"""The fused operators of language models."""

from __future__ import annotations

import math

import numpy as np

from ferrule import ops
from ferrule.errors import UnsupportedOperator
from ferrule.graph.dtypes import FLOAT32
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import ConcatAttrs
from ferrule.ops import Tensor, check, check_sizes
from ferrule.ops.caches import swap_heads
from ferrule.readers.flatbuffer import Table
from ferrule.readers.mnn.call import Call, Tagged, operator
from ferrule.readers.mnn.schema import NC4HW4, NHWC


def _normalised(x: Tensor, norm: Table) -> Tensor:
    if not len(norm.scale):
        return x
    bias = ops.tensor(norm.bias) if len(norm.bias) == len(norm.scale) else None
    return ops.norm(x, [-1], ops.tensor(norm.scale), bias, epsilon=norm.epsilon, center=not norm.rms)


def _has_equal_halves(angles: Tensor) -> bool:
    """Whether each row is something joined to itself, as exporters make them."""
    value = angles.value
    while node := ops.current().producers.get(value):
        if node.kind == "concat":
            is_along_rows = ConcatAttrs.of(node).axis == len(value.shape) - 1
            return is_along_rows and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
        source = node.inputs[0]
        if node.kind != "view" or node.attrs["op"] == "transpose" or not source.shape:
            return False
        if not same(source.shape[-1], value.shape[-1]):
            return False
        value = source
    return False


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """MNN has an angle for each channel, and not for each pair."""
    half = cos.shape[-1] // 2
    first = ops.rotary(x, cos[..., :half], sin[..., :half])
    if _has_equal_halves(cos) and _has_equal_halves(sin):
        return first
    return ops.concat([first[..., :half], ops.rotary(x, cos[..., half:], sin[..., half:])[..., half:]], -1)


@operator("RoPE")
def _rope(call: Call) -> list[Tagged]:
    options, tokens = call.options, ops.with_axes(call[0], 1).shape[0]
    check(min(options.heads, options.key_heads) > 0 and options.depth > 1, "its heads have no size")
    turned = (options.turned if 1 < options.turned < options.depth else options.depth) // 2 * 2
    cos, sin = (call[index].reshape([1, tokens, turned]) for index in (2, 3))
    q = _normalised(call[0].reshape([1, tokens, options.heads, options.depth]), options.query_norm)
    k = _normalised(call[1].reshape([1, tokens, options.key_heads, options.depth]), options.key_norm)
    return [Tagged(_rotated(x, cos, sin), NHWC) for x in (q, k)]


def _window(mask: Tensor | None) -> int:
    if mask is None:
        return 0
    check(mask.data is not None and mask.size == 1, "its mask is computed in a way that Ferrule does not know")
    return int(mask.item())


def _masked(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, sinks: Tensor | None, scale: float) -> Tensor:
    mask = mask.reshape([q.shape[1], k.shape[1]])
    if mask.dtype != FLOAT32:
        mask = ops.where(mask.astype(bool), ops.tensor(0, FLOAT32), np.finfo(FLOAT32).min)
    if sinks is None:
        return ops.attention(q, k, v, mask, scale=scale)
    return ops.cached_attention(q, swap_heads(k), swap_heads(v), 0, mask, sinks, scale=scale, causal=False)


@operator("Attention")
def _attention(call: Call) -> Tagged:
    options, conversation = call.options, call.interpreter.conversation
    if options.shared_layer >= 0:
        raise UnsupportedOperator("Ferrule lacks this operator with the cache of another layer")
    q, k = ops.with_rank(call[0], 4), ops.with_rank(call[1], 4)
    v, mask = call[2].reshape(k.shape), call[3] if call.has(3) else None
    batch, tokens, heads, depth = q.shape
    check_sizes(depth > 0, "queries of shape {} are empty", q.shape)
    scale = options.scale or 1 / math.sqrt(int(depth))
    sinks = call[4].reshape([-1]) if call.has(4) else None
    if conversation is not None and options.keeps_cache:
        keys, values, scale = conversation.write(k), conversation.write(v), conversation.scale or scale
        y = ops.cached_attention(
            q, keys, values, conversation.positions, None, sinks, scale=scale, window=_window(mask)
        )
    elif mask is None or not mask.ndim:  # which is how MNN says causal, though with sinks it then hides nothing
        caches, held = (swap_heads(k), swap_heads(v)), k.shape[1] - tokens
        y = ops.cached_attention(q, *caches, held, None, sinks, scale=scale, causal=sinks is None)
    else:
        y = _masked(q, k, v, mask, sinks, scale)
    if options.gives_rows:
        return Tagged(y.reshape([batch * tokens, heads * depth, 1, 1]), NC4HW4)
    return call.like(0, y.reshape([batch, tokens, heads * depth]))
