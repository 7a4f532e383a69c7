import numpy as np
import pytest

import ferrule
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats
from tests.stress.graph_maker import GraphMaker
from tests.stress.graph_oracle import GraphOracle
from tests.stress.random_graphs import check_graph
from tests.stress.shared_graphs import check_shared
from tests.support import sample_of


@pytest.mark.parametrize("seed", sample_of(range(500), every=4))
def test_cpu_and_reference_agree_with_onnxruntime(seed):
    check_graph(seed, ["reference", "cpu"])


@pytest.mark.parametrize("seed", sample_of(range(500, 560), every=31, slow_every=3))
def test_opencl_agrees_with_onnxruntime(seed, opencl):
    check_graph(seed, [opencl])


@pytest.mark.parametrize("seed", sample_of(range(1000, 1300), every=7))
def test_cpu_from_a_warm_cache_and_four_threads(seed, tmp_path):
    check_shared(seed, "cpu", tmp_path)


@pytest.mark.parametrize("seed", sample_of(range(2001, 2017), every=16, slow_every=3))
def test_opencl_from_a_warm_cache_and_four_threads(seed, opencl, tmp_path):
    check_shared(seed, opencl, tmp_path)


def test_a_transposed_convolution_of_nothing():
    m = OnnxBuilder()
    nothing = m.Slice(m.input("x", [1, 2, 1]), [1], [9], [2])
    model, inputs = (
        m.finish(m.ConvTranspose(nothing, random_floats(2, 3, 3), strides=[2])),
        {"x": random_floats(1, 2, 1)},
    )
    assert_same(ferrule.load(model).run(inputs), oracle(model)(inputs))


@pytest.mark.parametrize("wrong", ["steps", "floats"])
def test_the_check_sees_one_step_and_a_thousandth(wrong):
    maker = GraphMaker(0)
    maker.model.input("x", [4, 9])
    floats = maker.model.Exp(maker.on_grid("x", (np.float32(0.05), np.int8(3))))
    (steps,) = maker.grids
    model, x = maker.model.finish(floats, steps), random_floats(4, 9)
    judge, actual = GraphOracle(model, maker), oracle(model)({"x": x})
    judge.check(x, actual)
    if wrong == "steps":
        actual = {steps: actual[steps] + np.int8(1), floats: actual[floats] * np.exp(np.float32(0.05))}
    else:
        actual[floats] *= 1.001
    with pytest.raises(AssertionError):
        judge.check(x, actual)
