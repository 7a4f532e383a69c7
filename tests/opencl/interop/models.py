import numpy as np

import ferrule
from tests.onnx_builder import OnnxBuilder, random_floats

WEIGHTS = random_floats(8, 8) / 3
X = random_floats(5, 8)


def layer(x):
    return np.tanh(x @ WEIGHTS)


def layer_model(rows=5):
    m = OnnxBuilder()
    y = m.Tanh(m.MatMul(m.input("x", [rows, 8]), WEIGHTS))
    return m.finish(y, shapes={y: (np.float32, [rows, 8])})


def inverter(shape, dtype=np.float32):
    """White minus the picture, as Sub0, with a declared output shape."""
    m = OnnxBuilder()
    y = m.Sub(np.array(255 if dtype == np.uint8 else 1, dtype), m.input("x", shape, dtype))
    return m.finish(y, shapes={y: (dtype, shape)})


def load(model, queue, **options):
    return ferrule.load(model, backend="opencl", config={"opencl": {"queue": queue}}, **options)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)
