"""Weights as they were read are freed when no trace can need them again, and kept when one can."""

import gc
import tracemalloc

import numpy as np

import ferrule
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

SIDE = 512


def scaled_product(m, x):
    """The scale is folded into new weights."""
    return m.Mul(m.MatMul(x, random_floats(SIDE, SIDE)), random_floats(SIDE))


def test_a_model_of_fixed_sizes_keeps_no_weights_on_the_heap():
    m = OnnxBuilder()
    model, inputs = m.finish(scaled_product(m, m.input("x", [1, SIDE]))), {"x": random_floats(1, SIDE)}
    ferrule.load(model, backend="reference").close()  # so that imports are not counted
    tracemalloc.start()
    try:
        session = ferrule.load(model, backend="reference")
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held / (4 * SIDE * SIDE) < 0.2
    assert 1 <= session.stats()["memory_bytes"] / (4 * SIDE * SIDE) < 1.2, "the reference reads them from their file"
    assert session.placement({"x": (1, SIDE)})
    assert_same(session.run(inputs), oracle(model)(inputs))


def test_a_free_size_can_still_bring_a_new_trace():
    m = OnnxBuilder()
    model = m.finish(scaled_product(m, m.input("x", ["rows", SIDE])))
    session = ferrule.load(model, backend="reference")
    for rows in (1, 3):
        inputs = {"x": random_floats(rows, SIDE)}
        assert_same(session.run(inputs), oracle(model)(inputs))


def plus_or_minus(m, condition):
    then, otherwise = OnnxBuilder("then"), OnnxBuilder("else")
    y = scaled_product(m, m.input("x", [1, SIDE]))
    branches = {"then_branch": then.graph(then.Identity(y)), "else_branch": otherwise.graph(otherwise.Neg(y))}
    return m.finish(m.If(condition, **branches))


def test_a_branch_on_an_input_can_still_bring_a_new_trace():
    m = OnnxBuilder()
    model = plus_or_minus(m, m.input("flag", [], np.bool_))
    session = ferrule.load(model, backend="reference")
    for taken in (True, False):
        inputs = {"x": random_floats(1, SIDE), "flag": np.array(taken)}
        assert_same(session.run(inputs), oracle(model)(inputs))


def test_a_branch_on_a_random_draw_can_still_bring_a_new_trace():
    """This one is traced at load, since it needs no input."""
    m = OnnxBuilder()
    session = ferrule.load(plus_or_minus(m, m.Less(m.RandomUniform(shape=[1]), 0.5)), backend="reference")
    firsts = {y[0, 0] for _ in range(60) for y in session.run(random_floats(1, SIDE)).values()}
    assert len(firsts) == 2
    assert sum(firsts) == 0
