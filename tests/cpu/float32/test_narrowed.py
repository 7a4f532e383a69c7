"""Products in 16-bit arithmetic, on processors that have it."""

import itertools

import numpy as np
import pytest

from ferrule_cpu.device import CpuDevice
from tests.cpu.float32.nets import RELU, RELU6, Net

TOLERANCES = {"fp16": 4e-3, "bf16": 1.5e-2}


@pytest.fixture(params=itertools.product([*TOLERANCES, "tiles"], (1, 3)), ids=lambda pair: "{}-{}".format(*pair))
def device(request):
    way, threads = request.param
    precision = "bf16" if way == "tiles" else way
    opened = CpuDevice(threads, power="low", precision=precision)
    if opened.processor.precision != precision or (way == "tiles" and not opened.processor.has_bfloat_tiles):
        pytest.skip(f"this processor has no {way}")
    opened.processor.has_bfloat_tiles = way == "tiles"
    yield opened
    opened.close()


def check(net, device, *outputs):
    return net.check(device, *outputs, tolerance=TOLERANCES[device.processor.precision])


def product(device, a, b):
    net = Net()
    y = net.add("matmul", net.given(a), net.given(b, constant=True))
    return net.run(device, [y])[0][0]


def test_products_at_every_edge_of_a_tile(device):
    depths = itertools.cycle([16, 17, 24, 63, 64, 65, 72, 130, 520, 1601])
    for rows, depth, columns in zip(itertools.cycle([*range(1, 12), 16, 17, 32, 41, 125, 277]), depths, range(24, 76)):
        net = Net()
        y = net.add("matmul", net.tensor((rows, depth)), net.tensor((depth, columns), constant=True))
        check(net, device, y)
        assert device.precision(net.nodes[0]) == device.processor.precision


def test_the_arithmetic_is_narrow(device):
    a = np.full((3, 16), 1 + 2**-13)
    np.testing.assert_array_equal(product(device, a, np.ones((16, 32))), 16)


@pytest.mark.parametrize("outputs", [32, 42])
def test_convolutions_and_what_follows_them(device, outputs):
    for size, stride, inputs in [(1, 1, 19), (3, 2, 4), (3, 2, 68), (3, 2, 48), (5, 2, 80), (1, 2, 18)]:
        net = Net()
        y = net.add("map", net.conv(net.tensor((2, 7, 6, inputs)), outputs, size, stride), **RELU6)
        wide = net.add("map", net.depthwise(net.conv(y, 48)), **RELU)
        y = net.add("map", net.add("map", net.conv(wide, outputs), y, op="add"), op="sigmoid")
        check(net, device, y)


def test_a_long_sum_loses_no_terms(device):
    """In halves alone, it would stop growing at 2048."""
    np.testing.assert_array_equal(product(device, np.ones((2, 100_000)), np.ones((100_000, 24))), 100_000)


def test_each_row_and_column_keeps_its_own_range(device):
    random = np.random.default_rng(0)
    by_row = np.float64([1e-20, 1e-7, 0.02, 1, 130, 400, 7e4, 1e20, 0])[:, None]
    by_column = 10.0 ** np.linspace(-12, 12, 40)
    a, b = random.uniform(0.5, 1.27, (len(by_row), 200)) * by_row, random.uniform(0.5, 1, (200, 40)) * by_column
    np.testing.assert_allclose(product(device, a, b), a @ b, rtol=TOLERANCES[device.processor.precision])


def test_what_is_not_finite_stays_in_its_row_or_column(device):
    a, b = np.ones((4, 32)), np.ones((32, 24))
    a[1, 3], a[2, 30] = np.inf, np.nan
    np.testing.assert_array_equal(product(device, a, b), np.float32([[32], [np.inf], [np.nan], [32]]) * b[0])
    b[5, 2] = -np.inf
    np.testing.assert_array_equal(product(device, a[:1], b)[0, 1:4], [32, -np.inf, 32])


def test_layers_that_would_not_gain_stay_in_floats(device):
    net = Net()
    x = net.tensor((1, 5, 5, 32))
    net.check(device, net.conv(x, 8), net.depthwise(x), net.conv(x, 32, constant=False))
    assert {device.precision(node) for node in net.nodes} == {"fp32"}


def test_a_layer_that_is_lowered_in_parts_stays_in_floats(device):
    net = Net()
    attrs = {"strides": (1,) * 3, "dilations": (1,) * 3, "pads": ((0, 0),) * 3, "groups": 1}
    net.check(device, net.add("conv", net.tensor((1, 2, 3, 3, 32)), net.tensor((2, 1, 1, 32, 32), 1, True), **attrs))
    assert device.precision(net.nodes[0]) == "fp32"


def in_8_bits(array):
    fraction, exponent = np.frexp(array.astype(np.float64))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def test_bfloats_are_rounded_to_nearest_and_summed_in_floats(device):
    if device.processor.precision != "bf16":
        pytest.skip("halves are scaled first")
    random = np.random.default_rng(0)
    a, b = random.standard_normal((37, 300), np.float32), random.standard_normal((300, 70), np.float32)
    expected = in_8_bits(a) @ in_8_bits(b)
    np.testing.assert_allclose(product(device, a, b), expected, atol=1e-4)


@pytest.mark.parametrize("is_planar", [False, True])
def test_windows_of_every_shape_sum_the_rounded_terms(device, is_planar):
    if device.processor.precision != "bf16":
        pytest.skip("halves are scaled first")
    random = np.random.default_rng(1)
    for _ in range(12 if is_planar else 60):
        size, stride, dilation = (tuple(map(int, random.integers(1, most + 1, 2))) for most in (5, 3, 4))
        inputs, outputs = int(random.choice([7, 16, 24, 32, 40, 64])), int(random.integers(24, 70))
        if is_planar:
            size, dilation, inputs = (size[0] + 1, size[1] + 5), (1, 1), 3
        pads = tuple(tuple(map(int, random.integers(0, 4, 2))) for _ in range(2))
        height, width = (int((k - 1) * d + random.integers(1, 30)) for k, d in zip(size, dilation))
        net = Net()
        x = in_8_bits(random.standard_normal((2, height, width, inputs)))
        x = net.transpose(net.given(x.transpose(0, 3, 1, 2).copy()), 0, 2, 3, 1) if is_planar else net.given(x)
        weights = net.given(in_8_bits(random.standard_normal((*size, inputs, outputs))), constant=True)
        net.check(device, net.add("conv", x, weights, strides=stride, dilations=dilation, pads=pads, groups=1))


@pytest.mark.parametrize(("size", "inputs"), [(7, 3), (3, 20), (3, 32)])
def test_what_is_not_finite_stays_in_its_windows(device, size, inputs):
    net, x = Net(), np.ones((1, 12, 20, inputs))
    x[0, 5, 0, 0] = x[0, 9, 11, -1] = np.nan
    check(net, device, net.conv(net.given(x), 32, size, stride=2))


def test_long_signals_and_chains_of_large_pictures(device):
    net = Net()
    signal = net.conv(net.tensor((1, 1, 700, 40)), 32, (1, 5), (1, 2))
    picture = net.conv(net.conv(net.conv(net.tensor((1, 70, 90, 24)), 64, 3), 32, 3, 2), 48)
    dilated = net.conv(net.conv(net.tensor((1, 60, 70, 32)), 96, 3, dilation=2), 32, 3, dilation=2)
    check(net, device, signal, picture, dilated)
