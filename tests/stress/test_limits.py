"""Past a limit the refusal is clear, names the setting, and comes before the memory or the time is spent."""

import cProfile
import json
import pstats
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
from tests.onnx_builder import OnnxBuilder, assert_same

UNDER_A_CAP = """
import json, resource, sys, ferrule
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
try:
    ferrule.load(sys.stdin.buffer.read(), threads=1, config={"limits": json.loads(sys.argv[1])}).run([[[1.0, 2.0]]])
    print("ran")
except ferrule.FerruleError as error:
    print(error)
"""


def outcome_under_a_cap(model, **limits):
    result = subprocess.run([sys.executable, "-c", UNDER_A_CAP, json.dumps(limits)], input=model, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert len(result.stdout) < 1000, "too long to read"
    return result.stdout.decode()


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
    assert message in outcome_under_a_cap(m.finish(build(m, m.input("x", [1, 1, 2]))))


def squared_sizes(m, x):
    one = m.Sub(m.Shape(x, start=2), 1)
    for _ in range(60):
        one = m.Mul(one, one)
    return m.Expand(x, one)


def nested_divisions_of_a_size(m, x):
    size = m.Shape(x, start=2)
    for _ in range(400):
        size = m.Div(m.Mul(size, 5), 4)
    return m.Add(x, m.Cast(size, to=TensorProto.FLOAT))


def many_paths_to_a_quantised_tensor(m, x):
    x = m.DequantizeLinear(m.QuantizeLinear(x, 0.1), 0.1)
    for _ in range(4):
        x = m.Slice(m.Concat(*[x] * 200, axis=0), [0], [1], [0])
    return m.QuantizeLinear(x, 0.1)


def sizes_of_many_pieces(m, x):
    sizes = m.Expand(m.Cast(m.ReduceMin(x, keepdims=0), to=TensorProto.INT64), [500_000])
    return m.Reshape(x, sizes)


@pytest.mark.parametrize(
    ("build", "outcome"),
    [
        (squared_sizes, "ran"),
        (nested_divisions_of_a_size, "too deeply"),
        (many_paths_to_a_quantised_tensor, "ran"),
        (sizes_of_many_pieces, "cannot reshape"),
    ],
)
def test_a_small_file_cannot_keep_the_tracer_busy(build, outcome):
    m = OnnxBuilder()
    assert outcome in outcome_under_a_cap(m.finish(build(m, m.input("x", [1, 1, "n"]))))


def wide_early_stage(m, x):
    """A shape that is found through a tensor of n * n numbers, from sizes alone."""
    positions = m.Range(0, m.Gather(m.Shape(x), 0), 1)
    largest = m.ReduceMax(m.Add(positions, m.Unsqueeze(positions, [1])))
    return m.Expand(m.ReduceSum(x), m.Reshape(largest, [1]))


def wide_host_node(m, x):
    whole_image = np.float32([[0, 0, 0, 1, 1]])
    return m.MaxRoiPool(m.Reshape(x, [1, -1, 1, 1]), whole_image, pooled_shape=[10, 10])


def wide_open_ended_node(m, x):
    return m.NonZero(m.Reshape(x, [-1, *[1] * 30]))


@pytest.mark.parametrize("build", [wide_early_stage, wide_host_node, wide_open_ended_node])
def test_the_limit_on_tensors_holds_for_later_sizes_in_python(build):
    m = OnnxBuilder()
    session = ferrule.load(m.finish(build(m, m.input("x", ["n"]))), config={"limits": {"tensor_bytes": 4000}})
    small = session.run(np.ones(3, np.float32))
    with pytest.raises(ferrule.ModelError, match="tensor_bytes"):
        session.run(np.ones(100, np.float32))
    assert_same(session.run(np.ones(3, np.float32)), small)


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


def chain_of_computed_shapes(m, x, length):
    x = m.Reshape(x, [-1])
    for _ in range(length):
        x = m.Reshape(m.Gather(x, m.NonZero(x)), [-1])
    return x


def chain_of_computed_branches(m, x, length):
    for link in range(length):
        yes, no = OnnxBuilder(f"yes{link}."), OnnxBuilder(f"no{link}.")
        is_positive = m.Greater(m.ReduceSum(x, keepdims=0), 0.0)
        x = m.If(is_positive, then_branch=yes.graph(yes.Neg(x)), else_branch=no.graph(no.Abs(x)))
    return x


def chain_model(chain, length):
    m = OnnxBuilder()
    return m.finish(chain(m, m.input("x", [1, 1, 2]), length))


@pytest.mark.slow
@pytest.mark.parametrize("chain", [chain_of_computed_shapes, chain_of_computed_branches])
def test_barriers_stop_at_the_default_limit(chain):
    assert "`barriers`" in outcome_under_a_cap(chain_model(chain, 5000))


@pytest.mark.parametrize("chain", [chain_of_computed_shapes, chain_of_computed_branches])
def test_barriers_stop_at_a_limit_that_is_a_setting(chain):
    assert "`barriers`" in outcome_under_a_cap(chain_model(chain, 6), barriers=5)
    assert "ran" in outcome_under_a_cap(chain_model(chain, 6), barriers=6)


@pytest.mark.parametrize("chain", [chain_of_computed_shapes, chain_of_computed_branches])
def test_each_barrier_adds_the_same_work(chain):
    def python_calls(length):
        model = chain_model(chain, length)
        with cProfile.Profile() as profile:
            (result,) = ferrule.load(model).run([[[1.0, 2.0]]]).values()
        assert result.ravel().tolist() == [1, 2]
        return pstats.Stats(profile).total_calls

    python_calls(2)  # imports
    assert python_calls(300) < 10.5 * python_calls(30)


def test_an_endless_loop_ends():
    m = OnnxBuilder()
    model = m.finish(endless_loop(m, m.input("x", [1, 1, 2])))
    assert "loop_trips" in outcome_under_a_cap(model, loop_trips=50_000)


@pytest.mark.parametrize(("calls", "levels", "limit"), [(2, 40, "nodes"), (1, 5000, "nesting")])
def test_functions_that_call_each_other_stop_at_the_default_limits(calls, levels, limit):
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("own", 1)]

    def function(level):
        operator, domain = (f"F{level - 1}", "own") if level else ("Identity", "")
        nodes = [helper.make_node(operator, [f"t{n}"], [f"t{n + 1}"], domain=domain) for n in range(calls)]
        return helper.make_function("own", f"F{level}", ["t0"], [f"t{calls}"], nodes, opsets)

    m = OnnxBuilder()
    m.nodes.append(helper.make_node(f"F{levels}", [m.input("x", [1, 1, 2])], ["y"], domain="own"))
    model = helper.make_model(m.graph("y"), opset_imports=opsets, functions=[*map(function, range(levels + 1))])
    assert f"`{limit}`" in outcome_under_a_cap(model.SerializeToString())


def test_the_parts_of_a_composite_count_against_the_limit_on_nodes():
    """No backend has a float64 RNN, so each of its steps becomes nodes."""
    m = OnnxBuilder()
    steps = m.Expand(m.Cast(m.input("x", [1, 1, 2]), to=TensorProto.DOUBLE), [10**7, 1, 2])
    model = m.finish(m.RNN(steps, np.ones((1, 1, 2)), np.ones((1, 1, 1)), hidden_size=1))
    assert "`nodes`" in outcome_under_a_cap(model, nodes=5000)
