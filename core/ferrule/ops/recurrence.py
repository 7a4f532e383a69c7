"""`custom_rnn`: a recurrent layer with any of the options that formats have. `rnn` is the usual cell alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ferrule.graph.dtypes import INT64
from ferrule.kinds.attributes import CustomRnnAttrs, GateFunction, RnnGrid
from ferrule.kinds.base import Result, Values, check, check_sizes
from ferrule.ops import activations
from ferrule.ops.arithmetic import tanh, where
from ferrule.ops.builder import current
from ferrule.ops.composites import GATES, Composite, norm
from ferrule.ops.layers import matmul
from ferrule.ops.movement import split, stack
from ferrule.ops.tensor import Tensor, elementwise

#: Each takes x, alpha and beta.
_FUNCTIONS: dict[GateFunction, Callable[[Tensor, float, float], Tensor]] = {
    "sigmoid": lambda x, *_: activations.sigmoid(x),
    "tanh": lambda x, *_: tanh(x),
    "softplus": lambda x, *_: activations.softplus(x),
    "softsign": lambda x, *_: x / (abs(x) + 1),
    "clip": activations.clip,
    "leaky_relu": lambda x, alpha, _: activations.leaky_relu(x, alpha=alpha),
    "elu": lambda x, alpha, _: activations.elu(x, alpha=alpha),
    "thresholded_relu": lambda x, alpha, _: where(x > alpha, x, 0),
    "hard_sigmoid": lambda x, alpha, beta: activations.hard_sigmoid(x, alpha=alpha, beta=beta),
    "affine": lambda x, alpha, beta: x * alpha + beta,
    "scaled_tanh": lambda x, alpha, beta: tanh(x * beta) * alpha,
}


class RnnOperands(NamedTuple):
    """The inputs of a `custom_rnn` by name: tensors, values or shapes. Those that are None are left out."""

    gates: Any
    r: Any
    h: Any
    extra: Any = None
    peepholes: Any = None
    projection: Any = None
    projection_bias: Any = None
    norm_scales: Any = None
    norm_biases: Any = None
    lengths: Any = None

    @classmethod
    def of(cls, inputs: Sequence[Any], attrs: CustomRnnAttrs) -> RnnOperands:
        optional = [
            attrs.cell != "tanh",
            attrs.peepholes,
            *[attrs.projects] * 2,
            *[attrs.normalizes] * 2,
            attrs.lengths,
        ]
        check(len(inputs) == 3 + sum(optional), "{} inputs do not fit the attributes {}", len(inputs), attrs)
        rest = iter(inputs[3:])
        return cls._make([*inputs[:3], *(next(rest) if is_present else None for is_present in optional)])


def _bounded(x: Tensor, bound: float) -> Tensor:
    return x if bound == float("inf") else activations.clip(x, -bound, bound)


def _rounded(x: Tensor, grid: RnnGrid | None) -> Tensor:
    if grid is None:
        return x
    step, low, high = grid
    return activations.clip(elementwise("round", x / step), low, high) * step


class _Cell(NamedTuple):
    attrs: CustomRnnAttrs
    given: RnnOperands

    def step(self, gates: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        if self.attrs.cell == "lstm":
            return self._lstm(gates, *state)
        if self.attrs.cell == "gru":
            return [self._gru(gates, *state)]
        return [self._gate(0, gates + matmul(state[0], self.given.r))]

    def _apply(self, which: int, x: Tensor) -> Tensor:
        name, alpha, beta = self.attrs.functions[which]
        return _FUNCTIONS[name](x, alpha, beta)

    def _gate(self, which: int, x: Tensor) -> Tensor:
        return self._apply(which, _bounded(x, self.attrs.gate_bound))

    def _normalized(self, x: Tensor, gate: int) -> Tensor:
        attrs, given = self
        if not attrs.normalizes:
            return x
        x = _rounded(x, attrs.gate_grids[gate])
        return norm(x, [1], given.norm_scales[gate], given.norm_biases[gate], epsilon=attrs.norm_epsilon)

    def _peeping(self, x: Tensor, gate: int, c: Tensor) -> Tensor:
        if self.attrs.peepholes:
            x = x + c * self.given.peepholes[min(gate, 2)]  # the candidate has no row
        return self._gate(0, self._normalized(x, gate))

    def _lstm(self, gates: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        attrs, given = self
        i, f, g, o = split(gates + matmul(h, given.r), 4, 1)
        i = self._peeping(i, 0, c)
        f = 1 - i if attrs.coupled else self._peeping(f, 1, c)
        c = _bounded(f * c + i * self._gate(1, self._normalized(g, 2)), attrs.memory_bound)
        h = self._peeping(o, 3, c) * self._apply(2, c)
        if attrs.projects:
            h = matmul(_rounded(h, attrs.hidden_grid), given.projection, given.projection_bias)
            h = _bounded(h, attrs.projection_bound)
        return [_rounded(h, attrs.state_grid), c]

    def _gru(self, gates: Tensor, h: Tensor) -> Tensor:
        at, r, bias = 2 * h.shape[1], self.given.r, self.given.extra
        update, reset = split(self._gate(0, gates[:, :at] + matmul(h, r[:, :at])), 2, 1)
        if self.attrs.linear_before_reset:
            recurrent = reset * matmul(h, r[:, at:], bias)
        else:
            recurrent = matmul(reset * h, r[:, at:], bias)
        return (1 - update) * self._gate(1, gates[:, at:] + recurrent) + update * h


class CustomRnn(Composite[CustomRnnAttrs]):
    name = "custom_rnn"
    attrs_type = CustomRnnAttrs

    def results(self, inputs: Values, attrs: CustomRnnAttrs) -> list[Result]:
        given = RnnOperands.of([value.shape for value in inputs], attrs)
        has_ranks = len(given.gates) == 3 and len(given.h) == 2
        check_sizes(has_ranks, "gates {} or state {} has the wrong rank", given.gates, given.h)
        (steps, batch, width), count = given.gates, GATES[attrs.cell]
        hidden = width // count
        size = given.h[1] if attrs.projects else hidden
        expected = RnnOperands(
            gates=(steps, batch, count * hidden),
            r=(size, width),
            h=(batch, size),
            extra=(batch, hidden) if attrs.cell == "lstm" else (hidden,),
            peepholes=(3, hidden),
            projection=(hidden, size),
            projection_bias=(size,),
            norm_scales=(4, hidden),
            norm_biases=(4, hidden),
            lengths=(batch,),
        )
        for name, shape, wanted in zip(given._fields, given, expected):
            check_sizes(shape is None or shape == wanted, "{} {} do not fit gates {}", name, shape, given.gates)
        check_sizes(steps != 0, "the sequence is empty")
        check(not attrs.lengths or inputs[-1].dtype == INT64, "the lengths must be int64")
        dtype = self.float_dtype(inputs[:-1] if attrs.lengths else inputs)
        last = [given.h, given.extra] if attrs.cell == "lstm" else [given.h]
        return [(dtype, shape) for shape in ((steps, batch, size), *last)]

    def expand(self, attrs: CustomRnnAttrs, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = RnnOperands.of(inputs, attrs)
        cell, outputs = _Cell(attrs, given), []
        state = [given.h, given.extra] if attrs.cell == "lstm" else [given.h]
        for step in range(given.gates.shape[0])[:: -1 if attrs.reverse else 1]:
            following = cell.step(given.gates[step], state)
            if attrs.lengths:
                active = given.lengths[:, None] > step
                state = [where(active, new, old) for new, old in zip(following, state)]
                outputs.append(where(active, following[0], 0))
            else:
                state = following
                outputs.append(following[0])
        return stack(outputs[::-1] if attrs.reverse else outputs), *state


def custom_rnn(operands: RnnOperands, **options: Any) -> list[Tensor]:
    """One direction, as docs/graph.md has it: every h, the last h, and for an LSTM the last c."""
    attrs = CustomRnnAttrs(
        peepholes=operands.peepholes is not None,
        projects=operands.projection is not None,
        normalizes=operands.norm_scales is not None,
        lengths=operands.lengths is not None,
        **options,
    )
    return [*map(Tensor, current().emit("custom_rnn", [x.value for x in operands if x is not None], attrs))]
