import numpy as np
import pytest
from onnx.helper import make_node

import ferrule
from ferrule.compat import onnx_backend
from tests.readers.onnx_format.graphs import model

X = np.float32([-1, 2])
MODEL = model([make_node("Neg", ["x"], ["y"]), make_node("Abs", ["x"], ["z"])], {"x": X}, ["y", "z"])


@pytest.mark.parametrize("inputs", [[X], {"x": X}, X])
def test_outputs_come_by_position_and_by_name(inputs):
    outputs = onnx_backend.run_model(MODEL, inputs)
    assert (outputs[0].tolist(), outputs["z"].tolist()) == ([1, -2], [1, 2])


def test_keywords_reach_the_session():
    prepared = onnx_backend.prepare(MODEL, backend="reference")
    assert {record.backend for record in prepared.session.placement()} == {"reference"}


def test_one_node_with_an_input_left_out():
    (y,) = onnx_backend.run_node(make_node("Clip", ["x", "", "high"], ["y"]), [X, np.float32(1)])
    assert y.tolist() == [-1, 1]


def test_one_node_of_an_older_opset():
    x = np.zeros((1, 2, 2), np.float32)
    assert onnx_backend.run_node(make_node("Softmax", ["x"], ["y"]), [x], opset_version=11)[0].max() == 0.25


def test_mistakes_are_ferrules_errors():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:0")
    with pytest.raises(ferrule.ConfigError, match='backend="auto" for a GPU'):
        onnx_backend.prepare(MODEL, "CUDA")
    with pytest.raises(ferrule.InputError, match="takes 1 inputs"):
        onnx_backend.run_model(MODEL, [X, X])
