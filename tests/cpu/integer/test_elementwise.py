import numpy as np
import pytest

from tests.cpu.general.nodes import check, draw, make_node, run_node
from tests.cpu.integer.operands import check_quantized, operand


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_quantize_and_dequantize(device, rng, dtype):
    x = np.float32([*np.arange(-300, 300) / 4, 1e30, -1e30, np.inf, -np.inf, 4e4, -4e4]).reshape(-1, 3)
    for scale in (np.float32([[0.5]]), np.float32([[0.5, 0.3, 7]])):
        zero_point = draw(rng, scale.shape, dtype)
        check(device, "quantize", [x, scale, zero_point])
        check(device, "dequantize", [draw(rng, x.shape, dtype), scale, zero_point])


@pytest.mark.parametrize("op", ["add", "sub", "mul"])
def test_arithmetic(device, rng, op):
    for shapes in [*(((size,), (size,)) for size in range(1, 70)), ((2, 90, 31), (2, 1, 31)), ((1,), (5000,))]:
        check_quantized(device, rng, "map", [operand(rng, shape) for shape in shapes], {"op": op}, computed=(0, 3))


@pytest.mark.parametrize("attrs", [{"op": "sigmoid"}, {"op": "hard_swish"}, {"op": "leaky_relu", "alpha": 0.1}])
def test_functions_of_one_operand(device, rng, attrs):
    for size in (1, 15, 16, 63, 65, 700):
        check_quantized(device, rng, "map", [operand(rng, (2, size))], attrs)


def test_dynamic_quantize(device, rng):
    for size in [*range(1, 70), 1000]:
        x = draw(rng, (size,), "float32")
        for values in (x, np.abs(x), -np.abs(x), x * 0):
            check(device, "dynamic_quantize", [values])


def test_a_nan_reaches_a_dynamic_scale(device, rng):
    for place in range(0, 200, 13):
        x = draw(rng, (200,), "float32")
        x[place] = np.nan
        assert np.isnan(run_node(device, make_node("dynamic_quantize", [x], {}), [x])[1])
