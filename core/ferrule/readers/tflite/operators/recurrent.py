"""Recurrent layers. Their state is in variable tensors, so it lasts from run to run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ferrule import ops
from ferrule.ops import Tensor, check
from ferrule.readers.tflite.call import TANH, Call, activate, gate_function, operator, to_real, to_stored
from ferrule.readers.tflite.tensors import TensorSpec

_LAYER_NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class LstmInputs:
    """Where one direction's inputs are. Each range has the gates in the order input, forget, cell, output."""

    weights: range
    recurrent: range
    peepholes: range  # the cell gate has none
    biases: range
    projection: int  # then its bias
    state: int  # the output's, then the cell's
    norms: range = range(0)
    auxiliary: range = range(0)

    @classmethod
    def at(cls, first: int, state: int, **others: range) -> LstmInputs:
        starts = [first + offset for offset in (0, 4, 8, 11, 15)]
        weights, recurrent, peepholes, biases = map(range, starts, starts[1:])
        return cls(weights, recurrent, peepholes, biases, starts[-1], state, **others)


LSTM_INPUTS = LstmInputs.at(1, state=18, norms=range(20, 24))


def _matrix(call: Call, indices: Sequence[int]) -> Tensor:
    """The weights of the gates that are present, side by side."""
    return ops.concat([call.real(index, (1, 0)) for index in indices if call.has(index)], 1)


def _rounded(x: Tensor, spec: TensorSpec) -> Tensor:
    return to_real(to_stored(x, spec), spec)


def _before_projection(h: Tensor, spec: TensorSpec) -> Tensor:
    """LiteRT uses this zero point with the opposite sign, which moves the values at which the state saturates."""
    if spec.quantization is None:
        return h
    scale, zero = spec.quantization.scale[0].item(), spec.quantization.zero_point[0].item()
    return ops.clip(ops.elementwise("round", h / scale), zero - 128, zero + 127) * scale


def _scan(step: Callable[[Tensor], Tensor], sequence: Tensor, reverse: bool) -> Tensor:
    direction = -1 if reverse else 1
    return ops.stack([step(sequence[time]) for time in range(sequence.shape[0])[::direction]][::direction])


def _lstm(call: Call, at: LstmInputs, x: Tensor, auxiliary: Tensor | None = None, reverse: bool = False) -> Tensor:
    """One direction, on a sequence that has time first."""
    options = call.options

    def optional(index: int) -> Tensor | None:
        return call.real(index) if call.has(index) else None

    # Without an input gate of its own, that gate is one minus the forget gate.
    gates = "ifgo" if call.has(at.weights[0]) else "fgo"
    peepholes = {gate: optional(index) for gate, index in zip("ifo", at.peepholes)}
    norms = {gate: optional(index) for gate, index in zip("ifgo", at.norms)}
    biases = {gate: call.real(index) for gate, index in zip("ifgo", at.biases) if gate in gates}
    normalised = norms.get("f") is not None
    # An integer layer has steps for each gate before its normalisation, and for the state before its projection.
    kept = call.operation.intermediates if call.spec(0).quantization else []
    check(len(kept) == 0 or len(kept) >= 5, "it has {} intermediate tensors, and needs 5", len(kept))
    ops.with_rank(x, 3)
    recurrent = _matrix(call, at.recurrent)
    bias = None if normalised else ops.concat([*biases.values()], 0)
    projected = ops.matmul(x, _matrix(call, at.weights), bias)
    if auxiliary is not None:
        projected += ops.matmul(auxiliary, _matrix(call, at.auxiliary))
    h, c = (call.real(index).reshape([x.shape[1], -1]) for index in (at.state, at.state + 1))

    def gate(name: str, sums: dict[str, Tensor]) -> Tensor:
        y, peephole = sums[name], peepholes.get(name)
        if peephole is not None:
            y += peephole * c
        if normalised:
            y = _rounded(y, kept["ifgo".index(name)]) if kept else y
            y = ops.norm(y, [1], norms[name], biases[name], epsilon=_LAYER_NORM_EPSILON)
        return activate(y, options.activation) if name == "g" else ops.sigmoid(y)

    def step(inputs: Tensor) -> Tensor:
        nonlocal h, c
        sums = dict(zip(gates, ops.split(inputs + ops.matmul(h, recurrent), len(gates), 1)))
        forget = gate("f", sums)
        c = forget * c + (gate("i", sums) if "i" in gates else 1 - forget) * gate("g", sums)
        c = _bounded(c, options.cell_clip)
        h = gate("o", sums) * activate(c, options.activation)
        if projection is not None:
            h = _before_projection(h, kept[4]) if kept else h
            h = _bounded(ops.matmul(h, projection, optional(at.projection + 1)), options.projection_clip)
        h = _rounded(h, call.spec(at.state))
        return h

    projection = call.real(at.projection, (1, 0)) if call.has(at.projection) else None
    plain = gates == "ifgo" and projection is None and peepholes["f"] is None and not options.cell_clip
    if normalised or call.spec(at.state).quantization is not None:
        sequence = _scan(step, projected, reverse)
    elif plain and options.activation == TANH:
        sequence, c = ops.rnn("lstm", projected, recurrent, h, c, reverse=reverse)
        h = sequence[0 if reverse else -1]
    else:
        operands = ops.RnnOperands(projected, recurrent, h, c)
        if projection is not None:
            shift = optional(at.projection + 1)
            shift = ops.full([projection.shape[1]], 0, h.dtype) if shift is None else shift
            operands = operands._replace(projection=projection, projection_bias=shift)
        sequence, h, c = _with_options(call, operands, peepholes, has_input_gate="i" in gates, reverse=reverse)
    call.update(at.state, h)
    call.update(at.state + 1, c)
    return sequence


