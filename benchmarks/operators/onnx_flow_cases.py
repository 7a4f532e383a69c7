"""ONNX's branches, loops and sequences, around the bodies that exporters give them. Importing it adds the cases."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from benchmarks.operators.onnx_cases import CASES, TOKENS, X, serialized
from benchmarks.operators.operands import Operand, reals, weights, whole
from tests.onnx_builder import OnnxBuilder

STEPS, HIDDEN = 200, 256
I64 = np.int64


def graph_case(name: str, **operands: Operand) -> Callable[[Callable[..., Any]], None]:
    """The function takes a builder and the operands' names, and gives the names of the results."""

    def add(function: Callable[..., Any]) -> None:
        def build() -> tuple[bytes, dict[str, np.ndarray]]:
            m, arrays = OnnxBuilder(), {key: np.asarray(operand.make()) for key, operand in operands.items()}
            feeds = {key: array for key, array in arrays.items() if operands[key].is_fed}
            names = {
                key: m.input(key, array.shape, array.dtype) if key in feeds else m.constant(array)
                for key, array in arrays.items()
            }
            return serialized(m, function(m, **names)), feeds

        CASES[name] = build

    return add


def _count(trips: int) -> Operand:
    return whole(low=trips, high=trips + 1)


def _loop_body() -> tuple[OnnxBuilder, str, str]:
    """With its counter, and a condition that it hands back."""
    body = OnnxBuilder("body")
    return body, body.input("trip", (), I64), body.Identity(body.input("goes_on", (), bool))


def _cell(body: OnnxBuilder, row: str, matrix: str) -> list[str]:
    """An LSTM's step, spelled out. It gives h, c and h again."""
    h, c = (body.input(name, (1, HIDDEN)) for name in "hc")
    i, f, g, o = body.Split(body.MatMul(body.Concat(row, h, axis=1), matrix), axis=1, num_outputs=4, outputs=4)
    c = body.Add(body.Mul(body.Sigmoid(f), c), body.Mul(body.Sigmoid(i), body.Tanh(g)))
    h = body.Mul(body.Sigmoid(o), body.Tanh(c))
    return [h, c, body.Identity(h)]


CELL = {"x": reals(STEPS, 1, 128), "state": reals(1, HIDDEN), "matrix": weights(128 + HIDDEN, 4 * HIDDEN)}


@graph_case("If on the data", x=X, filters=weights(64, 64, 1, 1))
def _(m: OnnxBuilder, x: str, filters: str) -> str:
    then, otherwise = OnnxBuilder("then"), OnnxBuilder("otherwise")
    branches = {"then_branch": then.graph(then.Conv(x, filters)), "else_branch": otherwise.graph(otherwise.Relu(x))}
    return m.If(m.Greater(m.ReduceMax(x, keepdims=0), 0.0), **branches)


@graph_case("Loop of a cell", count=_count(STEPS), **CELL)
def _(m: OnnxBuilder, count: str, x: str, state: str, matrix: str) -> list[str]:
    body, trip, goes_on = _loop_body()
    graph = body.graph(goes_on, *_cell(body, body.Gather(x, trip), matrix))
    return m.Loop(count, True, state, state, body=graph, outputs=3)


@graph_case("Loop of a decoder", first=whole(1, high=8000), table=weights(8000, HIDDEN), head=weights(HIDDEN, 8000))
def _(m: OnnxBuilder, first: str, table: str, head: str) -> str:
    """The text grows by a token a trip, until one ends it."""
    body, _, _ = _loop_body()
    text = body.input("text", ["length"], I64)
    token = body.ArgMax(body.MatMul(body.ReduceMean(body.Gather(table, text), [0]), head), axis=1, keepdims=0)
    graph = body.graph(body.Squeeze(body.GreaterOrEqual(token, 0)), body.Concat(text, token, axis=0))
    return m.Loop(50, True, first, body=graph)


