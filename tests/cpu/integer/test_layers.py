import itertools

import numpy as np
import pytest

from ferrule_cpu.integer import layers, weights
from ferrule_cpu.native import supports
from tests.cpu.general.nodes import make_node, run_node
from tests.cpu.integer.operands import UNBOUNDED, bias, check_quantized, operand

RESULTS = ["int8", "uint8", "float32"]


@pytest.fixture(params=["best", "without AMX", "without i8mm", "without dot product"], autouse=True)
def _instructions(request, device, monkeypatch):
    if request.param == "without AMX":
        if not (device.kernels.has("integer_dense_amx") and layers.supports("amx")):
            pytest.skip("there is no AMX to leave out")
        monkeypatch.setattr(layers, "supports", lambda feature: False)
    if request.param == "without i8mm" and not weights.supports("i8mm"):
        pytest.skip("there is no i8mm to leave out")
    if request.param in ("without i8mm", "without dot product"):
        monkeypatch.setattr(weights, "supports", lambda feature: feature != "i8mm" and supports(feature))
    if request.param == "without dot product":
        monkeypatch.setattr(weights, "QUAD_FEATURES", {})


def some_weights(rng, shape):
    """Asymmetric, symmetric, or of seven bits: each can take another kernel."""
    style = rng.integers(3)
    q, scale, zero = operand(rng, shape, "int8" if style else None, rng.random() < 0.5)
    return [q >> 1 if style == 2 else q, scale, zero * 0 if style else zero]


def convolve(device, rng, shape, window, groups, filters, **attrs):
    attrs = {"strides": (1, 1), "dilations": (1, 1), "pads": ((0, 0), (0, 0)), "groups": groups, **attrs}
    operands = [operand(rng, shape), some_weights(rng, (*window, shape[-1] // groups, filters)), bias(rng, filters)]
    check_quantized(device, rng, "conv", operands[: rng.integers(2, 4)], attrs, rng.choice(RESULTS, p=[0.4, 0.4, 0.2]))


def some_geometry(rng):
    strides, dilations = tuple(rng.choice([1, 1, 2, 3], 2).tolist()), tuple(rng.choice([1, 1, 1, 2], 2).tolist())
    return {"strides": strides, "dilations": dilations, "pads": tuple(map(tuple, rng.integers(0, 4, (2, 2)).tolist()))}


def test_products_at_every_edge_of_a_tile(device, rng):
    sizes = zip(itertools.cycle(range(1, 15)), itertools.cycle([1, 2, 3, 4, 5, 16, 17, 63, 64, 65, 130]), range(1, 132))
    for rows, depth, columns in sizes:
        operands = [operand(rng, (rows, depth)), some_weights(rng, (depth, columns)), bias(rng, columns)]
        check_quantized(device, rng, "matmul", operands, {}, rng.choice(RESULTS))


def test_products_at_every_edge_of_a_matrix_unit(device, rng):
    depths = [61, 64, 96, 100, 128, 144, 160, 384]
    sizes = zip(itertools.cycle([5, 15, 16, 17, 31, 32, 33, 49, 70]), itertools.cycle(depths), range(1, 140, 3))
    for rows, depth, columns in sizes:
        operands = [operand(rng, (rows, depth)), some_weights(rng, (depth, columns)), bias(rng, columns)]
        check_quantized(device, rng, "matmul", operands, {}, rng.choice(RESULTS))
    convolve(device, rng, (2, 9, 11, 32), (3, 3), 2, 40, **some_geometry(rng))


def test_products_of_several_blocks(device, rng):
    for rows, depth, columns in [(700, 8, 24), (70, 4100, 65)]:
        check_quantized(
            device, rng, "matmul", [operand(rng, (1, rows, depth)), some_weights(rng, (depth, columns))], {}
        )


def test_a_scale_and_zero_point_computed_at_run_time(device, rng):
    x, w = operand(rng, (2, 7, 33)), some_weights(rng, (33, 20))
    check_quantized(device, rng, "matmul", [x, w], {}, "float32", computed=(0, 1, 2))
    x[1] = rng.uniform(0.01, 0.03, (2, 7, 1)).astype(np.float32)
    for result in RESULTS:
        check_quantized(device, rng, "matmul", [x, w, bias(rng, 20)], {}, result, computed=(0, 1, 2))


@pytest.mark.parametrize("pair", [(127, 127), (-128, -128), (64, 64), (64, 65), (-64, -65), (127, -128), (127, 1)])
def test_extreme_values_never_saturate_a_sum(device, pair):
    one = np.ones((1, 1), np.float32)
    x, w = np.full((3, 64), 255, np.uint8), np.tile(np.int8(pair)[:, None], (32, 20))
    arrays = [x, one, np.uint8([[0]]), w, one, np.int8([[0]])]
    node = make_node("quantized", arrays, {"kind": "matmul", "attrs": {}, "clip": UNBOUNDED}, range(1, 6))
    np.testing.assert_array_equal(run_node(device, node, arrays)[0], 255 * 32 * sum(pair))


def test_convolutions(device, rng):
    for _ in range(50):
        groups, depth, filters = (int(rng.choice(sizes)) for sizes in ([1, 1, 3], [1, 3, 4, 8, 23], [2, 16, 19]))
        shape = (*rng.integers([1, 7, 7], [3, 10, 12]).tolist(), groups * depth)
        convolve(
            device, rng, shape, tuple(rng.integers(1, 5, 2).tolist()), groups, groups * filters, **some_geometry(rng)
        )
    for groups in (1, 2):
        convolve(device, rng, (2, 5, 3, 8), (1, 1), groups, 6)


def test_depthwise_3x3_at_every_width(device, rng):
    for width, stride, channels in itertools.product(range(1, 11), (1, 2), (5, 16, 41)):
        attrs = {"strides": (stride, stride), "pads": ((1, 1), (1, 1))}
        convolve(device, rng, (2, 4, width, channels), (3, 3), channels, channels, **attrs)


def test_depthwise_of_any_window(device, rng):
    for _ in range(40):
        channels, window = int(rng.choice([2, 8, 17, 32, 67])), tuple(rng.integers(1, 7, 2).tolist())
        convolve(device, rng, (2, 11, 12, channels), window, channels, channels, **some_geometry(rng))
    convolve(device, rng, (1, 3, 45, 272), (3, 3), 272, 272, pads=((5, 1), (25, 25)))


def test_depthwise_with_a_stride_far_larger_than_the_image(device, rng):
    convolve(device, rng, (1, 4, 4, 8), (3, 3), 8, 8, strides=(1, 1 << 24))
