"""If, Loop, Scan, sequences and functions."""

import itertools
import tracemalloc

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx.helper import make_node as node

from ferrule import InputError, ModelError
from ferrule.readers.onnx.operators import control
from ferrule.runtime.runner import LoopBody
from tests.readers.onnx_format.graphs import Draw, assert_model_agrees, graph, info, load, model

INT, FLAG = np.array(0), np.array(True)


def floats(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape or None)


@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"], indirect=True)
def test_a_branch_follows_computed_data_and_may_change_the_shape(backend):
    doubled = graph([node("Concat", ["x", "x"], ["a"], axis=0)], [], [floats("a")])
    scaled = graph([node("Mul", ["x", "w"], ["b"])], [], [floats("b")])
    nodes = [
        node("ReduceSum", ["x"], ["total"], keepdims=0),
        node("Greater", ["total", "w"], ["large"]),
        node("If", ["large"], ["chosen"], then_branch=doubled, else_branch=scaled),
        node("Neg", ["chosen"], ["y"]),
    ]
    built = model(nodes, [floats("x", "n")], ["y"], {"w": np.float32(3)})
    assert_model_agrees(built, *({"x": np.ones(n, np.float32)} for n in (2, 5, 3, 6)), backend=backend)


def loop_model(count, weights):
    """Multiplies a state by a weight of the outer graph until it grows past a bound, and collects each state."""
    body = graph(
        [
            node("MatMul", ["state", "w"], ["product"]),
            node("Add", ["product", "x"], ["next"]),
            node("ReduceMax", ["next"], ["peak"], keepdims=0),
            node("Less", ["peak", "bound"], ["small"]) if "bound" in weights else node("Identity", ["go"], ["small"]),
            node("Identity", ["next"], ["seen"]),
        ],
        [info("trip", INT), info("go", FLAG), floats("state", 2, 3)],
        [info("small", FLAG), floats("next", 2, 3), floats("seen", 2, 3)],
    )
    inputs = [floats("x", 2, 3), *([info("count", INT)] if count and count not in weights else [])]
    loop = node("Loop", [count, "yes", "x"], ["last", "all"], "loop", body=body)
    return model([loop], inputs, ["last", "all"], {"w": np.eye(3, dtype=np.float32), "yes": FLAG, **weights})


X = np.ones((2, 3), np.float32)


def test_a_loop_of_given_length(backend):
    assert_model_agrees(
        loop_model("count", {}), *({"x": X, "count": np.array(n)} for n in (3, 0, 1, 7)), backend=backend
    )


@pytest.mark.parametrize("count", [{}, {"count": 4}])
@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"], indirect=True)
def test_a_loop_that_ends_itself(count, backend):
    built = loop_model("count" if count else "", {"bound": np.float32(9), **count})
    assert_model_agrees(built, {"x": X}, {"x": X * 4}, {"x": X / 2}, backend=backend)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_what_a_loop_gives_belongs_to_the_caller(count):
    built = loop_model("count", {})
    built.graph.node.extend([node("Identity", ["last"], ["again"]), node("Flatten", ["all"], ["flat"], axis=3)])
    built.graph.output.extend([floats("again"), floats("flat")])
    session, feeds = load(built), {"x": X.copy(), "count": np.array(count)}
    arrays = [feeds["x"], *(array for _ in range(3) for array in session.run(feeds).values())]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))


def test_what_a_loop_collects_is_not_copied_for_the_caller():
    session, feeds = load(loop_model("count", {})), {"x": X, "count": np.array(20_000)}
    session.run(feeds)
    tracemalloc.start()
    try:
        size = session.run(feeds)["all"].nbytes
        assert size < tracemalloc.get_traced_memory()[1] < 1.5 * size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("count", "on_host"), [(5, False), (500, True)])
def test_only_short_loops_are_unrolled(count, on_host):
    built = loop_model("count", {"count": count})
    assert_model_agrees(built, {"x": X})
    session = load(built)
    session.run(X)
    assert any(record.op == "host" for record in session.placement()) == on_host
    assert session.stats()["plans"] <= 3


