"""`softmax`, `norm`, `attention` and `rnn`: kinds whose meaning is their expansion into simpler ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrule.graph.dtypes import BOOL, is_float
from ferrule.graph.ir import Attrs
from ferrule.kinds.attributes import AttentionAttrs, Cell, NormAttrs, RnnAttrs, SoftmaxAttrs
from ferrule.kinds.base import (
    AttrsT,
    Kind,
    Result,
    Values,
    check,
    check_axis,
    check_broadcasts_to,
    check_sizes,
    common_dtype,
)
from ferrule.ops import arithmetic
from ferrule.ops.activations import sigmoid
from ferrule.ops.arithmetic import exp, reduce, sqrt, tanh
from ferrule.ops.builder import current
from ferrule.ops.layers import matmul
from ferrule.ops.movement import concat, split, stack, tile
from ferrule.ops.tensor import Tensor, node, tensor


class Composite(Kind[AttrsT]):
    #: Takes the attributes and a tensor for each input, and gives the output, or a tuple of several.
    expand: Callable[..., Tensor | tuple[Tensor, ...]]

    def expansion(self, attrs: Attrs) -> Callable[..., Any]:
        return functools.partial(self.expand, self.attrs_type.parse(attrs))

    def float_dtype(self, inputs: Values) -> Any:
        dtype = common_dtype(inputs)
        check(is_float(dtype), "{} is not defined on {}", self.name, dtype)
        return dtype


class Softmax(Composite[SoftmaxAttrs]):
    name = "softmax"
    attrs_type = SoftmaxAttrs

    def results(self, inputs: Values, attrs: SoftmaxAttrs) -> list[Result]:
        check_axis(attrs.axis, inputs[0])
        return [(self.float_dtype(inputs), inputs[0].shape)]

    def expand(self, attrs: SoftmaxAttrs, x: Tensor) -> Tensor:
        shifted = x - reduce("max", x, [attrs.axis])
        powers = exp(shifted)
        total = reduce("sum", powers, [attrs.axis])
        return shifted - arithmetic.log(total) if attrs.log else powers / total


def softmax(x: Tensor, axis: int = -1, log: bool = False) -> Tensor:
    return x.apply("softmax", SoftmaxAttrs(axis=x.stored_axis(axis), log=bool(log)))


class Norm(Composite[NormAttrs]):
    name = "norm"
    attrs_type = NormAttrs

    def results(self, inputs: Values, attrs: NormAttrs) -> list[Result]:
        x, scale, bias = inputs
        check(attrs.axes, "there are no axes to normalise over")
        for axis in attrs.axes:
            check_axis(axis, x)
        check_broadcasts_to(x.shape, scale, bias)
        return [(self.float_dtype(inputs), x.shape)]

    def expand(self, attrs: NormAttrs, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        if attrs.center:
            x = x - reduce("mean", x, attrs.axes)
        variance = reduce("mean", x * x, attrs.axes)
        return x / sqrt(variance + attrs.epsilon) * scale + bias


def norm(
    x: Tensor,
    axes: Sequence[int],
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float,
    center: bool = True,
) -> Tensor:
    """Layer, instance or group normalisation, or RMS without `center`. Scale and bias broadcast to x."""
    scale = tensor(1, x.dtype) if scale is None else scale
    bias = tensor(0, x.dtype) if bias is None else bias
    stored_axes = tuple(sorted({*map(x.stored_axis, axes)}))
    attrs = NormAttrs(axes=stored_axes, epsilon=float(epsilon), center=bool(center))
    (y,) = current().emit("norm", [x.stored, scale.stored_like(x.order), bias.stored_like(x.order)], attrs)
    return Tensor(y, x.order)


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    batch, positions, groups, depth = x.shape
    check_sizes(groups > 0, "keys or values of shape {} have no heads", x.shape)
    return tile(x, [1, 1, 1, heads // groups]).reshape([batch, positions, heads, depth])


def attention_scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    """The first half of attention: [B, H, S, T] from q [B, S, H, D] and k [B, T, G, D]."""
    queries = q.transpose([0, 2, 1, 3])
    keys = _for_each_head(k, q.shape[2]).transpose([0, 2, 3, 1])
    return matmul(queries, keys) * scale


def weighted_values(weights: Tensor, v: Tensor) -> Tensor:
    """The second half: [B, S, H, E] from weights [B, H, S, T] and v [B, T, G, E]."""
    values = _for_each_head(v, weights.shape[1]).transpose([0, 2, 1, 3])
    return matmul(weights.astype(v.dtype), values).transpose([0, 2, 1, 3])


class Attention(Composite[AttentionAttrs]):
    name = "attention"
    attrs_type = AttentionAttrs

    def results(self, inputs: Values, attrs: AttentionAttrs) -> list[Result]:
        q, k, v, *mask = inputs
        shapes = (q.shape, k.shape, v.shape)
        check_sizes(all(len(shape) == 4 for shape in shapes), "attention takes tensors of rank 4, not {}", shapes)
        batch, queries, heads, depth = q.shape
        fits = k.shape[:3] == v.shape[:3] and (k.shape[0], k.shape[3]) == (batch, depth) and k.shape[2] > 0
        fits = fits and heads % k.shape[2] == 0
        check_sizes(fits, "the queries, keys and values do not fit together: {}", shapes)
        check_broadcasts_to((batch, heads, queries, k.shape[1]), *mask)
        return [(self.float_dtype(inputs), (batch, queries, heads, v.shape[3]))]

    def expand(
        self,
        attrs: AttentionAttrs,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        seen: Tensor | None = None,
    ) -> Tensor:
        scores = attention_scores(q, k, attrs.scale)
        scores = scores if seen is None else arithmetic.where(seen, scores, 0)
        return weighted_values(softmax(scores if mask is None else scores + mask), v)


class MaskedAttention(Attention):
    name = "masked_attention"

    def results(self, inputs: Values, attrs: AttentionAttrs) -> list[Result]:
        *floats, seen = inputs
        check(seen.dtype == BOOL and seen.shape == floats[3].shape, "what is seen must be bool, in the mask's shape")
        return super().results(floats, attrs)


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, seen: Tensor | None = None, *, scale: float
) -> Tensor:
    """q is [B, S, H, D], k and v are [B, T, G, D], and the mask is added to scores of shape [B, H, S, T].

    Where `seen` is false, the mask takes the score's place instead, even that of a NaN.
    """
    attrs = AttentionAttrs(scale=float(scale))
    if mask is None:
        return node("attention", [q, k, v], attrs)
    mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
    if seen is None:
        return node("attention", [q, k, v, mask], attrs)
    return node("masked_attention", [q, k, v, mask, seen.broadcast_to(mask.shape)], attrs)


GATES = {"lstm": 4, "gru": 3, "tanh": 1}


class Rnn(Composite[RnnAttrs]):
    name = "rnn"
    attrs_type = RnnAttrs

    def results(self, inputs: Values, attrs: RnnAttrs) -> list[Result]:
        (gates, r, h, *extra), cell = inputs, attrs.cell
        has_ranks = len(gates.shape) == 3 and len(h.shape) == 2
        check_sizes(has_ranks, "gates {} or state {} has the wrong rank", gates.shape, h.shape)
        (steps, batch, width), hidden = gates.shape, h.shape[1]
        extra_shapes = {"lstm": [h.shape], "gru": [(hidden,)], "tanh": []}[cell]
        expected = [(hidden, width), (batch, hidden), *extra_shapes]
        given = [value.shape for value in (r, h, *extra)]
        check_sizes(width == GATES[cell] * hidden and given == expected, "{} do not fit gates {}", given, gates.shape)
        check_sizes(steps != 0, "the sequence is empty")
        dtype = self.float_dtype(inputs)
        every = (dtype, (steps, batch, hidden))
        return [every, (dtype, h.shape)] if cell == "lstm" else [every]

    def expand(self, attrs: RnnAttrs, gates: Tensor, r: Tensor, h: Tensor, extra: Any = None) -> Any:
        cell, reverse = attrs.cell, attrs.reverse
        states = []
        for step in range(gates.shape[0])[:: -1 if reverse else 1]:
            if cell == "lstm":
                i, f, g, o = split(gates[step] + matmul(h, r), 4, 1)
                extra = sigmoid(f) * extra + sigmoid(i) * tanh(g)
                h = sigmoid(o) * tanh(extra)
            elif cell == "gru":
                h = _gru_step(gates[step], r, h, extra, attrs.linear_before_reset)
            else:
                h = tanh(gates[step] + matmul(h, r))
            states.append(h)
        every = stack(states[::-1] if reverse else states)
        return (every, extra) if cell == "lstm" else every


def _gru_step(gates: Tensor, r: Tensor, h: Tensor, bias: Tensor, linear_before_reset: bool) -> Tensor:
    at = 2 * h.shape[1]
    update, reset = split(sigmoid(gates[:, :at] + matmul(h, r[:, :at])), 2, 1)
    if linear_before_reset:
        recurrent = reset * matmul(h, r[:, at:], bias)
    else:
        recurrent = matmul(reset * h, r[:, at:], bias)
    return (1 - update) * tanh(gates[:, at:] + recurrent) + update * h


def reorder_lstm_gates(x: Tensor, axis: int) -> Tensor:
    """From the order i, o, f, g of ONNX and MNN to the graph's."""
    i, o, f, g = split(x, 4, axis)
    return concat([i, f, g, o], axis)


def rnn(
    cell: Cell,
    gates: Tensor,
    r: Tensor,
    h: Tensor,
    extra: Tensor | None = None,
    *,
    reverse: bool = False,
    linear_before_reset: bool = False,
) -> list[Tensor]:
    """One direction of a recurrent layer, as docs/graph.md has it: every h, and for an LSTM the last c."""
    attrs = RnnAttrs(cell=cell, reverse=bool(reverse), linear_before_reset=bool(linear_before_reset))
    inputs = [x.value for x in (gates, r, h, extra) if x is not None]
    return [*map(Tensor, current().emit("rnn", inputs, attrs))]
