"""What NNAPI has no operation for and gets as several, and what exact nodes are spared."""

import math
from contextlib import closing

import numpy as np
import pytest

import ferrule
from tests.nnapi.graphs import Net, open_device, resize_attrs
from tests.nnapi.standin import Pose
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

cases = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("ignore::ferrule.FallbackWarning")


def computed(config, op, x, **settings):
    net = Net()
    net.map(op, net.feed(x))
    with open_device(config, **settings) as device, closing(device.compile(net.graph())) as program:
        return net.run(program, net.graph())[0]


def test_erf_is_within_a_few_last_digits_and_ends_at_one(config):
    x = np.float32([*np.linspace(-6, 6, 4001), 1e-20, 1e30, -1e30, 0])
    actual = computed(config, "erf", x)
    np.testing.assert_allclose(actual, [math.erf(each) for each in x], rtol=1e-6, atol=0)
    assert actual[-3:].tolist() == [1, -1, 0]


def test_erf_survives_float16(pose):
    x = np.float32([*np.linspace(-6, 6, 1001), 6e4])
    actual = computed(pose().config(), "erf", x, precision="fp16")
    np.testing.assert_allclose(actual, [math.erf(each) for each in x], atol=2e-3)


def test_cos_of_large_angles(config):
    x = np.float32([0, *np.linspace(-7, 7, 301), *np.geomspace(10, 1e9, 300)])
    np.testing.assert_allclose(computed(config, "cos", x), np.cos(x.astype(float)), rtol=0, atol=4e-7)


def test_round_takes_a_tie_to_the_even_number(config):
    ties = np.float32([*np.arange(-6, 6) + 0.5, 2**22 + 0.5, 2**22 + 1.5, 2**23 + 1, -(2**23) - 1, 1e30, 0, 1e-30])
    x = np.concatenate([ties, np.nextafter(ties, np.float32(-np.inf)), np.nextafter(ties, np.float32(np.inf))])
    np.testing.assert_array_equal(computed(config, "round", x), np.rint(x))


@cases("x", [np.float32([-3e38, -1e-37, 0, 1e-37, 0.5, 7]), np.int32([-(2**31), -2, 0, 1, 2**31 - 1])])
def test_sign(config, x):
    np.testing.assert_array_equal(computed(config, "sign", x), np.sign(x))


@cases("op", ["erf", "cos", "sign", "round"])
@cases("shape", [(), (2, 3, 1, 2, 2), (300, 250)])
def test_functions_at_any_rank_and_size(config, op, shape):
    net = Net()
    net.map(op, net.input(*shape))
    net.check(config)


@cases("shape", [(1, 1, 1), (2, 1, 1), (1, 3, 1), (2, 1, 4)])
def test_a_computed_condition_broadcasts(config, shape):
    net = Net()
    condition = net.map("lt", net.input(*shape), net.input(*shape))
    net.map("where", condition, net.input(2, 3, 4), net.input(1, 1, 4))
    net.check(config)


@cases("shape", [(1, 1, 6), (2, 3, 1), (2, 1, 1, 3, 1)])
def test_a_computed_condition_gains_axes(config, shape):
    net = Net()
    condition = net.reshape(net.map("lt", net.input(6), net.input(6)), *shape)
    whole = [max(size, 2) for size in shape]
    net.map("where", condition, net.input(*whole), net.input(*whole))
    net.check(config)


@cases("source", [np.int64, np.uint32, np.int16, np.float64])
def test_the_host_casts_an_input_that_nnapi_has_no_dtype_for(config, source):
    net = Net()
    x = net.reshape(net.feed(np.int64([0, 1, -3, 2**40, 2**32, 77]).astype(source)), 2, 1, 3)
    floats, flags = (net.map("cast", x, dtype=np.dtype(dtype)) for dtype in (np.float32, bool))
    net.check(config, floats, net.map("not", flags))


def sorted_net(shape, axis, k, descending, dtype=np.float32):
    net = Net()
    x = net.feed(net.random.integers(0, 4, shape).astype(dtype))  # full of ties
    net.add("sort", x, axis=axis, k=k, descending=descending)
    return net


@cases("descending", [True, False])
@cases("k", [1, 3, 7])
@cases(
    ("shape", "axis"), [((7,), 0), ((3, 7), 1), ((7, 3), 0), ((2, 7, 1), 1), ((2, 1, 3, 7), 3), ((2, 2, 7, 1, 3), 2)]
)
def test_top_k_gives_the_first_of_equal_values_first(config, shape, axis, k, descending):
    sorted_net(shape, axis, k, descending).check(config)


