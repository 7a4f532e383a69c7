"""Past a limit the refusal is clear, names the setting, and comes before the memory or the time is spent."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
from tests.onnx_builder import OnnxBuilder

UNDER_A_CAP = """
import resource, sys, ferrule
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
try:
    ferrule.load(sys.stdin.buffer.read(), threads=1).run([[[1.0, 2.0]]])
except ferrule.FerruleError as error:
    print(error)
"""


def nested_branches(m, x, depth):
    if not depth:
        return m.Neg(x)
    yes, no = OnnxBuilder(f"yes{depth}."), OnnxBuilder(f"no{depth}.")
    return m.If(True, then_branch=yes.graph(nested_branches(yes, x, depth - 1)), else_branch=no.graph(no.Abs(x)))


def endless_loop(m, x):
    body = OnnxBuilder("body.")
    body.input("trip", [], np.int64)
    graph = body.graph(body.Identity(body.input("go", [], bool)), body.Neg(body.input("carried", [1, 1, 2])))
    return m.Loop("", True, x, body=graph)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m, x: m.Expand(x, [2**40, 2**40, 2]), "tensor_bytes"),
        (lambda m, x: m.Add(m.Exp(m.ConstantOfShape([2**40, 1])), x), "tensor_bytes"),
        (lambda m, x: m.Add(m.Cast(m.Range(0, 2**50, 1), to=TensorProto.FLOAT), m.ReduceSum(x)), "tensor_bytes"),
        (lambda m, x: m.Pad(x, [0, 0, 0, 2**62, 2**62, 2**62]), "tensor_bytes"),
        (lambda m, x: m.MaxPool(x, kernel_shape=[2**40], pads=[2**40 - 1] * 2, strides=[2**40]), "past the most"),
        (lambda m, x: m.Add(m.Exp(m.ConstantOfShape([2**30, 1])), x), "not enough memory"),
        (lambda m, x: m.ReduceSum(m.Exp(m.Expand(x, [2**15, 2**15, 2]))), "memory"),
    ],
)
def test_a_small_file_cannot_ask_for_the_world(build, message):
    m = OnnxBuilder()
    model = m.finish(build(m, m.input("x", [1, 1, 2])))
    result = subprocess.run([sys.executable, "-c", UNDER_A_CAP], input=model, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert message in result.stdout.decode()


@pytest.mark.parametrize(
    ("build", "limit", "low"),
    [
        (lambda m, x: m.Tile(x, [9, 9, 9]), "tensor_bytes", 1000),
        (lambda m, x: m.Sum(*(m.Exp(x) for _ in range(30))), "nodes", 40),
        (lambda m, x: nested_branches(m, x, 5), "nesting", 3),
    ],
)
def test_each_limit_is_a_setting(build, limit, low):
    m = OnnxBuilder()
    model = m.finish(build(m, m.input("x", [1, 1, 2])))
    with pytest.raises(ferrule.ModelError, match=limit):
        ferrule.load(model, config={"limits": {limit: low}})
    assert ferrule.load(model).run([[[1.0, 2.0]]])


def test_an_endless_loop_ends():
    m = OnnxBuilder()
    model = m.finish(endless_loop(m, m.input("x", [1, 1, 2])))
    with pytest.raises(ferrule.FerruleError, match="loop_trips"):
        ferrule.load(model, config={"limits": {"loop_trips": 1000}}).run([[[1.0, 2.0]]])


def test_functions_that_multiply_each_other_stop_at_the_node_limit():
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("own", 1)]

    def twice(depth):
        operator, domain = (f"F{depth - 1}", "own") if depth else ("Identity", "")
        nodes = [helper.make_node(operator, [a], [b], domain=domain) for a, b in ("xh", "hy")]
        return helper.make_function("own", f"F{depth}", ["x"], ["y"], nodes, opsets)

    m = OnnxBuilder()
    m.nodes.append(helper.make_node("F40", [m.input("x", [2])], ["y"], domain="own"))
    model = helper.make_model(m.graph("y"), opset_imports=opsets, functions=[*map(twice, range(41))])
    with pytest.raises(ferrule.ModelError, match="nodes"):
        ferrule.load(model.SerializeToString(), config={"limits": {"nodes": 5000}})
