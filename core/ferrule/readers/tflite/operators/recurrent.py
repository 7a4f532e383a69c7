"""Recurrent layers. Their state is in variable tensors, so it lasts from run to run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ferrule import ops
from ferrule.graph.dtypes import bounds
from ferrule.kinds.attributes import RnnGrid
from ferrule.ops import Tensor, check
from ferrule.readers.tflite.call import TANH, Call, gate_function, operator, to_real, to_stored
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


def _grid(spec: TensorSpec) -> RnnGrid | None:
    """The values that a tensor can hold, if it is quantised."""
    if spec.quantization is None:
        return None
    scales, zero_points = spec.quantization.scale, spec.quantization.zero_point
    check(len(scales) == 1, "tensor {!r} has a scale for each channel", spec.name)
    low, high = (int(bound) - int(zero_points[0]) for bound in bounds(spec.dtype))
    return scales[0].item(), low, high


def _opposite(grid: RnnGrid | None) -> RnnGrid | None:
    return grid and (grid[0], -grid[2], -grid[1])


def _hidden_grid(spec: TensorSpec) -> RnnGrid | None:
    """LiteRT uses this zero point with the opposite sign, which moves the values at which the state saturates."""
    if spec.quantization is None:
        return None
    zero = int(spec.quantization.zero_point[0])
    return spec.quantization.scale[0].item(), zero - 128, zero + 127


def _grids(call: Call, at: LstmInputs, operands: ops.RnnOperands) -> dict[str, Any]:
    """An integer layer has steps for its state, for that before its projection, and for gates before their norm."""
    grids: dict[str, Any] = {"state_grid": _grid(call.spec(at.state))}
    kept = call.operation.intermediates if call.spec(0).quantization else []
    check(len(kept) == 0 or len(kept) >= 5, "it has {} intermediate tensors, and needs 5", len(kept))
    if kept and operands.norm_scales is not None:
        first = _grid(kept[0]) if call.has(at.weights[0]) else _opposite(_grid(kept[1]))
        grids["gate_grids"] = [first, *map(_grid, kept[1:4])]
    if kept and operands.projection is not None:
        grids["hidden_grid"] = _hidden_grid(kept[4])
    return grids


def _lstm_operands(call: Call, at: LstmInputs, x: Tensor, auxiliary: Tensor | None) -> ops.RnnOperands:
    """Without an input gate of its own, that gate is one minus the forget gate: the one whose sums are opposite."""
    is_coupled, is_normalised = not call.has(at.weights[0]), bool(at.norms) and call.has(at.norms[1])
    batch = ops.with_rank(x, 3).shape[1]
    h, c = (call.real(index).reshape([batch, -1]) for index in (at.state, at.state + 1))

    def row(index: int, size: Any = c.shape[1], otherwise: float = 0) -> Tensor:
        return call.real(index) if call.has(index) else ops.full([size], otherwise, h.dtype)

    def rows(indices: range, read: Callable[[int], Tensor], sign: int = -1) -> Tensor:
        given = [*map(read, indices[is_coupled:])]
        return ops.stack([given[0] * sign, *given] if is_coupled else given)

    bias = None if is_normalised else ops.concat([*map(call.real, at.biases[is_coupled:])], 0)
    gates, r = ops.matmul(x, _matrix(call, at.weights), bias), _matrix(call, at.recurrent)
    if auxiliary is not None:
        gates += ops.matmul(auxiliary, _matrix(call, at.auxiliary))
    if is_coupled:
        gates, r = (ops.concat([-sums[..., : c.shape[1]], sums], -1) for sums in (gates, r))
    operands = ops.RnnOperands(gates, r, h, c)
    if any(map(call.has, at.peepholes)):
        operands = operands._replace(peepholes=rows(at.peepholes, row))
    if call.has(at.projection):
        projection = call.real(at.projection, (1, 0))
        shift = row(at.projection + 1, projection.shape[1])
        operands = operands._replace(projection=projection, projection_bias=shift)
    if is_normalised:
        scales = rows(at.norms, partial(row, otherwise=1), sign=1)
        operands = operands._replace(norm_scales=scales, norm_biases=rows(at.biases, call.real))
    return operands


def _lstm(call: Call, at: LstmInputs, x: Tensor, auxiliary: Tensor | None = None, reverse: bool = False) -> Tensor:
    """One direction, on a sequence that has time first."""
    options, operands = call.options, _lstm_operands(call, at, x, auxiliary)
    grids = _grids(call, at, operands)
    has_more = any(operand is not None for operand in operands[4:]) or any(grids.values())
    if has_more or options.cell_clip > 0 or options.activation != TANH:
        sequence, h, c = ops.custom_rnn(
            operands,
            cell="lstm",
            functions=[("sigmoid", 0, 0), *[gate_function(options.activation)] * 2],
            memory_bound=options.cell_clip if options.cell_clip > 0 else math.inf,
            projection_bound=options.projection_clip if options.projection_clip > 0 else math.inf,
            norm_epsilon=_LAYER_NORM_EPSILON,
            reverse=reverse,
            **grids,
        )
    else:
        sequence, c = ops.rnn("lstm", *operands[:4], reverse=reverse)
        h = sequence[0 if reverse else -1]
    call.update(at.state, h)
    call.update(at.state + 1, c)
    return sequence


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
    history = to_real(to_stored(history, call.spec(4)), call.spec(4))
    by_unit = (history * in_time).reshape([batch, -1, call.options.rank * memory])
    y = ops.reduce("sum", by_unit, [2], keepdims=False)
    bias = call.bias(3, 4, 2)
    return call.activated(y if bias is None else y + bias)
