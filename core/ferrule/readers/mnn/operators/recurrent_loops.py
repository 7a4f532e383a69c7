"""Recognises the loops that the converter writes for an LSTM or a GRU, and builds one `rnn` node for each.

Such a loop carries the input's shape, the input's projection as [steps * batch, gates * hidden, 1, 1], and the states.
A trip cuts its rows out of the projection, and multiplies the state by the recurrent weights in a convolution.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT32
from ferrule.graph.ir import needed_nodes
from ferrule.kinds.attributes import Cell
from ferrule.ops import Tensor
from ferrule.ops.composites import reorder_lstm_gates
from ferrule.readers.mnn.call import Call, Tagged
from ferrule.readers.mnn.schema import CAFFE, EXPLICIT, NCHW, TORCH
from ferrule.readers.mnn.subgraph import Operation, Subgraph

#: A tuple is an operation and what it reads. A string stands for one tensor, wherever it occurs.
Formula = tuple[Any, ...] | str

_FUNCTIONS = {"BinaryOp": {0: "add", 1: "sub", 2: "mul"}, "UnaryOp": {29: "sigmoid", 30: "tanh"}}

_I, _O, _F, _G = ((f"piece {at} of 4", ("add", "rows", "product")) for at in range(4))
_LSTM_C = ("add", ("mul", ("sigmoid", _I), ("tanh", _G)), ("mul", ("sigmoid", _F), "c"))
_LSTM_H = ("mul", ("tanh", _LSTM_C), ("sigmoid", _O))

_UPDATE, _RESET = (("sigmoid", ("add", (f"piece {at} of 3", "rows"), (f"piece {at} of 3", "product"))) for at in (0, 1))
_NEW = ("tanh", ("add", ("piece 2 of 3", "rows"), ("mul", _RESET, ("piece 2 of 3", "product"))))
_GRU_H = ("sub", _NEW, ("mul", _UPDATE, ("sub", _NEW, "h")))

#: By the number of states: the cell, its gates, and a trip's next states and its output.
_CELLS: dict[int, tuple[Cell, int, list[Formula]]] = {
    2: ("lstm", 4, [_LSTM_H, _LSTM_C, _LSTM_H]),
    1: ("gru", 3, [_GRU_H, _GRU_H]),
}
#: The first row of a trip, by whether the layer runs backwards.
_STARTS = {False: ("mul", "batch", "trip"), True: ("mul", "batch", ("sub", "last", "trip"))}


def _description(operation: Operation, output: str) -> str | None:
    operator, options = operation.operator, operation.options
    if operation.on_integers or (operator == "BinaryOp" and options.activation):
        return None
    if operator == "Slice":
        count = len(operation.outputs)
        is_even = (options.axis, options.points) == (1, (count,)) and options.source not in (CAFFE, TORCH)
        return f"piece {operation.outputs.index(output)} of {count}" if is_even else None
    return _FUNCTIONS[operator].get(options.function) if operator in _FUNCTIONS else operator


class _Matcher:
    """`found` has the tensor that each string of the patterns stands for."""

    def __init__(self, step: Subgraph, found: dict[str, str]) -> None:
        self.producers = {name: operation for operation in step.operations for name in operation.outputs}
        self.found = found

    def matches(self, pattern: Formula, name: str) -> bool:
        # Each operation reads what was written before it, but a name can be written twice: hence the bound.
        for _ in self.producers:
            operation = self.producers.get(name)
            if operation is None or operation.operator not in ("Reshape", "Identity") or len(operation.outputs) != 1:
                break
            name = operation.inputs[0] or ""
        if isinstance(pattern, str):
            return self.found.setdefault(pattern, name) == name
        if operation is None or _description(operation, name) != pattern[0]:
            return False
        return self.all_match(pattern[1:], operation.inputs)

    def all_match(self, patterns: Iterable[Formula], names: Iterable[str | None]) -> bool:
        """Names beyond the patterns may be anything."""
        patterns, names = list(patterns), list(names)
        if len(names) < len(patterns):
            return False
        return all(self.matches(pattern, name or "") for pattern, name in zip(patterns, names))


def _recurrent_weights(product: Operation, width: Any, hidden: Any) -> tuple[Tensor, Tensor] | None:
    """The matrix and the bias of a convolution that is a plain product."""
    weights, window = product.weights, product.options.window
    plain = not (window.relu or window.relu6) and (window.kernel_x, window.kernel_y) == (1, 1)
    padded = window.padding == EXPLICIT and any((*window.pads, window.pad_x, window.pad_y))
    if not plain or padded or weights is None or weights.size != width * hidden:
        return None
    bias = np.zeros(window.outputs, np.float32) if weights.bias is None else weights.bias[: window.outputs]
    return weights.tensor().reshape([width, hidden]).transpose([1, 0]), ops.tensor(bias)


def _match(step: Subgraph, results: list[Formula]) -> tuple[_Matcher, bool] | None:
    """What the names stand for, and whether the layer runs backwards."""
    trip, _, shape, projection, *states = step.inputs
    for reverse, start in _STARTS.items():
        matcher = _Matcher(step, {"trip": trip, "projection": projection, **dict(zip("hc", states))})
        if step.outputs[1:3] != [shape, projection] or not matcher.all_match(results, step.outputs[3:]):
            return None
        sources = [("SliceTf", "projection", ("Concat", start), "size"), ("Convolution", "h")]
        if matcher.all_match(sources, [matcher.found["rows"], matcher.found["product"]]):
            constant = [matcher.found[name] for name in ("batch", "last", "size") if name in matcher.found]
            read = {*constant, *(name for each in needed_nodes(step.operations, constant) for name in each.inputs)}
            return (matcher, reverse) if read.isdisjoint([trip, *states]) else None
    return None


def as_recurrent_layer(call: Call, step: Subgraph) -> list[Tagged] | None:
    """The results of a loop that never ends early, or None if it is not such a layer."""
    carried = [*map(call.tagged, range(1, len(call.values)))]
    fixed, states = carried[:3], call.all()[4:]
    if len(states) not in _CELLS or len(step.outputs) != len(step.inputs) or not call[0].is_known:
        return None
    cell, gates, results = _CELLS[len(states)]
    if not (match := _match(step, results)):
        return None
    matcher, reverse = match

    def on_first_trip(states: Iterable[Tagged], names: list[str]) -> list[Tagged]:
        given = [Tagged(ops.tensor(0, INT32), NCHW), *fixed, *states]
        return call.interpreter.run(step, dict(zip(step.inputs, given)), names)

    # A first state may be one row for the whole batch, so it takes a trip to find the shapes that the loop keeps.
    *kept, output = on_first_trip(carried[3:], step.outputs[3:])
    names = [matcher.found[key] for key in ("rows", "product", "batch", "last" if reverse else "batch")]
    second_try = on_first_trip(kept, [*names, *step.outputs[3:]])
    rows, product, stride, last, *again = (value.tensor for value in second_try)
    if rows.ndim != 4 or not (stride.is_known and last.is_known):
        return None
    steps = call.integer(0)
    batch, width = rows.shape[:2]
    hidden = width // gates
    fits = (
        steps > 0
        and stride.item() == batch
        and (not reverse or last.item() == steps - 1)
        and rows.shape == product.shape == (batch, width, 1, 1)
        and call[3].shape == (steps * batch, width, 1, 1)
        and all(x.shape == like.tensor.shape and x.size == batch * hidden for x, like in zip(again, [*kept, output]))
    )
    weights = _recurrent_weights(matcher.producers[matcher.found["product"]], width, hidden) if fits else None
    if weights is None:
        return None
    states = [x.reshape([-1, hidden]).broadcast_to([batch, hidden]) for x in states]
    every, *states = _layer(cell, call[3].reshape([steps, batch, width]), *weights, states, reverse)
    shaped = [Tagged(x.reshape(like.tensor.shape), like.layout) for x, like in zip(states, kept)]
    return [*fixed[1:], *shaped, Tagged(every.reshape([steps, *output.tensor.shape]), output.layout)]


def _layer(
    cell: Cell, projection: Tensor, r: Tensor, bias: Tensor, states: list[Tensor], reverse: bool
) -> list[Tensor]:
    """Every h in the order of the trips, then the last states."""
    if cell == "lstm":
        gates = reorder_lstm_gates(projection + bias, 2)
        r, extra = reorder_lstm_gates(r, 1), states[1]
    else:  # the reset gate scales the last third of the bias
        hidden = r.shape[0]
        gates, extra = projection + ops.pad(bias[:-hidden], [(0, hidden)]), bias[-hidden:]
    every, *last_c = ops.rnn(cell, gates, r, states[0], extra, reverse=reverse, linear_before_reset=cell == "gru")
    every = every[::-1] if reverse else every
    return [every, every[-1], *last_c]
