"""A small integer network, operator by operator against LiteRT's reference kernels."""

import numpy as np
import pytest

from tests.models.support import require_backend
from tests.readers.tflite.building import NONE, RELU6, VALID, Model, T, fed, ints, options
from tests.readers.tflite.separating import assert_operators_agree

STEP = 0.04


def network(dtype):
    """int8 has a scale for each channel of its weights, and uint8 has one scale and a zero point."""
    random, graph = np.random.default_rng(0), Model().main
    middle = 128 if dtype == np.uint8 else 0

    def result(*shape, scale=STEP, zero=-20):
        return [T(None, dtype, shape, scale=scale, zero=zero + middle)]

    def weights_and_bias(shape, axis):
        count = 1 if middle else shape[axis]
        scales = random.uniform(0.7, 1.3, count) / (73 * (np.prod(shape) / shape[axis]) ** 0.5)
        steps = (random.integers(-120, 121, shape) + middle).astype(dtype)
        bias = random.integers(-3000, 3000, shape[axis], np.int32)
        return T(steps, scale=scales, zero=middle and middle + 3, axis=axis), T(bias, scale=scales * STEP)

    def convolve(x, shape, stride=1, activation=RELU6):
        kind, name, axis = ("DepthwiseConv2D", "DEPTHWISE_CONV_2D", 3) if shape[0] == 1 else ("Conv2D", "CONV_2D", 0)
        given = options(kind, strideH=stride, strideW=stride, fusedActivationFunction=activation)
        return graph.apply(name, [x, *weights_and_bias(shape, axis)], result(1, 8, 8, shape[axis]), given)[0]

    pixels = (random.integers(-128, 128, (1, 16, 16, 3)) + middle).astype(dtype)
    stem = convolve(fed(pixels, scale=STEP, zero=middle + 5), (16, 3, 3, 3), stride=2)
    narrow = convolve(convolve(stem, (1, 3, 3, 16)), (16, 1, 1, 16), activation=NONE)
    joined = graph.apply("ADD", [stem, narrow], result(1, 8, 8, 16, zero=-50), options("Add"))
    window = options("Pool2D", padding=VALID, strideH=4, strideW=4, filterHeight=4, filterWidth=4)
    pooled = graph.apply("AVERAGE_POOL_2D", joined, result(1, 2, 2, 16, zero=-50), window)
    flat = graph.apply("RESHAPE", [*pooled, ints(1, 64)], result(1, 64, zero=-50))
    logits = graph.apply(
        "FULLY_CONNECTED", [*flat, *weights_and_bias((10, 64), 0)], result(1, 10), options("FullyConnected")
    )
    chances = result(1, 10, scale=1 / 256, zero=-128)
    return graph.gives(*graph.apply("SOFTMAX", logits, chances, options("Softmax", beta=1.0)))


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_each_operator_is_within_one_step(dtype, backend, tmp_path):
    require_backend(backend)
    model = network(dtype)
    (tmp_path / "m.tflite").write_bytes(model.bytes())
    assert_operators_agree(tmp_path / "m.tflite", model.main.feeds, backend)
