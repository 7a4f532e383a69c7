"""Inputs that have defaults, and constants that are written twice, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node as node

import ferrule
import ferrule.compat.onnxruntime as stand_in
from tests.readers.onnx_format.graphs import assert_model_agrees, load, model

X = np.float32([[1, 2]])
W = np.float32([[1, 2], [3, 4]])
SHAPE = np.int64([2, 1])


def with_defaults():
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Reshape", ["a", "shape"], ["y"])]
    return model(nodes, {"x": X, "w": W, "shape": SHAPE}, ["y"], {"w": W, "shape": SHAPE})


def test_each_run_chooses_what_it_gives():
    given = [{}, {"w": -W}, {"shape": SHAPE[::-1].copy()}, {"w": W * 3, "shape": SHAPE}, {"w": W.T.copy()}, {}]
    assert_model_agrees(with_defaults(), *({"x": X, **more} for more in given))


def test_a_default_is_fed_after_a_warm_start_and_with_the_file_gone(tmp_path):
    onnx.save(with_defaults(), tmp_path / "m.onnx")
    ferrule.load(tmp_path / "m.onnx").close()
    with ferrule.load(tmp_path / "m.onnx") as session:
        (tmp_path / "m.onnx").unlink()
        assert [info.name for info in session.inputs] == ["x"]
        np.testing.assert_array_equal(session.run({"x": X, "w": -W})["y"], -(X @ W).T)
        np.testing.assert_array_equal(session.run(X)["y"], (X @ W).T)
        with pytest.raises(ferrule.InputError, match="must be float32"):
            session.run({"x": X, "w": np.float64(W)})


def test_the_weights_of_an_old_file_are_no_inputs():
    built = with_defaults()
    built.ir_version = 3
    with pytest.raises(ferrule.InputError, match="no input 'w'"):
        load(built).run({"x": X, "w": W})


def test_the_stand_in_lists_them():
    session = stand_in.InferenceSession(with_defaults().SerializeToString())
    assert [(arg.name, arg.shape) for arg in session.get_overridable_initializers()] == [("w", [2, 2]), ("shape", [2])]
    assert session.run(None, {"x": X, "w": [[1, 0], [0, 1]]})[0].tolist() == [[1], [2]]


def constant(number, **more):
    return node("Constant", [], ["k"], value=numpy_helper.from_array(np.float32([[number]])), **more)


ADD = node("Add", ["x", "k"], ["y"])


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ([constant(1), constant(1), ADD], {}),
        ([constant(1), ADD, constant(5)], {}),
        ([constant(1), ADD], {"k": np.float32([[7]])}),
        ([constant(1, value_float=3.0), ADD], {}),
    ],
)
def test_constants_that_are_repeated(nodes, weights):
    assert_model_agrees(model(nodes, {"x": X}, ["y"], weights), {"x": X})


def test_a_constant_that_is_listed_as_an_input():
    built = model([constant(1), ADD], {"x": X, "k": X[:, :1]}, ["y"])
    assert_model_agrees(built, {"x": X}, {"x": X, "k": np.float32([[9]])})