@pytest.mark.parametrize("count", [0, 3])
def test_a_loop_that_carries_its_weights_packs_them_once(count, backend):
    body = graph(
        [
            node("MatMul", ["state", "held"], ["product"]),
            node("Add", ["product", "added"], ["next"]),
            node("Identity", ["added"], ["same"]),
        ],
        [info("trip", INT), info("go", FLAG), floats("held", 3, 3), floats("state", 2, 3), floats("added", 2, 3)],
        [info("go", FLAG), floats("held", 3, 3), floats("next", 2, 3), floats("same", 2, 3)],
    )
    loop = node("Loop", ["count", "yes", "w", "x", "x"], ["a", "b", "c"], body=body)
    feeds = {"x": Draw(0).floats(2, 3), "count": np.array(count)}
    built = model([loop], feeds, "abc", {"w": Draw(1).floats(3, 3), "yes": FLAG})
    assert_model_agrees(built, feeds, backend=backend)
    with load(built, backend) as session:
        session.run(feeds)
        (host,) = [each for graph in session._graphs() for each in graph.nodes if each.kind == "host"]
    assert [value.shape for value in host.outputs] == [(2, 3)]
    assert (3, 3) not in [value.shape for value in host.inputs]


def test_an_endless_loop_stops_at_the_limit_and_the_session_goes_on():
    session = load(loop_model("", {"bound": np.float32(9)}), config={"limits": {"loop_trips": 50}})
    with pytest.raises(InputError, match="loop_trips"):
        session.run(-X)
    assert session.run(X)["last"].max() == 9


def test_a_loop_appends_to_a_sequence_and_grows_a_tensor(backend):
    sequence = helper.make_tensor_sequence_value_info
    body = graph(
        [
            node("Concat", ["grown", "x"], ["longer"], axis=0),
            node("SequenceInsert", ["items", "longer"], ["more"]),
            node("Identity", ["go"], ["again"]),
        ],
        [info("trip", INT), info("go", FLAG), sequence("items", TensorProto.FLOAT, None), floats("grown")],
        [info("again", FLAG), sequence("more", TensorProto.FLOAT, None), floats("longer")],
    )
    nodes = [
        node("SequenceEmpty", [], ["none"]),
        node("Loop", ["count", "", "none", "x"], ["list", "last"], body=body),
        node("SequenceErase", ["list", "zero"], ["rest"]),
        node("SequenceAt", ["rest", "zero"], ["second"]),
        node("ConcatFromSequence", ["rest"], ["joined"], axis=0),
    ]
    built = model(nodes, {"x": X, "count": INT}, ["last", "second", "joined"], {"zero": 0})
    assert_model_agrees(built, *({"x": Draw(n).floats(2, 3), "count": np.array(n)} for n in (2, 5)), backend=backend)


def test_a_known_sequence_costs_no_host_node():
    nodes = [
        node("SplitToSequence", ["x"], ["columns"], axis=1, keepdims=0),
        node("SequenceAt", ["columns", "last"], ["end"]),
        node("SequenceInsert", ["columns", "end", "first"], ["more"]),
        node("ConcatFromSequence", ["more"], ["y"], axis=0, new_axis=1),
    ]
    built = model(nodes, {"x": X}, ["y"], {"last": -1, "first": 0})
    assert_model_agrees(built, {"x": Draw(0).floats(2, 3)})
    assert {record.backend for record in load(built).placement()} == {"cpu"}


