"""LSTM, GRU and RNN. Each direction is one node: an `rnn` if its cell is a usual one, or else a `custom_rnn`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT64
from ferrule.kinds.attributes import Cell, GateFunction
from ferrule.ops import Tensor
from ferrule.ops.composites import reorder_lstm_gates
from ferrule.ops.selection import reverse_sequence
from ferrule.readers.onnx.table import operator

# Each activation's name in the graph, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[GateFunction, tuple[float, ...]]] = {
    "relu": ("clip", ()),
    "tanh": ("tanh", ()),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "softsign": ("softsign", ()),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "elu": ("elu", (1.0,)),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "affine": ("affine", (1.0, 0.0)),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
}
#: Its sigmoid is exactly 0 or 1 whatever the state adds to it, and float16 holds it.
_SATURATING = 30_000
_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_USUAL_ACTIVATIONS = {"lstm": ["sigmoid", "tanh", "tanh"], "gru": ["sigmoid", "tanh"], "tanh": ["tanh"]}


class _Cell(NamedTuple):
    """One direction's recurrence, in the `rnn` kind's layout and gate order."""

    kind: Cell
    r: Tensor
    reset_bias: Tensor | None
    linear_before_reset: bool


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[tuple[GateFunction, float, float]]:
    """The alphas and betas are used up in order by the activations that take one."""
    supplies = [iter(alphas), iter(betas)]
    functions = []
    for function, defaults in (ops.choice(_ACTIVATIONS, name, "activation") for name in names):
        given = [next(supply, default) for supply, default in zip(supplies, defaults)]
        alpha, beta, *_ = (0.0, math.inf) if function == "clip" else (*given, 0.0, 0.0)
        functions.append((function, alpha, beta))
    return functions


def _with_options(
    cell: _Cell,
    gates: Tensor,
    state: Sequence[Tensor],
    lengths: Tensor | None,
    peepholes: Tensor | None,
    **options: object,
) -> tuple[Tensor, Sequence[Tensor]]:
    """Every h, and the last state."""
    operands = ops.RnnOperands(gates, cell.r, state[0], state[1] if cell.kind == "lstm" else cell.reset_bias)
    if peepholes is not None:
        i, o, f = ops.split(peepholes, 3, 0)
        operands = operands._replace(peepholes=ops.stack([i, f, o]))
    if lengths is not None:
        operands = operands._replace(lengths=lengths.astype(INT64).broadcast_to([gates.shape[1]]))
    every, *last = ops.custom_rnn(operands, cell=cell.kind, linear_before_reset=cell.linear_before_reset, **options)
    return every, last if lengths is None else [ops.where(lengths[:, None] > 0, part, 0) for part in last]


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
    for operand in (x, w, r, *initial):
        if operand is not None:
            ops.with_rank(operand, 3)
    steps, batch, _ = x.shape
    hidden, usual = r.shape[2], _USUAL_ACTIVATIONS[kind]
    ops.check(hidden_size in (None, hidden), "hidden_size {} does not fit weights {}", hidden_size, r.shape)
    ops.check(w.shape[0] == len(reversals), "weights {} do not fit a {} layer", w.shape, direction)
    if lengths is not None and lengths.is_known and all(length == steps for length in lengths.ints()):
        lengths = None
    names = [name.lower() for name in activations] or usual * len(reversals)
    ops.check(len(names) >= len(usual) * len(reversals), "it has too few activations: {}", names)
    functions = _functions(names, activation_alpha, activation_beta)
    plain = peepholes is None and clip is None and not input_forget
    bound = math.inf if clip is None else clip
    options: dict[str, Any] = {"coupled": bool(input_forget) and kind == "lstm", "gate_bound": bound}
    results = []
    for index, reverse in enumerate(reversals):
        own = slice(index * len(usual), (index + 1) * len(usual))
        input_bias, reset_bias = _biases(kind, None if bias is None else bias[index], hidden, x.dtype)
        gates = ops.matmul(x, _in_graph_order(kind, w[index]).transpose([1, 0]), input_bias)
        cell = _Cell(kind, _in_graph_order(kind, r[index]).transpose([1, 0]), reset_bias, bool(linear_before_reset))
        state = [ops.full([batch, hidden], 0, x.dtype) if part is None else part[index] for part in initial]
        if not plain or names[own] != usual:
            given = cell, gates, state, lengths, None if peepholes is None else peepholes[index]
            results.append(_with_options(*given, functions=functions[own], reverse=reverse, **options))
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
