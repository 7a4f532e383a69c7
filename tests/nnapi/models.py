"""A small ONNX classifier for tests that go through a session."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ferrule


def classifier(seed=0, batch=1):
    """Conv, Relu, mean, MatMul and Softmax, with the nodes named in lower case."""
    random = np.random.default_rng(seed)
    weights = {"w": (8, 3, 3, 3), "b": (8,), "m": (8, 5)}
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["c"], "conv", pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["c"], ["r"], "relu"),
        helper.make_node("ReduceMean", ["r"], ["p"], "mean", axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["p", "m"], ["l"], "matmul"),
        helper.make_node("Softmax", ["l"], ["y"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 3, 6, 6])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [batch, 5])],
        [numpy_helper.from_array(np.float32(random.normal(0, 0.3, shape)), name) for name, shape in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8).SerializeToString()


def image(batch=1, seed=1):
    return np.float32(np.random.default_rng(seed).normal(size=(batch, 3, 6, 6)))


def assert_right(session, x, tolerance=1e-5):
    """The session of `classifier()` agrees with the reference backend."""
    with ferrule.load(classifier(batch=len(x)), backend="reference") as reference:
        np.testing.assert_allclose(session.run(x)["y"], reference.run(x)["y"], atol=tolerance)