def _with_options(
    call: Call, operands: ops.RnnOperands, peepholes: dict[str, Tensor | None], *, has_input_gate: bool, reverse: bool
) -> list[Tensor]:
    """Every h, the last h and the last c. One minus the forget gate is the gate whose sums are the opposite."""
    options, hidden = call.options, operands.extra.shape[1]
    if not has_input_gate:
        gates, r = (ops.concat([-x[..., :hidden], x], -1) for x in (operands.gates, operands.r))
        operands = operands._replace(gates=gates, r=r)
    if any(row is not None for row in peepholes.values()):
        i, f, o = (ops.full([hidden], 0, operands.h.dtype) if row is None else row for row in peepholes.values())
        operands = operands._replace(peepholes=ops.stack([i if has_input_gate else -f, f, o]))
    return ops.custom_rnn(
        operands,
        cell="lstm",
        functions=[("sigmoid", 0, 0), *[gate_function(options.activation)] * 2],
        memory_bound=options.cell_clip if options.cell_clip > 0 else math.inf,
        projection_bound=options.projection_clip if options.projection_clip > 0 else math.inf,
        reverse=reverse,
    )


def _bounded(x: Tensor, bound: float) -> Tensor:
    return ops.clip(x, -bound, bound) if bound > 0 else x


def _time_first(call: Call, x: Tensor) -> Tensor:
    """It is its own inverse."""
    check(x.ndim == 3, "a sequence has three axes, not shape {}", x.shape)
    return x if call.options.time_major else x.transpose([1, 0, 2])


@operator("LSTM")
def _lstm_step(call: Call) -> Tensor | list[Tensor]:
    if not call.options.basic:
        return _lstm(call, LSTM_INPUTS, call.real(0)[None])[0]
    joined = ops.concat([call.real(0), call.real(1)], -1)
    sums = ops.matmul(joined, call.real(2, (1, 0)), call.bias(3, 0, 2))
    i, g, f, o = ops.split(sums, 4, -1)
    c = ops.sigmoid(i) * ops.tanh(g) + ops.sigmoid(f) * call.real(4)
    return [ops.sigmoid(o) * ops.tanh(c), c, joined, sums]


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm_sequence(call: Call) -> Tensor:
    return _time_first(call, _lstm(call, LSTM_INPUTS, _time_first(call, call.real(0))))


def _directions(call: Call, auxiliary: int, weighted: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    """The forward input, the backward one, and the one that both add. Without weights, that one goes backward."""
    x = _time_first(call, call.real(0))
    other = _time_first(call, call.real(auxiliary)) if call.has(auxiliary) else None
    return (x, x, other) if weighted or other is None else (x, other, None)


def _joined(call: Call, forward: Tensor, backward: Tensor) -> list[Tensor]:
    results = [ops.concat([forward, backward], 2)] if call.options.merge else [forward, backward]
    return [_time_first(call, result) for result in results]


@operator("BIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm_both_ways(call: Call) -> list[Tensor]:
    forward, backward, auxiliary = _directions(call, 39, weighted=call.has(41))
    return _joined(
        call,
        _lstm(call, LstmInputs.at(1, state=35, auxiliary=range(40, 44)), forward, auxiliary),
        _lstm(call, LstmInputs.at(18, state=37, auxiliary=range(44, 48)), backward, auxiliary, reverse=True),
    )


def _rnn(call: Call, first: int, x: Tensor, added: Tensor | None = None, reverse: bool = False) -> Tensor:
    """The inputs from `first` on are the weights, the recurrent weights, the bias and the state."""
    ops.with_rank(x, 3)
    projected = ops.matmul(x, call.real(first, (1, 0)), call.real(first + 2))
    projected = projected if added is None else projected + added
    recurrent, h = call.real(first + 1, (1, 0)), call.real(first + 3)
    if call.options.activation == TANH:
        (sequence,) = ops.rnn("tanh", projected, recurrent, h, reverse=reverse)
    else:
        operands, function = ops.RnnOperands(projected, recurrent, h), gate_function(call.options.activation)
        sequence, _ = ops.custom_rnn(operands, cell="tanh", functions=[function], reverse=reverse)
    call.update(first + 3, sequence[0 if reverse else -1])
    return sequence


@operator("RNN")
def _rnn_step(call: Call) -> Tensor:
    return _rnn(call, 1, call.real(0)[None])[0]


@operator("UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn_sequence(call: Call) -> Tensor:
    return _time_first(call, _rnn(call, 1, _time_first(call, call.real(0))))


@operator("BIDIRECTIONAL_SEQUENCE_RNN")
def _rnn_both_ways(call: Call) -> list[Tensor]:
    forward, backward, auxiliary = _directions(call, 9, weighted=call.has(10))
    added = [None if auxiliary is None else ops.matmul(auxiliary, call.real(index, (1, 0))) for index in (10, 11)]
    return _joined(call, _rnn(call, 1, forward, added[0]), _rnn(call, 5, backward, added[1], reverse=True))


@operator("SVDF")
def _svdf(call: Call) -> Tensor:
    x, in_time = call.real(0), call.real(2)
    batch = ops.with_axes(x, 1).shape[0]
    filters, memory = ops.with_rank(in_time, 2).shape
    newest = ops.matmul(x, call.real(1, (1, 0)))
    history = ops.concat([call.real(4).reshape([batch, filters, memory])[..., 1:], newest[..., None]], 2)
    call.update(4, history)
    history = _rounded(history, call.spec(4))
    by_unit = (history * in_time).reshape([batch, -1, call.options.rank * memory])
    y = ops.reduce("sum", by_unit, [2], keepdims=False)
    bias = call.bias(3, 4, 2)
    return call.activated(y if bias is None else y + bias)
