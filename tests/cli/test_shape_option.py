"""--shape replaces the shapes that a file declares."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

PRODUCT = "(float[1, 2] x) => (float[1, 2] y) { y = MatMul(x, w) }"
X = np.float32([[1, 2], [3, 4], [5, 6]])


@pytest.fixture
def model(write_model):
    np.save("x.npy", X)
    np.savetxt("x.txt", X)
    return write_model(PRODUCT, w=2 * np.eye(2))


@pytest.mark.parametrize("file", ["x.npy", "x.txt"])
@pytest.mark.parametrize("shape", ["x=3,2", "3x2", "x=?,2", "?x2", "x=(None, 2)", "x=max_rows,2"])
def test_run(command, model, file, shape):
    (output,) = command("run", model, "-i", file, "--shape", shape, "--json")["outputs"]
    assert (output["shape"], output["values"]) == ([3, 2], (2 * X).ravel().tolist())


def test_an_error_points_to_the_option(command, model):
    assert "--shape" in command("run", model, "-i", "x.npy", status=2)
    assert "do not fit" in command("bench", model, "--shape", "3,5", status=2)


@pytest.mark.parametrize("shape", ["x=", "x=1,-1", "x=1.5,2", "batch", "x=1,,2"])
def test_what_is_no_shape(command, model, shape):
    assert "is not like" in command("info", model, "--shape", shape, status=2)


def test_a_picture_keeps_its_size_where_sizes_are_made_free(command, write_model):
    Image.new("RGB", (5, 7)).save("x.png")
    model = write_model("(float[1, 3, 2, 2] x) => (float[1, 3, 2, 2] y) { y = Neg(x) }")
    assert command("run", model, "-i", "x.png", "--shape", "1,3,?,?", "--json")["outputs"][0]["shape"] == [1, 3, 7, 5]


def test_the_commands_that_make_inputs_up(command, model):
    shaped = [model, "--shape", "x=3,2", "-b", "cpu", "--json"]
    described = command("info", *shaped)
    assert [tensor["shape"] for tensor in described["inputs"] + described["outputs"]] == [[3, 2], [3, 2]]
    assert described["multiply_adds"] == 3 * 2 * 2
    assert command("bench", *shaped, "--runs", "1")[0]["shapes"] == {"x": [3, 2]}
    assert command("profile", *shaped)["steps"]
    assert command("compare", *shaped)["agrees"]


def test_check_in_onnxs_layout(command, model):
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(2 * X), "output_0.pb")
    assert command("check", model, ".", "--shape", "x=?,2", "--json")["passed"]


@pytest.mark.parametrize("shape", [[3, 2], [-1, 2], [3.0, 2.0]])
def test_check_takes_the_shapes_in_mnns_layout(command, model, shape):
    Path("input.json").write_text(json.dumps({"inputs": [{"name": "x", "shape": shape}], "outputs": ["y"]}))
    np.savetxt("y.txt", 2 * X)
    assert command("check", model, ".", "--json")["passed"]
