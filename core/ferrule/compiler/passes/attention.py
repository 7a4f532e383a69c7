"""Recognises spelled-out attention, and takes work off its operands that it can do for nothing."""

from __future__ import annotations

import math
from typing import NamedTuple

from ferrule import ops
from ferrule.compiler.passes.rewriter import Rewriter, Rules, either_way, label, scalar, unless_exact
from ferrule.graph.dtypes import FLOAT32
from ferrule.graph.ir import Node, Value
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import AttentionAttrs, SoftmaxAttrs, ViewAttrs
from ferrule.kinds.base import with_size
from ferrule.ops import Tensor, views
from ferrule.ops.caches import swap_heads

_HEADS = 2  # the axis of them in q, k and v


class _Scores(NamedTuple):
    """`where(seen, q @ k * scale, 0) + mask`."""

    q: Value
    k: Value
    scale: float
    mask: Tensor | None = None
    seen: Tensor | None = None

    def plus(self, mask: Tensor) -> _Scores:
        return self._replace(mask=mask if self.mask is None else self.mask + mask)

    def only_where(self, seen: Tensor, filler: Tensor) -> _Scores:
        mask = ops.where(seen, 0 if self.mask is None else self.mask, filler)
        return self._replace(mask=mask, seen=seen if self.seen is None else self.seen & seen)


def _scores(graph: Rewriter, value: Value, depth: int = 4) -> _Scores | None:
    base, scale = graph.unscaled(value)
    if (product := graph.sole_source(base, "matmul")) and len(product.inputs) == 2:
        (q, q_scale), (k, k_scale) = map(graph.unscaled, product.inputs)
        return _Scores(q, k, scale * q_scale * k_scale)
    node = graph.sole_source(value, "add", "where") if depth else None
    if node and label(node) == "add":
        for inner, mask in either_way(node):
            if found := _scores(graph, inner, depth - 1):
                return found.plus(Tensor(mask))
    elif node:
        condition, if_true, if_false = node.inputs
        if found := _scores(graph, if_true, depth - 1):
            return found.only_where(Tensor(condition), Tensor(if_false))
        if found := _scores(graph, if_false, depth - 1):
            return found.only_where(~Tensor(condition), Tensor(if_true))
    return None


def _softmax_without_nan(graph: Rewriter, weights: Value) -> Node | None:
    """PyTorch writes `where(isnan(softmax), 0, softmax)`, for the queries that a mask leaves no key."""
    if (choice := graph.sole_source(weights, "where")) is None:
        return None
    flags, zero, plain = choice.inputs
    test = graph.sole_source(flags, "isnan")
    fits = test and test.inputs[0] is plain and scalar(zero) == 0 and graph.uses(plain) == 2
    return graph.source(plain, "softmax") if fits else None


def _without_nan_weights(graph: Rewriter, y: Tensor, v: Tensor) -> Tensor:
    """What weights of 0 give in place of NaN ones: 0, but NaN in a channel where a value is not finite."""
    unrepeated = _unrepeated(graph, v.value)
    distinct = v if unrepeated is None else unrepeated
    batch, _, groups, depth = distinct.shape
    copies = 1 if unrepeated is None else y.shape[_HEADS] // groups
    zeros = ops.reduce("sum", distinct, [1]) * 0
    zeros = ops.tile(zeros, [1, 1, 1, copies]).reshape([batch, 1, y.shape[_HEADS], depth])
    return ops.where(ops.elementwise("isnan", y), zeros, y)


@unless_exact
def attention(graph: Rewriter, node: Node) -> Tensor | None:
    weights, v, *bias = node.inputs
    guarded = _softmax_without_nan(graph, weights)
    softmax = guarded or graph.sole_source(weights, "softmax")
    rank = len(weights.shape)
    if bias or softmax is None or rank not in (3, 4) or weights.dtype != FLOAT32:
        return None
    attrs = SoftmaxAttrs.of(softmax)
    scores = _scores(graph, softmax.inputs[0]) if attrs.axis == rank - 1 and not attrs.log else None
    if scores is None or any(
        len(x.shape) != rank or x.shape[:-2] != weights.shape[:-2] for x in (scores.q, scores.k, v)
    ):
        return None
    if (scores.q.shape[-2], scores.k.shape[-1]) != weights.shape[-2:]:  # a mask has widened them
        return None

    def with_heads(x: Tensor) -> Tensor:
        return x if rank == 4 else x[:, None]

    q, k, values = (with_heads(Tensor(x)) for x in (scores.q, scores.k, v))
    masks = [with_heads(x) for x in (scores.mask, scores.seen) if x is not None]
    by_token = [0, 2, 1, 3]
    if (
        scores.seen is not None
        and same(q.shape[2], 1)
        and _as_cache(graph, values.transpose(by_token).value) is not None
    ):
        return None  # `masked_attention` would transpose the cache, which costs one token more than its products do
    y = ops.attention(
        q.transpose(by_token), k.transpose([0, 3, 1, 2]), values.transpose(by_token), *masks, scale=scores.scale
    )
    if guarded:
        y = _without_nan_weights(graph, y, values.transpose(by_token))
    return y.transpose(by_token).reshape(node.output.shape)


