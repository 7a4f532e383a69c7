"""Small networks for tests of long use, and what they should give."""

import numpy as np

from tests.onnx_builder import OnnxBuilder, random_floats


def convolutions(blocks=1, channels=8, size=("height", "width")):
    """Residual blocks with batch norm: seven nodes each, where ResNet-50 has 175 in all."""
    m = OnnxBuilder()
    x = m.input("x", [1, channels, *size])
    kernel = m.constant(random_floats(channels, channels, 3, 3) / (6 * channels**0.5))
    statistics = [m.constant(np.full(channels, number, np.float32)) for number in (0.9, 0.01, 0.02, 1.1)]
    for _ in range(blocks):
        y = m.Relu(m.BatchNormalization(m.Conv(x, kernel, pads=[1] * 4), *statistics))
        x = m.Tanh(m.Add(m.BatchNormalization(m.Conv(y, kernel, pads=[1] * 4), *statistics), x))
    return m.finish(x)


def picture(height=6, width=7, channels=8, seed=0):
    return {"x": random_floats(1, channels, height, width, seed=seed)}
