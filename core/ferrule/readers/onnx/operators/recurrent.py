"""LSTM, GRU and RNN. The usual cells are one `rnn` node for each direction, and the others are spelled out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT64
from ferrule.kinds.attributes import Cell
from ferrule.ops import Tensor
from ferrule.ops.composites import reorder_lstm_gates
from ferrule.ops.selection import reverse_sequence
from ferrule.readers.onnx.table import operator

Activation = Callable[[Tensor], Tensor]

# Each activation, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (lambda x: x / (abs(x) + 1), ()),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "elu": (ops.elu, (1.0,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
    "hardsigmoid": (ops.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: ops.tanh(x * beta) * alpha, (1.0, 1.0)),
}
#: Its sigmoid is exactly 0 or 1 whatever the state adds to it, and float16 holds it.
_SATURATING = 30_000
_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_USUAL_ACTIVATIONS = {"lstm": ["sigmoid", "tanh", "tanh"], "gru": ["sigmoid", "tanh"], "tanh": ["tanh"]}


@dataclass(frozen=True)
class _Cell:
    """One direction's recurrence, in the `rnn` kind's layout and gate order."""

    kind: Cell
    r: Tensor
    reset_bias: Tensor | None
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: float | None
    input_forget: bool
    linear_before_reset: bool

    def step(self, gates: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        if self.kind == "lstm":
            return self._lstm(gates, *state)
        if self.kind == "gru":
            return [self._gru(gates, *state)]
        return [self._activate(0, gates + ops.matmul(state[0], self.r))]

    def _activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else ops.clip(x, -self.clip, self.clip))

    def _lstm(self, gates: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        i, f, g, o = ops.split(gates + ops.matmul(h, self.r), 4, 1)
        peep_i, peep_o, peep_f = (0, 0, 0) if self.peepholes is None else ops.split(self.peepholes, 3, 0)
        i = self._activate(0, i + c * peep_i)
        f = 1 - i if self.input_forget else self._activate(0, f + c * peep_f)
        c = f * c + i * self._activate(1, g)
        return [self._activate(0, o + c * peep_o) * self.activations[2](c), c]

    def _gru(self, gates: Tensor, h: Tensor) -> Tensor:
        at = 2 * h.shape[1]
        update, reset = ops.split(self._activate(0, gates[:, :at] + ops.matmul(h, self.r[:, :at])), 2, 1)
        product = functools.partial(ops.matmul, b=self.r[:, at:], bias=self.reset_bias)
        recurrent = reset * product(h) if self.linear_before_reset else product(reset * h)
        return (1 - update) * self._activate(1, gates[:, at:] + recurrent) + update * h


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """The alphas and betas are used up in order by the activations that take one."""
    supplies = {"alpha": iter(alphas), "beta": iter(betas)}
    functions: list[Activation] = []
    for function, defaults in (ops.choice(_ACTIVATIONS, name, "activation") for name in names):
        parameters = {key: next(supplies[key], default) for key, default in zip(supplies, defaults)}
        functions.append(functools.partial(function, **parameters))
    return functions


def _unrolled(
    cell: _Cell, gates: Tensor, state: Sequence[Tensor], lengths: Tensor | None, reverse: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    """Every h, and the last state. Past a sequence's length the state stands still and the output is 0."""
    outputs = []
    for step in range(gates.shape[0])[:: -1 if reverse else 1]:
        following = cell.step(gates[step], state)
        if lengths is None:
            state = following
            outputs.append(following[0])
        else:
            active = lengths[:, None] > step
            state = [ops.where(active, new, old) for new, old in zip(following, state)]
            outputs.append(ops.where(active, following[0], 0))
    if lengths is not None:
        state = [ops.where(lengths[:, None] > 0, part, 0) for part in state]
    return ops.stack(outputs[::-1] if reverse else outputs), state


def _whole(cell: _Cell, gates: Tensor, state: Sequence[Tensor], reverse: bool) -> tuple[Tensor, Sequence[Tensor]]:
    extra = state[1] if cell.kind == "lstm" else cell.reset_bias
    every, *last_c = ops.rnn(
        cell.kind, gates, cell.r, state[0], extra, reverse=reverse, linear_before_reset=cell.linear_before_reset
    )
    return every, [every[0 if reverse else -1], *last_c]


