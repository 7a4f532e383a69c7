"""`softmax`, `norm`, `attention` and `rnn`: kinds whose meaning is their expansion into simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ferrule.graph.dtypes import BOOL, is_float
from ferrule.graph.ir import Attrs
from ferrule.kinds.attributes import AttentionAttrs, NormAttrs, RnnAttrs, SoftmaxAttrs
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
    expand: Callable[..., Any]

    def expansion(self, attrs: Attrs) -> Callable[..., Any]:
        return self.expand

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

    def expand(self, x: Tensor, *, axis: int, log: bool) -> Tensor:
        shifted = x - reduce("max", x, [axis])
        powers = exp(shifted)
        total = reduce("sum", powers, [axis])
        return shifted - arithmetic.log(total) if log else powers / total


def softmax(x: Tensor, axis: int = -1, log: bool = False) -> Tensor:
    return x.apply("softmax", axis=x.order[x.axis(axis)], log=bool(log))


class Norm(Composite[NormAttrs]):
    name = "norm"
    attrs_type = NormAttrs

    def results(self, inputs: Values, attrs: NormAttrs) -> list[Result]:
        x, scale, bias = inputs
        check(attrs.axes, "there are no axes to normalise over")
        check_broadcasts_to(x.shape, scale, bias)
        return [(self.float_dtype(inputs), x.shape)]

    def expand(self, x: Tensor, scale: Tensor, bias: Tensor, *, axes: Any, epsilon: float, center: bool) -> Tensor:
        if center:
            x = x - reduce("mean", x, axes)
        return x / sqrt(reduce("mean", x * x, axes) + epsilon) * scale + bias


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
    affine = [tensor(1, x.dtype) if scale is None else scale, tensor(0, x.dtype) if bias is None else bias]
    attrs = {
        "axes": tuple(sorted({x.order[x.axis(a)] for a in axes})),
        "epsilon": float(epsilon),
        "center": bool(center),
    }
    return Tensor(current().emit("norm", [x.stored, *(t.stored_like(x.order) for t in affine)], attrs)[0], x.order)


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    batch, positions, groups, depth = x.shape
    return tile(x, [1, 1, 1, heads // groups]).reshape([batch, positions, heads, depth])


def attention_scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    """The first half of attention: [B, H, S, T] from q [B, S, H, D] and k [B, T, G, D]."""
    return matmul(q.transpose([0, 2, 1, 3]), _for_each_head(k, q.shape[2]).transpose([0, 2, 3, 1])) * scale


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
        fits = k.shape[:3] == v.shape[:3] and (k.shape[0], k.shape[3]) == (batch, depth) and heads % k.shape[2] == 0
        check_sizes(fits, "the queries, keys and values do not fit together: {}", shapes)
        check_broadcasts_to((batch, heads, queries, k.shape[1]), *mask)
        return [(self.float_dtype(inputs), (batch, queries, heads, v.shape[3]))]

    def expand(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, seen: Tensor | None = None, *, scale: float
    ) -> Tensor:
        scores = attention_scores(q, k, scale)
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
    if mask is None:
        return node("attention", q, k, v, scale=float(scale))
    mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
    if seen is None:
        return node("attention", q, k, v, mask, scale=float(scale))
    return node("masked_attention", q, k, v, mask, seen.broadcast_to(mask.shape), scale=float(scale))


_GATES = {"lstm": 4, "gru": 3, "tanh": 1}


class Rnn(Composite[RnnAttrs]):
    name = "rnn"
    attrs_type = RnnAttrs

    def results(self, inputs: Values, attrs: RnnAttrs) -> list[Result]:
        (gates, r, h, *extra), cell = inputs, attrs.cell
        check_sizes(
            len(gates.shape) == 3 and len(h.shape) == 2, "gates {} or state {} has the wrong rank", gates.shape, h.shape
        )
        (steps, batch, width), hidden = gates.shape, h.shape[1]
        expected = [(hidden, width), (batch, hidden), *{"lstm": [h.shape], "gru": [(hidden,)], "tanh": []}[cell]]
        given = [value.shape for value in (r, h, *extra)]
        check_sizes(width == _GATES[cell] * hidden and given == expected, "{} do not fit gates {}", given, gates.shape)
        check_sizes(steps != 0, "the sequence is empty")
        dtype = self.float_dtype(inputs)
        return [(dtype, (steps, batch, hidden)), *([(dtype, h.shape)] if cell == "lstm" else [])]

    def expand(
        self,
        gates: Tensor,
        r: Tensor,
        h: Tensor,
        extra: Any = None,
        *,
        cell: str,
        reverse: bool,
        linear_before_reset: bool,
    ) -> Any:
        states = []
        for step in range(gates.shape[0])[:: -1 if reverse else 1]:
            if cell == "lstm":
                i, f, g, o = split(gates[step] + matmul(h, r), 4, 1)
                extra = sigmoid(f) * extra + sigmoid(i) * tanh(g)
                h = sigmoid(o) * tanh(extra)
            elif cell == "gru":
                h = _gru_step(gates[step], r, h, extra, linear_before_reset)
            else:
                h = tanh(gates[step] + matmul(h, r))
            states.append(h)
        every = stack(states[::-1] if reverse else states)
        return (every, extra) if cell == "lstm" else every


def _gru_step(gates: Tensor, r: Tensor, h: Tensor, bias: Tensor, linear_before_reset: bool) -> Tensor:
    at = 2 * h.shape[1]
    update, reset = split(sigmoid(gates[:, :at] + matmul(h, r[:, :at])), 2, 1)
    recurrent = reset * matmul(h, r[:, at:], bias) if linear_before_reset else matmul(reset * h, r[:, at:], bias)
    return (1 - update) * tanh(gates[:, at:] + recurrent) + update * h


def reorder_lstm_gates(x: Tensor, axis: int) -> Tensor:
    """From the order i, o, f, g of ONNX and MNN to the graph's."""
    i, o, f, g = split(x, 4, axis)
    return concat([i, f, g, o], axis)


def rnn(
    cell: str,
    gates: Tensor,
    r: Tensor,
    h: Tensor,
    extra: Tensor | None = None,
    *,
    reverse: bool = False,
    linear_before_reset: bool = False,
) -> list[Tensor]:
    """One direction of a recurrent layer, as docs/graph.md has it: every h, and for an LSTM the last c."""
    attrs = {"cell": cell, "reverse": bool(reverse), "linear_before_reset": bool(linear_before_reset)}
    return [*map(Tensor, current().emit("rnn", [x.value for x in (gates, r, h, extra) if x is not None], attrs))]
