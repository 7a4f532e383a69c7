"""Free dimensions, and shapes and branches that depend on the data."""

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from ferrule import ops
from tests.core.support import ChoosyDevice, reference_runner, use_device
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats


def check_runs(model, input_sets, **options):
    """The number of traces that the runs took."""
    session, expected = ferrule.load(model, fallback=False, **options), oracle(model)
    for inputs in input_sets:
        assert_same(session.run(inputs), expected(inputs))
    return len(session._runner._traces)


def test_one_trace_serves_every_size_with_shapes_as_data():
    m = OnnxBuilder()
    x = m.input("x", ["rows", "columns"])
    columns = m.Gather(m.Shape(x), 1)
    positions = m.Cast(m.Range(0, columns, 1), to=TensorProto.FLOAT)
    scaled = m.Div(m.Add(x, positions), m.Sqrt(m.Cast(columns, to=TensorProto.FLOAT)))
    model = m.finish(m.Reshape(scaled, m.Unsqueeze(m.Size(x), [0])), m.Shape(x))
    assert check_runs(model, [{"x": random_floats(*shape)} for shape in [(2, 3), (5, 9), (4, 4), (7, 2)]]) == 1


def test_sizes_that_change_the_meaning_are_traced_again():
    m = OnnxBuilder()
    model = m.finish(m.Slice(m.Add(m.input("a", ["n"]), m.input("b", ["n"])), [1], [4]))
    sizes = [(3, 3), (9, 9), (1, 1), (0, 0), (2, 2), (5, 1), (1, 6), (4, 4)]
    check_runs(model, [{"a": random_floats(a), "b": random_floats(b, seed=1)} for a, b in sizes])


def test_sizes_that_do_not_fit_are_an_input_error_and_the_session_goes_on():
    m = OnnxBuilder()
    session = ferrule.load(m.finish(m.Add(m.input("a", ["n"]), m.input("b", ["m"]))))
    good = {"a": np.ones(3, np.float32), "b": np.ones(3, np.float32)}
    for _ in range(2):
        with pytest.raises(ferrule.InputError, match=r"'Add0'.*\(3,\), \(4,\).* do not broadcast"):
            session.run({**good, "b": np.ones(4, np.float32)})
        assert session.run(good)["Add0"].tolist() == [2, 2, 2]


def test_a_shape_given_as_an_input_needs_no_new_trace():
    m = OnnxBuilder()
    model = m.finish(m.Softmax(m.Reshape(m.input("x", [24]), m.input("shape", [2], np.int64))))
    shapes = [[2, 12], [4, 6], [8, 3], [2, 12]]
    assert check_runs(model, [{"x": random_floats(24), "shape": np.array(shape)} for shape in shapes]) == 1


