"""`load(shapes=...)`, in each format."""

import pickle

import numpy as np
import pytest

import ferrule
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats
from tests.readers.mnn import building as mnn
from tests.readers.tflite import building as tflite

WEIGHTS = random_floats(4, 3, 3, 3)


def convolution(taken, given=None):
    m = OnnxBuilder()
    y = m.Conv(m.input("x", taken), WEIGHTS)
    return m.finish(y, shapes={y: (np.float32, given)})


FIXED = convolution([1, 3, 8, 8], [1, 4, 6, 6])
FREE = convolution(["n", 3, "h", "w"], ["n", 4, "rows", "columns"])


def test_fixed_sizes_become_free():
    session = ferrule.load(FIXED, shapes={"x": (None, 3, "side", None)})
    assert session.inputs[0].shape == (None, 3, "side", None)
    for shape in [(2, 3, 5, 9), (1, 3, 8, 8), (3, 3, 12, 4)]:
        feeds = {"x": random_floats(*shape)}
        assert_same(session.run(feeds), oracle(FREE)(feeds))
    assert session.outputs[0].shape == (None, None, None, None)


@pytest.mark.parametrize("model", [FIXED, FREE], ids=["fixed", "free"])
@pytest.mark.parametrize("shape", [(2, 3, 5, 9), [2, 3, 5, 9], np.array([2, 3, 5, 9]), (np.int32(2), 3, 5, 9)])
def test_other_fixed_sizes_are_the_only_ones_taken(model, shape):
    session = ferrule.load(model, shapes={"x": shape})
    assert (session.inputs[0].shape, session.outputs[0].shape) == ((2, 3, 5, 9), (2, 4, 3, 7))
    feeds = {"x": random_floats(2, 3, 5, 9)}
    assert_same(session.run(feeds), oracle(FREE)(feeds))
    with pytest.raises(ferrule.InputError, match="axis 0"):
        session.run(random_floats(1, 3, 8, 8))


def test_outputs_keep_what_still_holds():
    session = ferrule.load(FREE, shapes={"x": (2, 3, "h", "w")})
    assert session.outputs[0].shape == (2, 4, "rows", "columns")


def test_another_rank_and_an_input_that_is_left_out():
    m = OnnxBuilder()
    y = m.Add(m.input("a", [2]), m.input("b", [2]))
    session = ferrule.load(m.finish(y, shapes={y: (np.float32, [2])}), shapes={"a": (None, 2)})
    assert [info.shape for info in (*session.inputs, *session.outputs)] == [(None, 2), (2,), None]
    a, b = random_floats(3, 2), random_floats(2)
    np.testing.assert_array_equal(session.run({"a": a, "b": b})[y], a + b)


def test_a_pickle_keeps_the_shapes_of_the_load():
    shapes = {"x": [None, 3, 8, 8]}
    session = ferrule.load(FIXED, shapes=shapes)
    shapes["x"][0] = 5
    assert pickle.loads(pickle.dumps(session)).inputs[0].shape == (None, 3, 8, 8)


def test_tflite_takes_another_batch_only_when_told():
    model = tflite.single(
        "SOFTMAX", [tflite.fed(random_floats(1, 5))], given=tflite.options("Softmax", beta=1.0)
    ).bytes()
    x = random_floats(3, 5)
    with pytest.raises(ferrule.InputError, match="shapes="):
        ferrule.load(model).run(x)
    (y,) = ferrule.load(model, shapes={"t0": (None, 5)}).run(x).values()
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_mnn_computes_its_graph_as_it_stands_at_declared_shapes(tmp_path):
    path = mnn.single("Reshape", [mnn.Fed(random_floats(1, 2, 3)), np.int32([1, -1])], Reshape={}).save(tmp_path)
    x = random_floats(4, 5, 3)
    for shape in [(None, None, 3), (4, 5, 3)]:
        np.testing.assert_array_equal(ferrule.load(path, shapes={"t0": shape}).run(x)["t2"], x.reshape(1, -1))
    with pytest.raises(ferrule.InputError, match="axis 0"):
        ferrule.load(path, shapes={"t0": (1, 5, 3)}).run(x)


def test_shapes_that_the_graph_cannot_take():
    with pytest.raises(ferrule.InputError, match=r"`shapes` do not fit.*Conv0"):
        ferrule.load(FIXED, shapes={"x": (1, 5, 8, 8)})


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ((1, 3, 8, 8), "maps input names"),
        ({"X": (1, 3, 8, 8)}, "Did you mean 'x'"),
        *(({"x": shape}, "not a shape") for shape in ["1,3", 4, None, (-1, 3), (1.5, 3), (True, 3), (1,) * 40]),
    ],
)
def test_what_is_no_shape(shapes, words):
    with pytest.raises(ferrule.ConfigError, match=words):
        ferrule.load(FIXED, shapes=shapes)
