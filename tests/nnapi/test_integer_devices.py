"""Quantised graphs need no floats, which many accelerators refuse."""

import os

import numpy as np
import pytest

import ferrule
from tests.nnapi.graphs import NO_PADS, Net, resize_attrs, windowed
from tests.nnapi.standin import Pose
from tests.onnx_builder import OnnxBuilder, oracle

cases = pytest.mark.parametrize
EVERY_BYTE = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 16, 16, 3)


@pytest.fixture(params=[np.uint8, np.int8])
def dtype(request):
    return request.param


@pytest.fixture
def integers(request):
    """A real library checks the values. That no floats are used shows on the stand-in alone."""
    if os.environ.get("FERRULE_NNAPI_LIBRARY_PATH"):
        return {}
    return request.getfixturevalue("pose")(Pose(refuses="floats")).config()


def zero(dtype, offset=0):
    return np.iinfo(dtype).min + 128 + offset


def computed_bytes(net, dtype, scale=0.05, offset=9):
    """Every byte, as a result of NNAPI's, whose scale is then fixed."""
    x = net.scaled(net.feed(EVERY_BYTE.view(dtype)), scale, zero(dtype, offset))
    return net.quantized(
        "pool", [x], scale, zero(dtype, offset), op="max", window=(1, 1), counted=NO_PADS, **windowed()
    )


def floats(net, x, scale=0.05, offset=9):
    return net.add("dequantize", *net.scaled(x, scale, zero(x.dtype, offset)))


def quantize(net, x, dtype, scale, offset):
    _, *parameters = net.scaled(net.constant(np.zeros((1,) * len(x.shape), dtype)), scale, zero(dtype, offset))
    return net.add("quantize", x, *parameters)


def number(net, *values):
    return net.constant(np.float32(values).reshape(1, 1, 1, -1))


@cases("scale", [0.0031, 0.043, 0.37])
@cases("target", [np.uint8, np.int8])
def test_a_change_of_scale(integers, dtype, target, scale):
    net = Net()
    quantize(net, floats(net, computed_bytes(net, dtype)), target, scale, -20)
    net.check(integers, steps=1, equal=0.97)


def test_the_host_changes_the_sign_of_an_input(integers, dtype):
    net, other = Net(), np.int8 if dtype == np.uint8 else np.uint8
    x = quantize(net, floats(net, net.feed(EVERY_BYTE.view(other))), dtype, 0.05, 9)
    net.quantized("map", [net.scaled(x, 0.05, zero(dtype, 9))], 0.05, zero(dtype, 9), op="clip", min=0.0, max=6.0)
    net.check(integers)


CHAINS = {
    "quotient": lambda net, x: net.map("div", x, number(net, 6.1)),
    "by channel": lambda net, x: net.map("mul", net.map("sub", x, number(net, 1, -2, 0.3)), number(net, 0.2, 0, -0.31)),
    "hard sigmoid": lambda net, x: net.map("hard_sigmoid", x, alpha=0.2, beta=0.5),
    "spelled out": lambda net, x: net.map(
        "div", net.map("clip", net.map("add", x, number(net, 3)), min=0.0, max=6.0), number(net, -6)
    ),
    "from a constant": lambda net, x: net.map("sub", number(net, 0.4), net.map("max", x, number(net, -0.5))),
    "mean": lambda net, x: net.reshape(
        net.add("reduce", net.map("add", net.map("div", x, number(net, 6)), number(net, 0.3)), op="mean", axes=(2,)), 48
    ),
    "sum": lambda net, x: net.map(
        "mul", net.add("reduce", net.map("sub", x, number(net, 0.3)), op="sum", axes=(3,)), number(net, 0.07)
    ),
    "average": lambda net, x: net.add(
        "pool",
        net.map("div", x, number(net, -6)),
        **windowed(op="average", window=(3, 2), counted=NO_PADS, strides=(2, 1)),
    ),
    "largest": lambda net, x: net.add(
        "pool", net.map("div", x, number(net, 6)), **windowed(op="max", window=(3, 2), counted=NO_PADS)
    ),
    "moved": lambda net, x: net.add("view", net.map("neg", x), op="transpose", perm=(0, 3, 1, 2), shape=(1, 3, 16, 16)),
}


@cases("chain", CHAINS)
def test_arithmetic_with_constants_between_two_scales(integers, dtype, chain):
    net = Net()
    quantize(net, CHAINS[chain](net, floats(net, computed_bytes(net, dtype))), dtype, 0.0093, 4)
    net.check(integers, steps=1, equal=0.95)


@cases(("op", "stored"), [("div", [100]), ("div", [100, -40, 77]), ("mul", [3])])
def test_a_quantised_operator_with_a_constant(integers, dtype, op, stored):
    net = Net()
    given = net.constant((np.array(stored) + zero(dtype)).astype(dtype).reshape(1, 1, 1, -1))
    x = net.scaled(computed_bytes(net, dtype), 0.05, zero(dtype, 9))
    scale = 0.5 if op == "mul" else 0.06
    net.quantized("map", [x, net.scaled(given, scale, zero(dtype))], 0.011, zero(dtype, -3), (-1.0, 1.0), op=op)
    net.check(integers, steps=1, equal=0.95)


