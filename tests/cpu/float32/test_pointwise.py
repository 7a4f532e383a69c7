import itertools

import numpy as np
import pytest

from tests.cpu.float32.nets import RELU, RELU6, Net

UNARY = [
    *({"op": op} for op in ["neg", "abs", "sqrt", "exp", "erf", "tanh", "sigmoid", "silu", "hard_swish"]),
    *({"op": op} for op in ["gelu", "gelu_tanh", "softplus"]),
    *(RELU, RELU6, {"op": "clip", "min": -np.inf, "max": 1e-12}),
    *(
        {"op": "leaky_relu", "alpha": 1.5},
        {"op": "elu", "alpha": 0.7},
        {"op": "hard_sigmoid", "alpha": 0.2, "beta": 0.5},
    ),
]
SPECIAL = [0.0, -0.0, 1e-30, -1e-30, 1.0, -2.5, 1e30, -1e30, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("attrs", UNARY, ids=lambda attrs: attrs["op"])
def test_functions_over_their_whole_range(device, attrs):
    net = Net()
    # An activation that multiplies by x has no agreed value at -inf.
    special = [x for x in SPECIAL if x != -np.inf or attrs["op"] != "gelu"]
    y = net.add("map", net.given([*np.linspace(-12, 12, 4001), *np.linspace(-110, 100, 999), *special]), **attrs)
    (result,), _ = net.run(device, [y])
    np.testing.assert_allclose(result, net.arrays[y], rtol=2e-6, atol=5e-7)


@pytest.mark.parametrize("op", ["exp", "erf", "tanh", "sigmoid"])
def test_small_results_keep_their_digits(device, op):
    net = Net()
    y = net.add("map", net.given(-np.geomspace(1e-20, 80, 2000)), op=op)
    np.testing.assert_allclose(net.run(device, [y])[0][0], net.arrays[y], rtol=1e-6)


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "max", "min", "prelu"])
def test_special_values(device, op):
    net = Net()
    y = net.add("map", net.given(np.reshape(SPECIAL, (-1, 1))), net.given([SPECIAL]), op=op)
    np.testing.assert_allclose(net.run(device, [y])[0][0], net.arrays[y], rtol=2e-7, atol=1e-37)


def test_every_broadcast(device):
    shape = (2, 3, 2, 5, 19)
    patterns = list(itertools.product([False, True], repeat=len(shape)))
    for first, second in itertools.product(patterns, patterns[::3]):
        net = Net()
        a, b = (net.tensor([n if kept else 1 for n, kept in zip(shape, pattern)]) for pattern in (first, second))
        y = net.add("map", net.add("map", a, op="tanh"), b, op="sub")
        net.check(device, net.add("map", a, y, op="sub"))


@pytest.mark.parametrize("shape", [(), (1,), (15,), (1025,), (70, 1100), (9000, 3)])
def test_a_chain_is_one_step(device, shape):
    net = Net()
    x = net.tensor(shape)
    y = net.add("map", net.add("map", x, net.tensor((1,) * (len(shape) - 1) + shape[-1:]), op="mul"), x, op="add")
    y = net.add("map", net.tensor(shape), net.add("map", y, op="exp"), op="div")
    assert net.check(device, y) == ["pointwise"]


@pytest.mark.parametrize("scale", [1.7, -0.3, 0.0, np.inf])
def test_hard_swish_with_a_scale_and_shift(device, scale):
    net = Net()
    y = net.add("map", net.conv(net.tensor([1, 5, 5, 8], 4), 20), op="hard_swish")
    y = net.add("map", net.given([[[[scale]]]], constant=True), y, op="mul")
    assert net.check(device, net.add("map", y, net.given([[[[0.25]]]], constant=True), op="add")) == ["matmul"]


@pytest.mark.parametrize("operand", [(2, 1, 1, 6), (1, 4, 1, 1), (2, 4, 5, 1), (1, 1, 1, 1)])
@pytest.mark.parametrize("channels", [1, 6])
def test_epilogues_that_broadcast(device, operand, channels):
    net = Net()
    y = net.add("map", net.conv(net.tensor([2, 4, 5, 3]), channels, 3), net.tensor(operand), op="add")
    net.check(device, net.add("map", y, **RELU))


def test_results_are_written_into_their_concat(device):
    net = Net()
    x = net.tensor([2, 12, 12, 32])
    parts = [net.conv(x, 9), net.conv(x, 33, 3), net.depthwise(x), net.add("map", x, op="exp"), x]
    parts.append(net.add("map", net.conv(x, 1), net.tensor([2, 1, 1, 11]), op="mul"))
    kernels = net.check(device, net.add("concat", *parts, axis=3), tolerance=2e-5)
    assert len(kernels) == len(parts) + 1


def test_an_inner_result_that_is_wanted_is_not_fused_away(device):
    net = Net()
    inner = net.conv(net.tensor([1, 6, 6, 4]), 8)
    squared = net.add("map", inner, inner, op="mul")
    net.check(device, inner, net.add("map", squared, **RELU6))