@graph_case("Loop of masks", count=_count(50), masks=reals(50, 1, 1, 28, 28), sides=whole(50, 2, low=40, high=200))
def _(m: OnnxBuilder, count: str, masks: str, sides: str) -> str:
    """As torchvision pastes each mask into its picture."""
    body, trip, goes_on = _loop_body()
    side = body.Gather(sides, trip)
    mask = body.Resize(body.Gather(masks, trip), "", "", body.Concat([1, 1], side, axis=0), mode="linear")
    pasted = body.Pad(mask, body.Concat([0] * 6, body.Sub(320, side), axis=0))
    return m.Loop(count, True, body=body.graph(goes_on, pasted))


@graph_case("Scan of a cell", **CELL)
def _(m: OnnxBuilder, x: str, state: str, matrix: str) -> list[str]:
    body = OnnxBuilder("body")
    results = _cell(body, "row", matrix)
    body.input("row", (1, 128))
    return m.Scan(state, state, x, body=body.graph(*results), num_scan_inputs=1, outputs=3)


def _distances(m: OnnxBuilder, x: str, known: str) -> str:
    """As scikit-learn's nearest neighbours and Gaussian processes are exported."""
    body = OnnxBuilder("body")
    rows, row = body.input("rows", [None, 30]), body.input("row", [30])
    graph = body.graph(body.Identity(rows), body.ReduceSumSquare(body.Sub(rows, row), [1], keepdims=0))
    return m.Transpose(m.Scan(x, known, body=graph, num_scan_inputs=1, outputs=2)[1])


graph_case("Scan of distances", x=reals(200, 30), known=weights(2000, 30))(_distances)
graph_case("Scan of distances from a row", x=reals(1, 30), known=weights(2000, 30))(_distances)


@graph_case("SplitToSequence", x=reals(*TOKENS))
def _(m: OnnxBuilder, x: str) -> list[str]:
    pieces = m.SplitToSequence(x, 256, axis=2)
    return [m.SequenceAt(pieces, place) for place in range(3)]


@graph_case("ConcatFromSequence", x=X, y=X)
def _(m: OnnxBuilder, x: str, y: str) -> str:
    return m.ConcatFromSequence(m.SequenceInsert(m.SequenceConstruct(x, y), x), axis=1)


@graph_case("SequenceInsert in a loop", count=_count(STEPS), **CELL)
def _(m: OnnxBuilder, count: str, x: str, state: str, matrix: str) -> str:
    """As TorchScript appends to a list."""
    body, trip, goes_on = _loop_body()
    h, c, output = _cell(body, body.Gather(x, trip), matrix)
    body.inputs.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, None))
    graph = body.graph(goes_on, h, c, body.SequenceInsert("list", output))
    outputs = m.Loop(count, True, state, state, m.SequenceEmpty(), body=graph, outputs=3)[2]
    return m.ConcatFromSequence(outputs, axis=0, new_axis=1)


@graph_case("SequenceAt in a loop", count=_count(STEPS), **CELL)
def _(m: OnnxBuilder, count: str, x: str, state: str, matrix: str) -> list[str]:
    """As TorchScript goes through `x.unbind()`."""
    rows, (body, trip, goes_on) = m.SplitToSequence(x, keepdims=0), _loop_body()
    graph = body.graph(goes_on, *_cell(body, body.SequenceAt(rows, trip), matrix))
    return m.Loop(count, True, state, state, body=graph, outputs=3)


@graph_case("SequenceMap", pictures=reals(8, 3, 240, 320))
def _(m: OnnxBuilder, pictures: str) -> str:
    body = OnnxBuilder("body")
    resized = body.Resize(body.input("picture", [1, 3, None, None]), "", "", [1, 3, 224, 224], mode="linear")
    graph = body.graph(resized, shapes={resized: (np.float32, [1, 3, 224, 224])})
    return m.ConcatFromSequence(m.SequenceMap(m.SplitToSequence(pictures), body=graph), axis=0)