@pytest.mark.parametrize("length", [4, "free"])
def test_a_scan_along_other_axes_and_backwards(length, backend):
    body = graph(
        [node("Add", ["total", "row"], ["sum"]), node("Mul", ["sum", "row"], ["out"])],
        [floats("total", 3), floats("row", 3)],
        [floats("sum", 3), floats("out", 3)],
    )
    ways = {
        "scan_input_axes": [1],
        "scan_input_directions": [1],
        "scan_output_axes": [-1],
        "scan_output_directions": [1],
    }
    scan = node("Scan", ["start", "x"], ["end", "y"], body=body, num_scan_inputs=1, **ways)
    built = model([scan], [floats("x", 3, length)], ["end", "y"], {"start": np.ones(3, np.float32)})
    assert_model_agrees(
        built, *({"x": Draw(n).floats(3, n)} for n in ([4] if length == 4 else [4, 9])), backend=backend
    )


@pytest.mark.parametrize("length", [640, 701])
def test_a_long_scan_does_several_steps_in_a_trip(length, monkeypatch):
    trips, trip = [], LoopBody.__call__
    monkeypatch.setattr(LoopBody, "__call__", lambda *given: trips.append(1) or trip(*given))
    body = graph(
        [node("Add", ["total", "row"], ["sum"]), node("Mul", ["sum", "factor"], ["out"])],
        [floats("total", 3), floats("row", 3), floats("factor", 1)],
        [floats("sum", 3), floats("out", 3)],
    )
    scan = node("Scan", ["start", "x", "z"], ["end", "y"], body=body, num_scan_inputs=2, scan_input_directions=[1, 0])
    inputs = [floats("x", length, 3), floats("z", length, 1)]
    built = model([scan], inputs, ["end", "y"], {"start": np.ones(3, np.float32)})
    assert_model_agrees(built, {"x": Draw(0).floats(length, 3), "z": Draw(1).floats(length, 1)})
    assert 0 < len(trips) < length / 8


@pytest.mark.parametrize("stop", [1, 2, 3, 37])
def test_what_a_loop_collects_outgrows_its_first_room(stop, monkeypatch):
    monkeypatch.setattr(control._Pile, "_FIRST_BYTES", 1024)
    body = graph(
        [
            node("Less", ["trip", "last"], ["more"]),
            node("Add", ["total", "total"], ["sum"]),
            node("Neg", ["sum"], ["out"]),
        ],
        [info("trip", INT), info("goes_on", FLAG), floats("total", 3)],
        [info("more", FLAG), floats("sum", 3), floats("out", 3)],
    )
    loop = node("Loop", ["", "yes", "x"], ["end", "y"], body=body)
    built = model([loop], [floats("x", 3), info("last", INT)], ["end", "y"], {"yes": FLAG})
    assert_model_agrees(built, {"x": Draw(0).floats(3), "last": np.array(stop - 1)})


def function(name, nodes, **options):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **options)


def referring(operator, attribute, source, **options):
    made = node(operator, ["a"], ["b"], **options)
    made.attribute.append(AttributeProto(name=attribute, ref_attr_name=source, type=AttributeProto.FLOAT))
    return made


def test_functions_nest_and_pass_attributes_on():
    inner = function(
        "Inner", [referring("LeakyRelu", "alpha", "slope")], attribute_protos=[helper.make_attribute("slope", 0.5)]
    )
    outer = function("Outer", [referring("Inner", "slope", "gain", domain="local")], attributes=["gain"])
    nodes = [
        node("Outer", ["x"], ["y"], "first", domain="local", gain=3.0),
        node("Inner", ["x"], ["z"], "second", domain="local"),
    ]
    built = model(nodes, {"x": X}, ["y", "z"], functions=[inner, outer])
    assert_model_agrees(built, {"x": -X})
    assert {record.node for record in load(built).placement()} == {"first", "second"}


def calling(levels, calls):
    """Each function calls the next one `calls` times."""
    names = ["a", *(f"t{at}" for at in range(calls - 1)), "b"]
    functions = [
        function(
            f"F{level}", [node(f"F{level + 1}", [names[at]], [names[at + 1]], domain="local") for at in range(calls)]
        )
        for level in range(levels)
    ]
    functions.append(function(f"F{levels}", [node("Neg", ["a"], ["b"])]))
    return model([node("F0", ["x"], ["y"], domain="local")], {"x": X}, ["y"], functions=functions)