def softmax_before_flattening(graph: Rewriter, node: Node) -> Tensor | None:
    """MNN's converter flattens scores to a matrix around their softmax, which would hide attention."""
    (rows,), attrs = node.inputs, SoftmaxAttrs.of(node)
    x = graph.before_reshape(rows)
    if len(x.shape) <= len(rows.shape) or attrs.axis != len(rows.shape) - 1:
        return None
    if not same(x.shape[-1], rows.shape[-1]):
        return None
    return ops.softmax(Tensor(x), log=attrs.log).reshape(rows.shape)


def _unscaled_behind_views(graph: Rewriter, value: Value, depth: int = 3) -> tuple[Value, float]:
    base, factor = graph.unscaled(value)
    if depth and (view := graph.sole_source(base, "view")):
        inner, earlier = _unscaled_behind_views(graph, view.inputs[0], depth - 1)
        if inner is not view.inputs[0]:
            return graph.emit("view", [inner], view.attrs)[0], factor * earlier
    return base, factor


@unless_exact
def factors_into_scale(graph: Rewriter, node: Node) -> Tensor | None:
    """PyTorch multiplies both q and k by the root of the scale."""
    (q, of_q), (k, of_k) = (_unscaled_behind_views(graph, value) for value in node.inputs[:2])
    if (q, k) == node.inputs[:2]:
        return None
    scale = AttentionAttrs.of(node).scale * of_q * of_k
    return ops.node(node.kind, [*map(Tensor, (q, k, *node.inputs[2:]))], AttentionAttrs(scale=scale))


def _view(graph: Rewriter, value: Value, op: str) -> Node | None:
    node = graph.source(value, "view")
    return node if node and ViewAttrs.of(node).op == op else None


def _unrepeated(graph: Rewriter, value: Value) -> Tensor | None:
    """The heads that a value holds several times in a row, each once."""
    repeated = graph.before_transpose(value)
    stored, head_axis = repeated.stored, repeated.order[_HEADS]
    reshape = _view(graph, stored, "reshape")
    broadcast = _view(graph, reshape.inputs[0] if reshape else stored, "broadcast")
    if broadcast is None:
        return None
    (source,), shape = broadcast.inputs, broadcast.output.shape
    widened = [axis for axis, size in enumerate(shape) if not same(size, source.shape[axis])]
    if len(widened) != 1 or not same(source.shape[widened[0]], 1):
        return None
    heads, copies = stored.shape[head_axis], shape[widened[0]]
    ends_with_heads = same(math.prod(shape[widened[0] + 1 :]), math.prod(stored.shape[head_axis + 1 :]))
    if not ends_with_heads or type(heads) is not int or type(copies) is not int or heads % copies:
        return None
    return Tensor(source).reshape(with_size(stored.shape, head_axis, heads // copies)).transpose(repeated.order)


def shared_heads(graph: Rewriter, node: Node) -> Tensor | None:
    """Exporters copy each key head for every query head of its group, and so copy the whole cache for each token."""
    k, v = (_unrepeated(graph, value) for value in node.inputs[1:3])
    if k is None or v is None or k.shape[_HEADS] != v.shape[_HEADS]:
        return None
    return ops.node(node.kind, [Tensor(node.inputs[0]), k, v, *map(Tensor, node.inputs[3:])], node.attrs)


def _as_cache(graph: Rewriter, value: Value) -> Tensor | None:
    """Keys or values as the [batch, head, position, depth] in which they lie, if an earlier run made them."""
    cache = swap_heads(Tensor(value)).value
    origin = views.before_reshape(cache)
    is_given = origin.data is None and origin not in graph.producers
    return Tensor(cache) if is_given or graph.source(origin, "concat", "cache_write") else None


def over_caches(graph: Rewriter, node: Node) -> Tensor | None:
    """Exporters spell a cache as an input, or a concat with one. `attention` would transpose it for each token."""
    q, k, v, *mask = node.inputs
    keys, values = _as_cache(graph, k), _as_cache(graph, v)
    if keys is None or values is None:
        return None
    scale = AttentionAttrs.of(node).scale
    return ops.cached_attention(Tensor(q), keys, values, 0, *map(Tensor, mask), scale=scale, causal=False)


_KINDS = ("attention", "masked_attention")

RULES: Rules = {"softmax": [softmax_before_flattening], "matmul": [attention]}
SCALE_RULES: Rules = {kind: [factors_into_scale] for kind in _KINDS}
HEAD_RULES: Rules = {kind: [shared_heads] for kind in _KINDS}
CACHE_RULES: Rules = {"attention": [over_caches]}