def _whole_with_lengths(
    cell: _Cell, gates: Tensor, state: Sequence[Tensor], lengths: Tensor, reverse: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    """Each sequence runs on through its padding, and what it gives there is dropped."""
    steps, batch, _ = gates.shape
    lengths = lengths.astype(INT64)
    active = (ops.arange(steps)[:, None] < lengths)[..., None]
    if reverse:
        gates = reverse_sequence(gates, lengths, 0, 1)
    idle = np.zeros(gates.shape[2], gates.dtype)
    if cell.kind == "lstm":  # only the last c comes out, so the input gate shuts and the forget gate opens to keep it
        idle = np.repeat(np.array([-_SATURATING, _SATURATING, 0, 0], gates.dtype), gates.shape[2] // 4)
    every, (_, *last_c) = _whole(cell, ops.where(active, gates, ops.tensor(idle)), state, reverse=False)
    ends = ops.maximum(lengths - 1, 0) * batch + ops.arange(batch)
    last_h = ops.take(every.reshape([steps * batch, every.shape[2]]), ends)
    every = ops.where(active, reverse_sequence(every, lengths, 0, 1) if reverse else every, 0)
    return every, [ops.where(lengths[:, None] > 0, part, 0) for part in (last_h, *last_c)]


def _in_graph_order(kind: Cell, parameter: Tensor) -> Tensor:
    return reorder_lstm_gates(parameter, 0) if kind == "lstm" else parameter


def _biases(kind: Cell, bias: Tensor | None, hidden: int, dtype: np.dtype) -> tuple[Tensor | None, Tensor | None]:
    """The bias of the input's projection, and a GRU's bias inside the reset gate."""
    if bias is None:
        return None, ops.full([hidden], 0, dtype) if kind == "gru" else None
    outer, inner = ops.split(bias, 2, 0)
    if kind != "gru":
        return _in_graph_order(kind, outer + inner), None
    return outer + ops.pad(inner[: 2 * hidden], [(0, hidden)]), inner[2 * hidden :]


def recurrent_layer(
    kind: Cell,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    reversals = ops.choice(_REVERSALS, direction, "direction")
    initial = [initial_h, initial_c] if kind == "lstm" else [initial_h]
    if layout:
        x = x.moveaxis(0, 1)
        initial = [None if part is None else part.moveaxis(0, 1) for part in initial]
    for given in (x, w, r, *initial):
        if given is not None:
            ops.with_rank(given, 3)
    steps, batch, _ = x.shape
    hidden, usual = r.shape[2], _USUAL_ACTIVATIONS[kind]
    ops.check(hidden_size in (None, hidden), "hidden_size {} does not fit weights {}", hidden_size, r.shape)
    ops.check(w.shape[0] == len(reversals), "weights {} do not fit a {} layer", w.shape, direction)
    if lengths is not None and lengths.is_known and all(length == steps for length in lengths.ints()):
        lengths = None
    names = [name.lower() for name in activations] or usual * len(reversals)
    ops.check(len(names) >= len(usual) * len(reversals), "it has too few activations: {}", names)
    functions = _activations(names, activation_alpha, activation_beta)
    plain = peepholes is None and clip is None and not input_forget
    results = []
    for index, reverse in enumerate(reversals):
        own = slice(index * len(usual), (index + 1) * len(usual))
        input_bias, reset_bias = _biases(kind, None if bias is None else bias[index], hidden, x.dtype)
        gates = ops.matmul(x, _in_graph_order(kind, w[index]).transpose([1, 0]), input_bias)
        cell = _Cell(
            kind,
            _in_graph_order(kind, r[index]).transpose([1, 0]),
            reset_bias,
            None if peepholes is None else peepholes[index],
            functions[own],
            clip,
            bool(input_forget),
            bool(linear_before_reset),
        )
        state = [ops.full([batch, hidden], 0, x.dtype) if part is None else part[index] for part in initial]
        if not plain or names[own] != usual:
            results.append(_unrolled(cell, gates, state, lengths, reverse))
        elif lengths is None:
            results.append(_whole(cell, gates, state, reverse))
        else:
            results.append(_whole_with_lengths(cell, gates, state, lengths, reverse))
    every = ops.stack([outputs for outputs, _ in results], 1)
    last = [ops.stack(parts) for parts in zip(*(state for _, state in results))]
    return (every.moveaxis(2, 0), *(part.moveaxis(0, 1) for part in last)) if layout else (every, *last)


operator("LSTM")(functools.partial(recurrent_layer, "lstm"))
operator("GRU")(functools.partial(recurrent_layer, "gru"))
operator("RNN")(functools.partial(recurrent_layer, "tanh"))
