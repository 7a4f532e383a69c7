"""Ordinary networks have no layer that must be exact, and so keep every fast method."""

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from tests.core.support import ChoosyDevice, node_counts, use_device
from tests.onnx_builder import OnnxBuilder, random_floats

WIDTH = 32
IMAGE, TOKENS = [1, WIDTH, "height", "width"], [2, "tokens", WIDTH]


def session_of(build, shape, **options):
    m = OnnxBuilder()
    return ferrule.load(m.finish(build(m, m.input("x", shape))), **options)


def sized(shape):
    return [16 if isinstance(size, str) else size for size in shape]


def exact_layers(session, shape):
    nodes = [node for graph in session._graphs({"x": sized(shape)}) for node in graph.nodes]
    return [node.name for node in nodes if node.exact and node.kind in ("conv", "matmul")]


def trained(m, *shape):
    return random_floats(*shape, seed=len(m.nodes)) / 10


def conv(m, x, bias=False):
    return m.Conv(x, trained(m, WIDTH, WIDTH, 3, 3), *[trained(m, WIDTH)] * bias, pads=[1] * 4)


def resnet(m, x):
    def layer(y):
        scale, bias, mean, variance = trained(m, 4, WIDTH)
        return m.BatchNormalization(conv(m, y), scale, bias, mean, 1 + np.abs(variance))

    for _ in range(2):
        x = m.Relu(m.Add(x, layer(m.Relu(layer(x)))))
    return x


ENDS = {
    "features": lambda m, y: y,
    "threshold": lambda m, y: m.NonZero(m.Greater(m.Sigmoid(conv(m, y, bias=True)), 0.7)),
    "logits": lambda m, y: m.Greater(y, 0.0),
    "classes": lambda m, y: m.ArgMax(m.Softmax(y, axis=1), axis=1),
    "embedding": lambda m, y: m.Div(y, m.Max(m.ReduceL2(y, [1]), 1e-12)),
    "picture": lambda m, y: m.Cast(m.Round(m.Clip(m.Mul(y, 255.0), 0.0, 255.0)), to=TensorProto.UINT8),
}


@pytest.mark.parametrize("end", ENDS)
def test_a_residual_network_keeps_winograd_and_its_folding(end):
    session = session_of(lambda m, x: ENDS[end](m, resnet(m, x)), IMAGE, backend="cpu")
    assert exact_layers(session, IMAGE) == []
    steps = session.profile({"x": random_floats(1, WIDTH, 32, 32)})
    assert {step.kernel for step in steps if step.op == "conv"} <= {"winograd", "winograd_lean"}
    assert node_counts(session, {"x": sized(IMAGE)})["add"] == 2


@pytest.mark.parametrize("bias", [False, True])
def test_a_transformer_keeps_its_norms_and_attention(bias):
    def norm(m, x):
        x = m.Sub(x, m.ReduceMean(x, [-1])) if bias else x
        spread = m.Sqrt(m.Add(m.ReduceMean(m.Pow(x, 2.0), [-1]), 1e-12))
        return m.Div(x, spread) if bias else m.Mul(x, m.Div(1.0, spread))

    def dense(m, x):
        y = m.MatMul(x, trained(m, WIDTH, WIDTH))
        return m.Add(y, trained(m, WIDTH)) if bias else y

    def build(m, x):
        for _ in range(2):
            y = norm(m, x)
            scores = m.Div(m.MatMul(dense(m, y), m.Transpose(dense(m, y), perm=[0, 2, 1])), 5.7)
            x = m.Add(x, dense(m, m.MatMul(m.Softmax(scores), dense(m, y))))
        return m.Log(m.Softmax(dense(m, norm(m, x))))

    session = session_of(build, TOKENS, backend="reference")
    counts = node_counts(session, {"x": sized(TOKENS)})
    assert (counts["norm"], counts["attention"]) == (3, 2)
    assert exact_layers(session, TOKENS) == []


def test_rounding_reaches_one_layer_of_a_network_without_biases():
    session = session_of(lambda m, x: m.Round(conv(m, m.Relu(conv(m, x)))), IMAGE, backend="reference")
    assert exact_layers(session, IMAGE) == ["Conv2"]


def test_a_divisor_that_is_clear_of_zero_marks_nothing():
    def build(m, x):
        y = conv(m, x)
        return m.Div(y, m.Add(m.Exp(m.Neg(y)), 1.0))

    assert exact_layers(session_of(build, IMAGE, backend="reference"), IMAGE) == []


def test_the_mark_reaches_a_backend_that_does_not_see_the_reader(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice(accepts=lambda node: node.kind == "conv"))
    with pytest.warns(ferrule.FallbackWarning):
        session_of(lambda m, x: m.Floor(conv(m, x)), IMAGE).run({"x": random_floats(*sized(IMAGE))})
    assert [node.exact for graph in device.graphs for node in graph.nodes] == [True]