@cases("dtype", [np.int32, np.uint8, np.int8])
def test_top_k_of_integers(config, dtype):
    sorted_net((3, 9), 1, 4, True, dtype).check(config)


def test_top_k_whose_indices_nobody_reads_is_one_operation(pose):
    standin, net = pose(), sorted_net((1, 5000), 1, 2000, True)
    assert "ties" in net.reasons(standin.config())["sort0"]
    net.check(standin.config(), net.nodes[0].outputs[0])
    assert standin.seen("compiled") == ["TOPK_V2"]


@cases("op", ["erf", "cos"])
def test_an_exact_node_is_not_approximated(config, op):
    m = OnnxBuilder()
    model = m.finish(m.Floor(m.Mul(getattr(m, op.title())(m.input("x", [4001])), np.float32(2**20))))
    inputs = {"x": np.linspace(-3, 3, 4001, dtype=np.float32)}
    with ferrule.load(model, backend="nnapi", config=config) as session, ferrule.load(model, backend="cpu") as cpu:
        assert_same(session.run(inputs), cpu.run(inputs))
        assert "can only approximate" in session.placement()[0].reason


def test_an_exact_mean_is_a_sum_and_a_quotient(pose):
    standin, net = pose(), Net()
    net.add("reduce", net.input(3, 49), op="mean", axes=(1,))
    net.nodes[0].exact = True
    net.check(standin.config())
    assert standin.seen("compiled") == ["REDUCE_SUM DIV"]


def test_an_exact_resize_keeps_its_own_weights(pose):
    standin, net = pose(), Net()
    net.add("resize", net.input(1, 3, 3, 1), **resize_attrs((1, 7, 7, 1), "linear", "half_pixel"))
    net.nodes[0].exact = True
    net.check(standin.config())
    assert "RESIZE" not in standin.seen("compiled")[0]


def counting_model():
    """A count that float16 would round, and a layer that has nothing to do with it."""
    m = OnnxBuilder()
    count = m.Floor(m.Mul(m.ReduceSum(m.input("x", [4099])), np.float32(0.5)))
    scores = m.Gemm(m.input("y", [2, 16]), random_floats(16, 16), random_floats(16))
    return m.finish(count, scores), {"x": np.ones(4099, np.float32), "y": random_floats(2, 16)}


@cases(("refuses", "counted_on", "layer_in"), [("", "nnapi", "fp32"), ("unrelaxed", "cpu", "fp16")])
def test_exact_nodes_are_never_relaxed(pose, refuses, counted_on, layer_in):
    model, inputs = counting_model()
    with ferrule.load(model, backend="nnapi", precision="fp16", config=pose(Pose(refuses=refuses)).config()) as session:
        count, _ = session.run(inputs).values()
        placed = {record.op: (record.backend, record.precision) for record in session.placement()}
    assert count.item() == 2049
    assert placed["reduce"] == (counted_on, "fp32")
    assert placed["matmul"] == ("nnapi", layer_in)


def test_a_step_that_reads_an_input_is_not_relaxed(pose):
    assert computed(pose().config(), "floor", np.float32([2.9999, 4099]), precision="fp16").tolist() == [2, 4099]


def test_gelu_and_a_cast_mask_make_one_model(config):
    m = OnnxBuilder()
    x = m.Gemm(m.input("x", [2, 8]), random_floats(8, 8), random_floats(8))
    gelu = m.Mul(m.Mul(x, np.float32(0.5)), m.Add(m.Erf(m.Div(x, np.float32(2**0.5))), np.float32(1)))
    model = m.finish(m.Mul(gelu, m.Cast(m.input("mask", [2, 8], np.int64), to=1)))
    inputs = {"x": random_floats(2, 8), "mask": np.arange(16).reshape(2, 8) % 2}
    with ferrule.load(model, backend="nnapi", fallback=False, config=config) as session:
        assert_same(session.run(inputs), oracle(model)(inputs))
        assert session.stats()["programs_built"] == 1


def test_a_declined_composite_names_the_part_that_was_refused(pose):
    m = OnnxBuilder()
    model = m.finish(m.LayerNormalization(m.input("x", [2, 8]), random_floats(8), random_floats(8)))
    with pytest.raises(ferrule.UnsupportedOperator, match="for its part sqrt: standin-npu refused SQRT"):
        ferrule.load(model, backend="nnapi", fallback=False, config=pose(Pose(refuses="SQRT")).config())