OTHER_SCALES = [
    ("map", {"op": "hard_sigmoid", "alpha": 1 / 6, "beta": 0.5}, 1 / 255),
    ("map", {"op": "clip", "min": 0.0, "max": 6.0}, 6 / 255),
    ("map", {"op": "abs"}, 0.031),
    ("map", {"op": "sigmoid"}, 1 / 255),
    ("map", {"op": "tanh"}, 1 / 127),
    ("softmax", {"axis": 2, "log": False}, 1 / 255),
    ("pool", windowed(op="max", window=(2, 2), counted=NO_PADS), 0.021),
    ("pool", windowed(op="average", window=(3, 2), counted=NO_PADS, strides=(2, 1)), 0.021),
    ("pool", windowed(op="average", window=(3, 3), counted=NO_PADS, pads=((1, 1), (1, 1))), 0.047),
    ("reduce", {"op": "max", "axes": (2,)}, 0.021),
    ("resize", resize_attrs((1, 32, 32, 3), "nearest", "asymmetric", "floor"), 0.021),
]


@cases(("kind", "attrs", "scale"), OTHER_SCALES)
def test_an_output_scale_that_the_operation_cannot_give(integers, dtype, kind, attrs, scale):
    net = Net()
    x = net.scaled(computed_bytes(net, dtype), 0.05, zero(dtype, 9))
    net.quantized(kind, [x], scale, zero(dtype, -128), **attrs)
    net.check(integers, steps=1)


@cases(("scale", "offset"), [(1.0, 9), (0.0007, -100), (300.0, 127)])
def test_bytes_that_are_read_at_another_scale_do_not_change(integers, dtype, scale, offset):
    net = Net()
    x = net.scaled(computed_bytes(net, dtype), scale, zero(dtype, offset))
    net.quantized("reduce", [x], scale, zero(dtype, offset), op="max", axes=(3,))
    net.check(integers)


def test_a_layer_takes_another_input_scale_into_its_weights(pose, dtype):
    standin, net = pose(), Net()
    x = net.scaled(computed_bytes(net, dtype), 1.0, zero(dtype, 9))
    weights = net.scaled(net.weights(1, 1, 3, 2, dtype=np.int8), [0.004, 0.007], 0)
    net.quantized("conv", [x, weights], 1.0, zero(dtype), groups=1, **windowed())
    net.check(standin.config(), steps=1, equal=0.97)
    assert standin.seen("compiled") == ["MAX_POOL_2D:8 CONV_2D:8"]


def joined_net(dtype):
    net = Net()
    x = computed_bytes(net, dtype)
    parts = [
        quantize(net, floats(net, computed_bytes(net, dtype, scale), scale), dtype, 0.05, 9) for scale in (0.021, 0.13)
    ]
    net.add("concat", parts[0], x, parts[1], axis=3)
    return net


def test_a_concat_of_unlike_scales(integers, dtype):
    joined_net(dtype).check(integers, steps=1, equal=0.97)


def test_the_concat_itself_changes_the_scales(pose, dtype):
    standin = pose()
    joined_net(dtype).check(standin.config(), steps=1)
    assert standin.seen("compiled") == ["MAX_POOL_2D:8 " * 3 + "CONCATENATION:8"]


def test_argmax_reads_the_bytes(integers, dtype):
    net = Net()
    net.add("argreduce", floats(net, computed_bytes(net, dtype)), op="max", axis=2, last=False)
    net.check(integers)


@cases("op", ["max", "min"])
@cases("factor", [0.2, -0.2])
def test_an_extreme_after_a_factor_of_either_sign(config, op, factor):
    net = Net()
    x = net.map("mul", floats(net, computed_bytes(net, np.int8)), number(net, factor))
    quantize(net, net.add("reduce", x, op=op, axes=(2,)), np.int8, 0.0093, 4)
    net.check(config, steps=1)


def test_floats_that_something_else_needs_are_still_refused(pose):
    net = Net()
    real = floats(net, computed_bytes(net, np.uint8))
    net.map("exp", real)
    quantize(net, real, np.uint8, 0.1, 0)
    net.add("concat", net.nodes[-2].output, floats(net, net.nodes[-1].output), axis=0)
    assert {"dequantize1", "quantize3"} <= net.reasons(pose(Pose(refuses="floats")).config()).keys()


def test_a_session_reports_the_detours_as_int8(integers):
    m = OnnxBuilder()
    x = m.DequantizeLinear(m.input("x", EVERY_BYTE.shape, np.uint8), np.float32(0.05), np.uint8(120))
    gate = m.Div(m.Clip(m.Add(x, np.float32(3)), np.float32(0), np.float32(6)), np.float32(6))
    model = m.finish(m.QuantizeLinear(gate, np.float32(1 / 255), np.uint8(0)))
    with ferrule.load(model, backend="nnapi", fallback=False, config=integers) as session:
        (actual,) = session.run(EVERY_BYTE).values()
        assert {placed.precision for placed in session.placement()} == {"int8"}
    (expected,) = oracle(model)({"x": EVERY_BYTE}).values()
    assert np.abs(actual.astype(int) - expected).max() <= 1
