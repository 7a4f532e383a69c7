"""Half-precision weights reach the backends that want them so, and the others get float32."""

import numpy as np
import pytest

import ferrule
from tests.core.support import ChoosyDevice, node_counts, use_device
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

FLOAT = 1  # ONNX's number for float32


def widened(m, *shape):
    return m.Cast(random_floats(*shape).astype(np.float16), to=FLOAT)


def stored_dtypes(device):
    """Of each large constant's data, by the kind of node that reads it."""
    nodes = [node for graph in device.graphs for node in graph.nodes]
    large = [(node, value) for node in nodes for value in node.inputs if value.data is not None and value.size > 1000]
    assert all(value.dtype == np.float32 for _, value in large)
    return {node.kind: value.data.dtype.name for node, value in large}


@pytest.mark.parametrize(("takes_narrow", "expected"), [(True, "float16"), (False, "float32")])
def test_weights_stay_narrow_only_for_a_device_that_asks(monkeypatch, takes_narrow, expected):
    m = OnnxBuilder()
    rows = m.Gather(widened(m, 100, 80), m.input("ids", [70], np.int64))
    product = m.Mul(m.MatMul(rows, m.Transpose(widened(m, 90, 80))), 0.3)
    model, inputs = m.finish(m.Div(product, widened(m, 70, 90))), {"ids": np.arange(70)}
    device = use_device(monkeypatch, ChoosyDevice())
    device.takes_narrow_constants = takes_narrow
    assert_same(ferrule.load(model).run(inputs), oracle(model)(inputs))
    assert stored_dtypes(device) == {"gather": expected, "matmul": expected, "map": "float32"}


def test_a_float16_model_keeps_its_weights(monkeypatch):
    m = OnnxBuilder()
    x, w = random_floats(2, 80).astype(np.float16), random_floats(80, 90).astype(np.float16)
    model = m.finish(m.MatMul(m.input("x", [2, 80], np.float16), w))
    device = use_device(monkeypatch, ChoosyDevice())
    device.takes_narrow_constants = True
    (y,) = ferrule.load(model).run({"x": x}).values()
    np.testing.assert_array_equal(y, (x.astype(np.float32) @ w.astype(np.float32)).astype(np.float16))
    assert stored_dtypes(device) == {"matmul": "float16"}


def test_batch_norm_folds_into_narrow_weights_in_float32():
    m = OnnxBuilder()
    y = m.Conv(m.input("x", [1, 24, 5, 5]), widened(m, 20, 24, 3, 3))
    statistics = [np.abs(random_floats(20, seed=seed)) + 0.5 for seed in range(4)]
    model, inputs = m.finish(m.BatchNormalization(y, *statistics)), {"x": random_floats(1, 24, 5, 5)}
    session = ferrule.load(model)
    assert_same(session.run(inputs), oracle(model)(inputs), 1e-5)
    assert set(node_counts(session)) == {"conv", "transpose"}


def test_a_narrow_constant_is_float32_wherever_else_it_goes():
    m = OnnxBuilder()
    constant, x = widened(m, 70, 90), m.input("x", [70, 90])
    results = [m.Identity(constant), m.Exp(constant), m.Concat(constant, x, axis=0), m.Slice(constant, [1], [3])]
    model, inputs = m.finish(*results, m.NonZero(constant), m.Add(x, constant)), {"x": random_floats(70, 90)}
    assert_same(ferrule.load(model).run(inputs), oracle(model)(inputs), 1e-6)