@pytest.mark.parametrize(("levels", "calls", "limit"), [(40, 2, "nodes"), (3000, 1, "nesting")])
def test_calls_that_add_up_past_a_limit_are_refused_before_they_expand(levels, calls, limit):
    with pytest.raises(ModelError, match=f"`{limit}`"):
        load(calling(levels, calls))


def test_calls_below_the_limits_run():
    assert (load(calling(60, 1)).run(X)["y"] == -X).all()


def test_a_function_that_calls_itself_is_refused():
    again = function("Again", [node("Again", ["a"], ["b"], domain="local")])
    with pytest.raises(ModelError, match="calls itself"):
        load(model([node("Again", ["x"], ["y"], domain="local")], {"x": X}, ["y"], functions=[again]))


@pytest.mark.parametrize("fed", [False, True], ids=["unrolled", "on the host"])
@pytest.mark.parametrize("condition", [(), (1,)])
@pytest.mark.parametrize("counter", [(), (1,)])
def test_a_body_gets_its_counter_and_condition_at_the_rank_that_it_declares(counter, condition, fed):
    go = FLAG.reshape(condition)
    nodes = [node("Gather", ["x", "trip"], ["row"]), *(node("Identity", ["go"], [name]) for name in ("more", "seen"))]
    body = graph(nodes, [info("trip", INT.reshape(counter)), info("go", go)], [info("more", go), floats("row"), "seen"])
    feeds, count = {"x": Draw(0).floats(3, 2)}, {"count": np.array([3])}
    feeds, weights = (feeds | count, {}) if fed else (feeds, count)
    built = model([node("Loop", ["count", ""], ["rows", "flags"], body=body)], feeds, ["rows", "flags"], weights)
    assert_model_agrees(built, feeds)
    assert [y.shape for y in load(built).run(feeds).values()] == [(3, *counter, 2), (3, *condition)]


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_a_branch_takes_a_condition_of_any_rank(shape):
    pairs = ("then", "Neg"), ("else", "Exp")
    branches = {f"{name}_branch": graph([node(op, ["x"], [name])], [], [floats(name)]) for name, op in pairs}
    runs = [{"x": X, "go": np.full(shape, holds)} for holds in (True, False)]
    assert_model_agrees(model([node("If", ["go"], ["y"], **branches)], runs[0], ["y"]), *runs)


def test_no_trips_collect_nothing_of_the_right_rank_and_type():
    nodes = [node("Gather", ["x", "trip"], ["row"]), node("Identity", ["trip"], ["number"])]
    body = graph(nodes, [info("trip", INT), info("go", FLAG)], [info("go", FLAG), floats("row"), "number"])
    feeds = {"x": X, "count": np.array(0)}
    assert_model_agrees(model([node("Loop", ["count", ""], ["a", "b"], body=body)], feeds, "ab"), feeds)


def test_no_trips_are_no_error_where_a_trip_would_be():
    body = graph([node("Gather", ["x", "trip"], ["row"])], [info("trip", INT), info("go", FLAG)], ["go", floats("row")])
    feeds = {"x": X[:0], "count": np.array(0)}
    assert load(model([node("Loop", ["count", ""], ["y"], body=body)], feeds, ["y"])).run(feeds)["y"].size == 0


def test_a_scan_of_no_steps_keeps_the_other_axes():
    body = graph([node("Add", ["sum", "step"], ["next"])], [floats("sum"), floats("step")], [floats("next")] * 2)
    scan = node("Scan", ["start", "x"], ["last", "all"], body=body, num_scan_inputs=1, scan_output_axes=[1])
    built = model([scan], [floats("x", "n", 3)], ["last", "all"], {"start": X[0]})
    results = load(built).run(X[:0])
    assert (results["last"].tolist(), results["all"].shape) == ([1, 1, 1], (3, 0))
