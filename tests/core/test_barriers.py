"""Sizes that come from the data need neither a new trace nor numpy for what comes before them."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from ferrule.kinds.base import ShapeError
from ferrule.ops.selection import steps_between
from ferrule.reference import ReferenceProgram
from ferrule.registry import devices
from tests.core.support import ChoosyDevice, reference_runner, use_device
from tests.core.test_dynamic import check_runs
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

COUNTS = [0, 1, 2, 5]


def picked_rows(m):
    x = m.input("x", [6, 4])
    return m.GatherND(x, m.Transpose(m.NonZero(m.input("mask", [6], np.bool_)))), x


AFTER_A_COUNT = {
    "product": lambda m, rows, x: m.Softmax(m.MatMul(rows, random_floats(4, 3))),
    "sum": lambda m, rows, x: m.ReduceSum(rows, [0]),
    "inner product": lambda m, rows, x: m.MatMul(m.Transpose(rows), rows),
    "concat": lambda m, rows, x: m.Exp(m.Concat(x, rows, axis=0)),
    "first two": lambda m, rows, x: m.Slice(rows, [0], [2]),
    "all but one": lambda m, rows, x: m.Slice(rows, [1], [2**63 - 1]),
    "reshape": lambda m, rows, x: m.Reshape(rows, m.Concat(m.Shape(rows, end=1), [2, 2], axis=0)),
    "convolution": lambda m, rows, x: m.Conv(m.Reshape(rows, [-1, 1, 2, 2]), random_floats(3, 1, 3, 3), pads=[1] * 4),
    "padded to six": lambda m, rows, x: m.Pad(rows, m.Concat([0, 0], m.Sub([6], m.Shape(rows, end=1)), [0], axis=0)),
}


@pytest.mark.parametrize("first", COUNTS)
@pytest.mark.parametrize("name", AFTER_A_COUNT)
def test_one_trace_serves_every_count_whichever_comes_first(name, first):
    m = OnnxBuilder()
    model = m.finish(AFTER_A_COUNT[name](m, *picked_rows(m)))
    runs = [{"x": random_floats(6, 4), "mask": np.arange(6) < count} for count in (first, *COUNTS, *COUNTS)]
    assert check_runs(model, runs) == 1


def test_experts_are_compiled_apart_and_never_see_an_empty_tensor(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    y = x = m.input("x", [6, 4])
    choice = m.input("choice", [6], np.int64)
    every_rows = [m.Transpose(m.NonZero(m.Equal(choice, expert))) for expert in range(5)]
    for expert, rows in enumerate(every_rows):
        y = m.ScatterND(y, rows, m.MatMul(m.GatherND(x, rows), random_floats(4, 4, seed=expert)), reduction="add")
    choices = np.random.default_rng(0).integers(0, 5, (60, 6))
    assert check_runs(m.finish(y), [{"x": random_floats(6, 4), "choice": row} for row in choices]) == 1
    products = [sum(node.kind == "matmul" for node in graph.nodes) for graph in device.graphs]
    assert max(products) == 1
    assert sum(products) <= 5 * 6
    assert all(value.size for graph in device.graphs for value in (*graph.inputs, *graph.producers))


def backbone(m):
    x = m.input("x", [1, 8, "h", "w"])
    for layer in range(3):
        x = m.Tanh(m.Conv(x, random_floats(8, 8, 3, 3, seed=layer) / 8, pads=[1] * 4))
    return x


def count_convolutions(device):
    return sum(node.kind == "conv" for graph in device.graphs for node in graph.nodes)


def test_what_comes_before_a_barrier_runs_on_the_backend_and_once(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    model = m.finish(m.NonZero(m.Greater(m.ReduceMax(backbone(m), [2, 3], keepdims=0), 0.5)))
    assert check_runs(model, [{"x": random_floats(1, 8, 64, 64)}]) == 1
    assert count_convolutions(device) == 3


def peaks_above(m, threshold):
    peaks = m.Reshape(m.ReduceMax(backbone(m), [2, 3], keepdims=0), [-1])
    return m.GatherND(peaks, m.Transpose(m.NonZero(m.Greater(peaks, threshold))))


@pytest.mark.parametrize("threshold", [-2.0, 2.0])
def test_a_large_backbone_runs_once_though_a_later_stage_reads_it(monkeypatch, threshold):
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    model = m.finish(m.Exp(peaks_above(m, threshold)))
    assert check_runs(model, [{"x": random_floats(1, 8, 128, 128)}]) == 1
    assert count_convolutions(device) == 3


AFTER_A_GUESS = {
    "a fixed count": lambda m, peaks: m.Reshape(peaks, [2, 4]),
    "a broadcast": lambda m, peaks: m.Add(peaks, random_floats(8)),
    "a computed length": lambda m, peaks: m.Range(0, m.Cast(m.ReduceSum(peaks, keepdims=0), to=TensorProto.INT64), 1),
    "another count": lambda m, peaks: m.NonZero(m.Less(peaks, 5.0)),
    "distinct values": lambda m, peaks: m.Unique(m.Round(peaks)),
    "the first ten": lambda m, peaks: m.TopK(peaks, m.Min(m.Shape(peaks), [10]), outputs=2)[0],
    "pairs": lambda m, peaks: m.Reshape(peaks, [-1, 2]),
}


@pytest.mark.parametrize("name", AFTER_A_GUESS)
def test_a_guessed_count_changes_no_result(name):
    m = OnnxBuilder()
    model, inputs = m.finish(AFTER_A_GUESS[name](m, peaks_above(m, -2.0))), {"x": random_floats(1, 8, 128, 128)}
    with ferrule.load(model) as session:
        assert_same(session.run(inputs), oracle(model)(inputs))


def test_a_count_of_zero_before_a_later_barrier_reaches_no_backend(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    rows = m.GatherND(m.input("table", [6, 4]), m.Transpose(m.NonZero(m.input("mask", [6], np.bool_))))
    peaks = m.Add(m.ReduceMax(backbone(m), [2, 3], keepdims=0), m.ReduceSum(m.Exp(rows), keepdims=0))
    inputs = {"x": random_floats(1, 8, 64, 64), "table": random_floats(6, 4), "mask": np.zeros(6, bool)}
    assert check_runs(m.finish(m.NonZero(m.Greater(peaks, 0.5))), [inputs]) == 1
    assert all(value.size for graph in device.graphs for value in (*graph.inputs, *graph.producers))


def test_many_barriers_do_not_each_compute_the_backbone(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    peaks = m.ReduceMax(backbone(m), [2, 3], keepdims=0)
    model = m.finish(*(m.NonZero(m.Greater(peaks, step / 10)) for step in range(8)))
    assert check_runs(model, [{"x": random_floats(1, 8, 64, 64)}]) == 1
    assert count_convolutions(device) <= 3 * 3


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
def test_one_trace_serves_every_computed_scale(mode, coordinates):
    m = OnnxBuilder()
    x = m.input("x", [1, 2, "h", "w"])
    scale = m.Div(16.0, m.Cast(m.Shape(x, start=2, end=3), to=TensorProto.FLOAT))
    scales = m.Concat([1.0, 1.0], scale, scale, axis=0)
    model = m.finish(m.Resize(x, "", scales, mode=mode, coordinate_transformation_mode=coordinates))
    assert check_runs(model, [{"x": random_floats(1, 2, height, 12)} for height in (7, 11, 13, 19, 23)]) == 1


def test_scales_as_an_input_that_are_ratios_or_are_wrong():
    m = OnnxBuilder()
    model = m.finish(m.Resize(m.input("x", [1, 1, 4, 6]), "", m.input("scales", [4]), mode="linear"))
    runs = [{"x": random_floats(1, 1, 4, 6), "scales": np.float32([1, 1, s, s])} for s in (2, 3, 0.5, 1.7, 1, 0.6)]
    assert check_runs(model, runs) == 3
    for wrong in (0, -1, np.nan, np.inf):
        with pytest.raises(ferrule.ModelError, match="positive and finite"):
            ferrule.load(model).run({**runs[0], "scales": np.float32([1, 1, wrong, 1])})


def test_lengths_in_the_data_may_be_short_or_past_the_end():
    m = OnnxBuilder()
    x, lengths = m.input("x", [5]), m.Cast(m.input("lengths", [3]), to=TensorProto.INT64)
    model = m.finish(*(m.Exp(m.Slice(x, [0], m.Slice(lengths, [at], [at + 1]))) for at in range(3)))
    runs = [{"x": random_floats(5), "lengths": np.float32(ends)} for ends in itertools.product([0, 1, 3, 9], repeat=3)]
    assert check_runs(model, runs) == 1


def test_many_inputs_that_may_be_empty_stop_needing_traces():
    m = OnnxBuilder()
    model = m.finish(m.Sum(*(m.ReduceSum(m.Exp(m.input(name, [None, 2])), [0]) for name in "abcd")))
    sizes = itertools.product([0, 1, 3], repeat=4)
    assert check_runs(model, [{name: random_floats(n, 2) for name, n in zip("abcd", row)} for row in sizes]) <= 13


def test_tensors_that_follow_from_sizes_are_kept_within_a_bound_in_bytes():
    m = OnnxBuilder()
    x = m.input("x", ["n"])
    model = m.finish(m.Where(m.Less(m.Range(0, m.Squeeze(m.Shape(x)), 1), 5000), x, 0.0))
    session, expected, held = ferrule.load(model), oracle(model), []
    for size in range(500_000, 500_010):
        inputs = {"x": np.ones(size, np.float32)}
        assert_same(session.run(inputs), expected(inputs))
        held.append(session.stats()["memory_bytes"])
    assert held[0] >= 8 * 500_000
    assert max(held) - held[0] <= 2**24


def test_a_short_mask_of_fixed_size_needs_no_trace_for_each_length():
    m = OnnxBuilder()
    length = m.Shape(m.input("x", ["n"]))
    model = m.finish(m.Less(np.arange(77), length), m.Min(np.arange(77), length))
    assert check_runs(model, [{"x": random_floats(n)} for n in range(2, 30)]) == 1


def test_counts_that_are_each_capped_need_no_trace_for_each_combination():
    m = OnnxBuilder()
    found = [m.Compress(m.input(name, [6]), m.Greater(name, 0.0)) for name in "abc"]
    model = m.finish(*(m.TopK(scores, m.Min(m.Shape(scores), [3]), outputs=2)[0] for scores in found))
    runs = [dict(zip("abc", random_floats(3, 6, seed=seed))) for seed in range(30)]
    assert check_runs(model, runs) == 1


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_one_trace_serves_every_computed_region(mode):
    m = OnnxBuilder()
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    model = m.finish(m.Resize(m.input("x", [1, 2, 9, 11]), m.input("roi", [8]), "", [1, 2, 4, 5], mode=mode, **options))
    boxes = [*np.random.default_rng(0).uniform(-0.2, 1.2, (12, 4)), (0, 0, 1, 1)]
    regions = [
        np.float32([0, 0, top, left, 1, 1, bottom, right]) for top, left, bottom, right in [*boxes, (0, 0, 1, 1)]
    ]
    assert check_runs(model, [{"x": random_floats(1, 2, 9, 11), "roi": region} for region in regions]) == 1


def test_one_trace_serves_every_range_of_floats():
    runner = reference_runner(lambda *bounds: [steps_between(*bounds)], 3)
    for bounds in [(0, 3, 0.5), (1, 2.2, 0.25), (5, 1, -1), (2, 1, 1), (0, 0.1, 1)]:
        (steps,) = runner.run([np.array(bound, np.float32) for bound in bounds])
        np.testing.assert_array_equal(steps, np.arange(*bounds))
    assert len(runner._traces) == 1
    for bounds in [(0, 1, 0), (1, 0, 0), (1, 1, 0), (0, np.inf, 1), (0, np.nan, 1)]:
        with pytest.raises(ShapeError, match="finite"):
            runner.run([np.array(bound, np.float32) for bound in bounds])


def test_a_backbone_that_reads_a_few_tokens_runs_on_the_backend():
    m = OnnxBuilder()
    hidden = m.MatMul(m.Gather(random_floats(50, 64), m.input("tokens", [4], np.int64)), random_floats(64, 64))
    length = m.ArgMax(m.ReduceSum(hidden, [0], keepdims=0))
    model = m.finish(m.Slice(hidden, [0], length, [1]))
    with ferrule.load(model) as session:
        for first in range(5):
            tokens = {"tokens": np.arange(first, first + 4)}
            assert_same(session.run(tokens), oracle(model)(tokens))
        assert [record.backend for record in session.placement() if record.op == "matmul"] == ["cpu"]


def test_programs_for_each_size_count_towards_that_bound(monkeypatch):
    monkeypatch.setattr(ReferenceProgram, "memory_bytes", 2**22)
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    session = ferrule.load(m.finish(m.Exp(m.input("x", ["n"]))))
    for size in range(2, 12):
        session.run(random_floats(size))
    assert device.open_programs == 4
    assert session.stats()["memory_bytes"] == 2**24


@pytest.mark.parametrize("asks_the_count", [False, True])
def test_experts_behind_branches_stop_needing_traces(asks_the_count):
    m = OnnxBuilder()
    y = x = m.input("x", ["n", 4])
    choice = m.input("choice", ["n"], np.int64)
    for expert in range(8):
        is_chosen = m.Equal(choice, expert)
        rows = m.Transpose(m.NonZero(is_chosen))
        count = m.Size(rows) if asks_the_count else m.ReduceSum(m.Cast(is_chosen, to=TensorProto.INT64))
        weights = m.constant(random_floats(4, 4, seed=expert))
        used, idle = OnnxBuilder(f"used{expert}"), OnnxBuilder(f"idle{expert}")
        added = used.ScatterND(y, rows, used.MatMul(used.GatherND(x, rows), weights), reduction="add")
        y = m.If(m.Greater(count, 0), then_branch=used.graph(added), else_branch=idle.graph(idle.Identity(y)))
    model = m.finish(m.Tanh(y))
    session, expected, traces = ferrule.load(model), oracle(model), []
    for seed in range(40):
        rows = 5 + seed % 3
        inputs = {"x": random_floats(rows, 4), "choice": np.random.default_rng(seed).integers(0, 8, rows)}
        assert_same(session.run(inputs), expected(inputs))
        traces.append(session._runner._traces)
    assert traces[10] is traces[-1]


def test_pieces_whose_sizes_are_data_are_compiled_apart(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    pieces = m.Split(m.input("x", [6, 4]), m.Cast(m.input("counts", [6]), to=TensorProto.INT64), outputs=6)
    model = m.finish(*(m.MatMul(piece, random_floats(4, 4, seed=at)) for at, piece in enumerate(pieces)))
    counts = np.random.default_rng(0).multinomial(6, [1 / 6] * 6, 30)
    assert check_runs(model, [{"x": random_floats(6, 4), "counts": np.float32(row)} for row in counts]) == 1
    assert max(sum(node.kind == "matmul" for node in graph.nodes) for graph in device.graphs) == 1


def test_one_trace_pads_a_table_or_crops_it():
    m = OnnxBuilder()
    excess = m.Sub(m.Shape(m.input("x", ["n"])), [5])
    model = m.finish(m.Pad(random_floats(9, 3), m.Concat(excess, [0], excess, [0], axis=0)))
    assert check_runs(model, [{"x": random_floats(n)} for n in (20, 5, 4, 2, 6)]) == 1


@pytest.mark.parametrize("fallback", [False, True])
def test_a_device_builds_nothing_for_a_probe_of_free_sizes_if_the_cpu_may_help(monkeypatch, fallback):
    device = ChoosyDevice()
    device.takes_sizes = True
    device.compile_range = lambda graph, symbols: pytest.fail("nothing is run")
    open_preferred = devices.open_preferred
    monkeypatch.setattr(
        devices, "open_preferred", lambda s: open_preferred(s) if s.backend == ("cpu",) else {"choosy": device}
    )
    m = OnnxBuilder()
    model = m.finish(m.NonZero(m.Greater(backbone(m), 0.5)))
    session = ferrule.load(model, backend="reference", fallback=fallback)
    assert session._graphs({"x": (1, 8, 64, 64)})
    assert count_convolutions(device) == (0 if fallback else 3)
    assert list(session._devices.opened) == ["choosy"]
