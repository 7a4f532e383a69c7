"""A seed starts one series for a session, however often the model is traced."""

import multiprocessing

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node

from tests.readers.onnx_format.graphs import graph, info, load, model

INT, FLAG = np.array(0), np.array(True)
FREE = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n"])]
#: Size 1 gets a trace of its own.
SIZES = (1, 40, 1, 30)


def series(built):
    with load(built) as session:
        return [session.run(np.full(size, 0.5, np.float32))["y"].ravel() for size in SIZES]


def test_a_new_trace_goes_on_with_the_series():
    built = model([node("RandomUniformLike", ["x"], ["y"], seed=5.0)], FREE, ["y"])
    at_once = load(built).run(np.zeros(sum(SIZES), np.float32))["y"]
    np.testing.assert_array_equal(np.concatenate(series(built)), at_once)


@pytest.mark.parametrize(
    "made",
    [
        node("RandomNormalLike", ["wide"], ["y"], seed=5.0),
        node("Bernoulli", ["wide"], ["y"], seed=5.0),
        node("Multinomial", ["wide"], ["y"], seed=5.0, sample_size=64),
        node("Dropout", ["wide", "", "yes"], ["y"], seed=5),
    ],
    ids=lambda made: made.op_type,
)
def test_no_operator_starts_again(made):
    nodes = [node("Unsqueeze", ["x", "one"], ["column"]), node("Mul", ["column", "ones"], ["wide"]), made]
    built = model(nodes, FREE, ["y"], {"one": [1], "ones": np.ones(64, np.float32), "yes": FLAG})
    runs = series(built)
    assert len({tuple(run[:64]) for run in runs}) == len(runs)
    np.testing.assert_array_equal(np.concatenate(series(built)), np.concatenate(runs))


@pytest.mark.parametrize("count", [3, 600], ids=["unrolled", "on the host"])
def test_a_loop_of_constants_draws_anew_in_each_trip_and_run(count):
    nodes = [node("RandomUniform", [], ["drawn"], shape=[1], dtype=TensorProto.DOUBLE, seed=1.0)]
    body = graph(nodes, [info("trip", INT), info("go", FLAG)], [info("go", FLAG), "drawn"])
    built = model([node("Loop", ["count", ""], ["y"], body=body)], FREE, ["y"], {"count": count})
    drawn = np.concatenate(series(built))
    assert len(set(drawn)) == count * len(SIZES)
    np.testing.assert_array_equal(np.concatenate(series(built)), drawn)


def test_a_branch_that_comes_back_does_not_repeat():
    drawing = graph([node("RandomNormal", [], ["drawn"], shape=[4], seed=1.0)], [], ["drawn"])
    other = graph([node("Neg", ["x"], ["negated"])], [], ["negated"])
    nodes = [node("If", ["go"], ["y"], then_branch=drawing, else_branch=other)]
    session = load(model(nodes, [*FREE, info("go", FLAG)], ["y"]))
    runs = [session.run({"x": np.ones(size, np.float32), "go": FLAG})["y"] for size in SIZES]
    assert len(set(np.concatenate(runs))) == 4 * len(SIZES)


def test_each_call_of_a_function_has_its_own_series_as_if_written_out():
    inner = [node("RandomUniformLike", ["a"], ["b"], seed=5.0)]
    function = helper.make_function("local", "Noise", ["a"], ["b"], inner, [helper.make_opsetid("", 21)])
    calls = [node("Noise", ["x"], [name], domain="local") for name in "pq"]
    twice = series(model([*calls, node("Add", ["p", "q"], ["y"])], FREE, ["y"], functions=[function]))
    once = series(model([node("RandomUniformLike", ["x"], ["y"], seed=5.0)], FREE, ["y"]))
    np.testing.assert_array_equal(np.concatenate(twice), 2 * np.concatenate(once))


def test_without_a_seed_forked_children_draw_different_numbers():
    session, x = load(model([node("RandomUniformLike", ["x"], ["y"])], FREE, ["y"])), np.zeros(8, np.float32)
    session.run(x)
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    children = [context.Process(target=lambda: queue.put(session.run(x)["y"].tolist())) for _ in range(2)]
    for child in children:
        child.start()
    first, second = queue.get(timeout=60), queue.get(timeout=60)
    for child in children:
        child.join()
    assert first != second
