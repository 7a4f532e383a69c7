"""Quantised nodes become NNAPI's own integer operations, within one step of their definition."""

import numpy as np
import pytest

from tests.nnapi.graphs import NO_CLIP, NO_PADS, Net, open_device, resize_attrs, windowed
from tests.nnapi.standin import Pose

cases = pytest.mark.parametrize


@pytest.fixture(params=[np.uint8, np.int8])
def dtype(request):
    return request.param


def zero(dtype, offset=0):
    """A zero point near the middle of the range."""
    return np.iinfo(dtype).min + 128 + offset


def weighted(net, dtype, x_shape, weight_shape, scheme):
    outputs = weight_shape[-1]
    scales = np.float32(np.linspace(0.004, 0.011, outputs) if scheme == "per channel" else 0.007)
    weight_dtype = {"same": dtype, "other": np.int8 if dtype == np.uint8 else np.uint8}.get(scheme, np.int8)
    weight_zero = 0 if scheme == "per channel" else zero(weight_dtype, 9)
    return [
        net.scaled(net.input(*x_shape, dtype=dtype), 0.03, zero(dtype, -11)),
        net.scaled(net.weights(*weight_shape, dtype=weight_dtype), scales, weight_zero),
        net.scaled(net.constant(net.numbers(outputs, np.int32) * 40), np.float32(0.03) * scales, 0),
    ]