def test_a_shape_computed_in_floats_leaves_one_program(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    x = m.Tanh(m.input("x", [1, 2, "h", "w"]))
    sizes = m.Floor(m.Mul(m.Cast(m.Shape(x), to=TensorProto.FLOAT), [1.0, 1.0, 1.5, 2.5]))
    model = m.finish(m.Resize(x, "", "", m.Cast(sizes, to=TensorProto.INT64), mode="linear"))
    assert check_runs(model, [{"x": random_floats(1, 2, n, n + 1)} for n in (3, 4, 9)]) == 1
    assert len(device.graphs) == 3


def test_scales_computed_in_halves_from_a_free_shape():
    """The tracer rounds each step to a half, and the optimised graph does not."""
    m = OnnxBuilder()
    x = m.input("x", [1, 1, "h", "w"])
    scales = m.Div(np.float16([1, 1, 8, 8]), m.Cast(m.Shape(x), to=TensorProto.FLOAT16))
    model = m.finish(m.Resize(x, "", m.Cast(scales, to=TensorProto.FLOAT)))
    check_runs(model, [{"x": random_floats(1, 1, n, n)} for n in (3, 4, 7, 3)])


@pytest.mark.parametrize("sizes", [(3, 2, 5), (5, 2)])
def test_arithmetic_on_a_shape_wraps_around(sizes):
    m = OnnxBuilder()
    shape = m.Shape(m.input("x", ["n"]))
    is_negative = m.Less(m.Cast(m.Mul(shape, [2**29]), to=TensorProto.INT32), np.int32([0]))
    check_runs(m.finish(is_negative, m.Mul(shape, [2**62])), [{"x": random_floats(n)} for n in sizes])


def test_a_run_that_starts_again_keeps_its_random_draws():
    m = OnnxBuilder()
    scaled = m.Mul(m.RandomUniform(shape=[2], seed=1.0), 2.0)
    session = ferrule.load(m.finish(scaled, m.NonZero(m.Greater(scaled, 1.4))))
    counts = set()
    for _ in range(40):
        draws, found = session.run({}).values()
        assert found[0].tolist() == np.flatnonzero(draws > 1.4).tolist()
        counts.add(found.size)
    assert len(counts) > 1


def test_a_convolution_over_no_channels_gives_its_bias():
    m = OnnxBuilder()
    model = m.finish(m.Conv(m.input("x", [1, 0, 1, 1]), random_floats(2, 0, 1, 1), [3.0, 4.0]))
    assert ferrule.load(model).run(random_floats(1, 0, 1, 1))["Conv0"].ravel().tolist() == [3, 4]


def test_a_count_that_depends_on_the_data():
    m = OnnxBuilder()
    x = m.input("x", [12])
    model = m.finish(m.ReduceSum(chosen := m.Exp(m.Gather(x, m.NonZero(m.Relu(x))))), chosen)
    inputs = [{"x": np.arange(12, dtype=np.float32) - first} for first in (5, 2, 11, 10, 8, 11, 5)]
    assert check_runs(model, inputs) == 1


def branching(condition):
    m, yes, no = OnnxBuilder(), OnnxBuilder("yes."), OnnxBuilder("no.")
    x = m.Tanh(m.input("x", ["n"]))
    branches = {"then_branch": yes.graph(yes.Concat(x, x, axis=0)), "else_branch": no.graph(no.Neg(x))}
    return m.finish(m.Exp(m.If(condition(m, x), **branches)))


def test_a_branch_on_computed_data():
    model = branching(lambda m, x: m.Greater(m.ReduceSum(x), 0.0))
    runs = [{"x": np.full(n, sign, np.float32)} for n, sign in [(3, 1), (3, -1), (4, 1), (3, 1), (5, -1), (3, -1)]]
    assert check_runs(model, runs) == 2


@pytest.mark.parametrize(
    "runs", [[(3, 1), (1, -1), (1, 1), (3, -1)], [(3, -1), (1, 1), (1, -1)], [(1, 1), (3, -1), (1, -1), (1, 1)]]
)
def test_traces_with_different_barriers_do_not_swap_their_results(runs):
    """The shape computed in floats is a barrier where n is a symbol, and a constant where n is 1."""

    def condition(m, x):
        shape = m.Cast(m.Floor(m.Cast(m.Shape(x), to=TensorProto.FLOAT)), to=TensorProto.INT64)
        return m.Greater(m.ReduceSum(m.Reshape(x, shape)), 0.0)

    check_runs(branching(condition), [{"x": np.full(n, sign, np.float32)} for n, sign in runs])


def test_an_empty_result_beside_a_full_one_reaches_no_backend():
    def function(x):
        results = [(x.dtype, x.shape), (x.dtype, [x.shape[0] - 3])]
        return [ops.reduce("sum", part) for part in ops.host(lambda a: [a, a[3:]], [x], results)]

    runner = reference_runner(function, 1)
    for n in (4, 5, 3):
        inputs = [np.ones(n, np.float32)]
        assert [total.item() for total in runner.run(inputs)] == [n, n - 3]
        assert all(value.size for graph in runner.graphs(inputs) for value in graph.inputs)
        assert [record.backend for record in runner.placement()].count("reference") == (1 if n == 3 else n - 3)


def test_an_inner_output_claims_no_size_that_only_the_first_run_had():
    m = OnnxBuilder()
    session = ferrule.load(m.finish(m.Exp(inner := m.Neg(m.input("x", ["n"])))), outputs=[inner])
    session.run(random_floats(1))
    assert (session.outputs[0].dtype, session.outputs[0].shape) == (np.float32, (None,))


def test_a_long_transform_does_not_reuse_the_matrix_of_a_short_one():
    m = OnnxBuilder()
    model = m.finish(m.DFT(m.input("x", [1, "n", 1])), opset=17)
    signals = [{"x": random_floats(1, n, 1)} for n in (8, 16, 4096)]
    assert check_runs(model, signals, config={"limits": {"tensor_bytes": 2**20}}) == 2


def test_the_size_limit_holds_for_a_later_range_that_no_backend_reads():
    runner = reference_runner(lambda count: [ops.arange(count.item())], 1)
    assert runner.run([np.array(3)])[0].tolist() == [0, 1, 2]
    with pytest.raises(ferrule.ModelError, match="tensor_bytes"):
        runner.run([np.array(2**61)])


def test_the_bound_on_pads_holds_for_sizes_after_the_first():
    def function(x, pad):
        weights = ops.tensor(np.ones((1, 1, 1), np.float32))
        return [ops.conv(x, weights, strides=[2**24], pads=[(pad.item(), 0)])]

    runner, x = reference_runner(function, 2), np.ones((1, 2, 1), np.float32)
    assert runner.run([x, np.array(2)])[0].tolist() == [[[0]]]
    with pytest.raises(ferrule.ModelError, match="past the most"):
        runner.run([x, np.array(2**24 + 1)])


def test_a_branch_on_an_input_joins_the_key_by_value():
    model = branching(lambda m, x: m.Equal(m.input("rate", [], np.int64), 16000))
    runs = [{"x": random_floats(3), "rate": np.array(rate)} for rate in (16000, 8000, 16000, 4000)]
    assert check_runs(model, runs) == 2


def test_plans_and_programs_stay_bounded(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    with ferrule.load(m.finish(m.Relu(m.input("x", ["n"]))), memory="low") as session:
        for n in range(2, 50):
            session.run(random_floats(n))
        assert session.stats()["plans"] == device.open_programs == 8
    assert device.open_programs == 0


def test_traces_stay_bounded():
    m = OnnxBuilder()
    model = m.finish(m.ReduceSum(m.Reshape(m.input("x", None), [-1])))
    assert check_runs(model, [{"x": np.ones((1,) * rank, np.float32)} for rank in (*range(20), 0)]) == 16


def test_the_size_limit_holds_for_sizes_after_the_first():
    m = OnnxBuilder()
    x = m.input("x", ["n"])
    session = ferrule.load(m.finish(m.Mul(m.Unsqueeze(x, [1]), x)), config={"limits": {"tensor_bytes": 4000}})
    session.run(random_floats(30))
    with pytest.raises(ferrule.ModelError, match="tensor_bytes"):
        session.run(random_floats(40))


def test_a_shape_in_the_data_that_does_not_fit_is_the_inputs_fault():
    m = OnnxBuilder()
    session = ferrule.load(m.finish(y := m.Reshape(m.input("x", [2, 4]), m.input("shape", [2], np.int64))))
    x = random_floats(2, 4)
    with pytest.raises(ferrule.InputError, match="values of the inputs"):
        session.run({"x": x, "shape": [3, 3]})
    np.testing.assert_array_equal(session.run({"x": x, "shape": [8, 1]})[y], x.reshape(8, 1))