@cases("kind", ["conv", "conv_transpose"])
@cases("scheme", ["same", "other", "per channel"])
@cases(("groups", "outputs"), [(1, 5), (6, 12), (2, 4)])
@cases("geometry", [windowed(strides=(2, 1), pads=((1, 3), (0, 1))), windowed(dilations=(2, 3), pads=((2, 1), (1, 0)))])
def test_convolution(config, dtype, kind, scheme, groups, outputs, geometry):
    net = Net()
    operands = weighted(net, dtype, (2, 7, 6, 6), (3, 2, 6 // groups, outputs), scheme)
    net.quantized(kind, operands, 0.13, zero(dtype, 5), groups=groups, **geometry)
    net.check(config, steps=1, equal=0.93)


@cases("scheme", ["same", "other", "per channel"])
@cases("clip", [NO_CLIP, (0.0, np.inf), (0.0, 6.0), (-1.0, 1.0), (-2.0, 3.0)])
def test_matmul(config, dtype, scheme, clip):
    net = Net()
    net.quantized("matmul", weighted(net, dtype, (2, 9, 20), (20, 7), scheme), 0.11, zero(dtype, 5), clip)
    net.check(config, steps=1, equal=0.93)


def test_batched_matmul(config, dtype):
    net = Net()
    operands = [net.scaled(net.input(*shape, dtype=dtype), 0.03, zero(dtype, 3)) for shape in [(3, 5, 8), (3, 8, 6)]]
    net.quantized("matmul", operands, 0.4, zero(dtype, -7))
    net.check(config, steps=1)


def test_float_bias(config, dtype):
    net = Net()
    x, weights, _ = weighted(net, dtype, (9, 20), (20, 7), "per channel")
    net.quantized("matmul", [x, weights, net.scaled(net.weights(7), 1, 0)], 0.11, zero(dtype))
    net.check(config, steps=1)


@cases("op", ["add", "sub", "mul", "max", "min", "prelu"])
def test_binary(config, dtype, op):
    net = Net()
    a = net.scaled(net.input(6, 5, 4, dtype=dtype), 0.031, zero(dtype, 20))
    b = net.scaled(net.input(6, 1, 4, dtype=dtype), 0.017, zero(dtype, -9))
    net.quantized("map", [a, b], 0.053, zero(dtype, 4), op=op)
    net.check(config, steps=1)


ONE_INPUT = [
    ("map", {"op": "sigmoid"}, 1 / 256, -128),
    ("map", {"op": "tanh"}, 1 / 128, 0),
    ("map", {"op": "hard_swish"}, 0.021, -100),
    ("map", {"op": "leaky_relu", "alpha": 0.2}, 0.023, -60),
    ("map", {"op": "clip", "min": 0.0, "max": 2.0}, 0.03, 7),
    ("softmax", {"axis": 3, "log": False}, 1 / 256, -128),
    ("pool", windowed(op="max", window=(2, 3), counted=NO_PADS, pads=((1, 0), (1, 1))), 0.03, 7),
    ("pool", windowed(op="average", window=(3, 3), counted=((1, 1), (1, 1)), pads=((1, 1), (1, 1))), 0.03, 7),
    ("reduce", {"op": "max", "axes": (1, 3)}, 0.03, 7),
    ("reduce", {"op": "mean", "axes": (1, 2)}, 0.011, -3),
    ("reduce", {"op": "sum", "axes": (3,)}, 0.21, 2),
]


@cases(("kind", "attrs", "scale", "offset"), ONE_INPUT)
def test_one_input(config, dtype, kind, attrs, scale, offset):
    net = Net()
    x = net.scaled(net.input(3, 5, 7, 16, dtype=dtype), 0.03, zero(dtype, 7))
    net.quantized(kind, [x], scale, zero(dtype, offset), **attrs)
    net.check(config, steps=1)


def test_quantize_and_dequantize(config, dtype):
    net = Net()
    _, *parameters = net.scaled(net.weights(1, 1, dtype=dtype), 0.03, zero(dtype, 7))
    stored = net.add("quantize", net.input(5, 9), *parameters)
    net.check(config, stored, net.add("dequantize", stored, *parameters))


def test_movement_takes_its_scale_from_its_neighbours(pose, dtype):
    standin, net = pose(), Net()
    x = net.add("pad", net.input(4, 6, dtype=dtype), pads=((1, 0), (0, 2)), mode="constant", value=zero(dtype, 7))
    x = net.add("view", x, op="transpose", perm=(1, 0), shape=(8, 5))
    y = net.quantized("map", [net.scaled(x, 0.03, zero(dtype, 7))], 1 / 128, zero(dtype), op="tanh")
    net.add("concat", net.input(8, 2, dtype=dtype), y, net.weights(8, 1, dtype=dtype), axis=1)
    net.check(standin.config())
    assert standin.seen("compiled") == ["PAD:8 TRANSPOSE:8 TANH:8 CONCATENATION:8"]


def test_bytes_keep_their_values_when_readers_disagree_on_the_scale(config, dtype):
    net = Net()
    x = net.input(16, 16, dtype=dtype)
    a, b = (
        net.quantized("map", [net.scaled(x, s, z)], s, z, op="clip", min=-1.0, max=1.0)
        for s, z in [(0.01, 100), (0.3, 4)]
    )
    both = net.add("concat", a, b, axis=0)
    net.check(config, both, net.add("dequantize", *net.scaled(both, 7.0, 19)))


def test_signed_bytes_need_level_30(pose):
    net = Net()
    net.quantized("matmul", weighted(net, np.int8, (2, 8), (8, 3), "per channel"), 0.1, 0)
    assert "feature level 30" in net.reasons(pose(level=29).config())["quantized0"]
    net.check(pose(level=30).config(), steps=1)


def test_scales_that_nnapi_forbids_are_declined(config, dtype):
    net = Net()
    x = net.scaled(net.input(4, 6, dtype=dtype), 0.5, 0)
    net.quantized("softmax", [x], 1 / 1000, 0, axis=1, log=False)
    net.quantized("map", [x, x], 0.25, 0, op="mul")
    net.quantized("matmul", [x, net.scaled(net.constant(np.full((6, 2), 255, np.uint8)), [1, 2], [3, 4])], 9, 0)
    net.add("dequantize", x[0], net.input(1, 1), x[2])
    words = ["before its own", "too fine", "symmetric", "constant scales"]
    assert [word in reason for word, reason in zip(words, net.reasons(config).values(), strict=True)] == [True] * 4


@cases(("device", "taken"), [("nnapi-reference", False), ("standin-npu", True)])
def test_the_reference_device_gets_no_signed_bilinear_resize(pose, device, taken):
    net = Net()
    attrs = resize_attrs((1, 9, 7, 3), "linear", "half_pixel")
    net.quantized("resize", [net.scaled(net.input(1, 5, 4, 3, dtype=np.int8), 0.1, 3)], 0.1, 3, **attrs)
    assert (net.reasons(pose(Pose(device)).config(device=device)) == {}) == taken


@cases("length", [511, 512, 1001])
def test_softmax_of_many_equal_values(config, length):
    net = Net()
    x = net.scaled(net.feed(np.zeros((1, length), np.uint8)), 0.1, 0)
    net.quantized("softmax", [x], 1 / 256, 0, axis=1, log=False)
    with open_device(config) as device:
        avoided = device.info.name == "nnapi-reference" and length >= 512
    if avoided:
        assert "SOFTMAX" in net.reasons(config)["quantized0"]
    else:
        net.check(config, steps=1)
