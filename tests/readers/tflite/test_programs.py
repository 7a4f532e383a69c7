"""What spans operators: signatures, free dimensions, control flow, variables and tables."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import ferrule
from tests.readers.tflite.building import Model, T, agree, assert_close, fed, ints, litert, options, single

FLOATS = np.float32([1, -2, 3])
HANDLE = {"type": schema.TensorType.RESOURCE}


def like(array):
    return T(None, array.dtype, array.shape)


def adding(graph, amount):
    (y,) = graph.apply("ADD", [fed(FLOATS), np.float32(amount)], [like(FLOATS)], options("Add"))
    graph.gives(y)
    return y


def signed_model(count):
    model = Model()
    for number in range(count):
        y = adding(model.graph() if number else model.main, number + 1)
        model.sign(f"plus_{number + 1}", number, {"x": 0}, {"sum": y})
    return model.bytes()


@pytest.mark.parametrize("key", [None, "plus_1", "plus_2"])
def test_signatures(key):
    content = signed_model(2)
    expected = Interpreter(model_content=content).get_signature_runner(key or "plus_1")(x=FLOATS)
    assert_close(ferrule.load(content, backend="reference", signature=key).run({"x": FLOATS}), expected)


def test_a_lone_signature_gives_its_names_only_when_it_is_named():
    content = signed_model(1)
    for key, names in ((None, ["t0", "t2"]), ("plus_1", ["x", "sum"])):
        session = ferrule.load(content, backend="reference", signature=key)
        assert [info.name for info in session.inputs + session.outputs] == names


def test_an_unknown_signature_lists_the_others():
    with pytest.raises(ferrule.ConfigError, match="'plus_1', 'plus_2'"):
        ferrule.load(signed_model(2), signature="minus")


def test_free_dimensions():
    graph, random = Model().main, np.random.default_rng(0)
    x = graph.add(fed(np.zeros((1, 4, 4, 2), np.float32), fields={"shapeSignature": [-1, -1, -1, 2]}))
    layer = [random.random(shape, np.float32) for shape in ((3, 3, 3, 2), 3)]
    (small,) = graph.apply("CONV_2D", [x, *layer], given=options("Conv2D", strideH=2, strideW=2))
    (shape,) = graph.apply("SHAPE", [x], [np.int32], options("Shape", outType=2))
    (size,) = graph.apply("STRIDED_SLICE", [shape, ints(1), ints(3), ints(1)], [np.int32], options("StridedSlice"))
    (large,) = graph.apply("RESIZE_NEAREST_NEIGHBOR", [small, size], given=options("ResizeNearestNeighbor"))
    content = graph.gives(large).bytes()
    session, oracle = ferrule.load(content, backend="reference"), litert(content)
    assert session.inputs[0].shape == (None, None, None, 2)
    for sizes in ((1, 4, 4), (2, 7, 10), (3, 9, 6), (2, 8, 8)):
        feeds = {"t0": random.random((*sizes, 2), np.float32)}
        assert_close(session.run(feeds), oracle(feeds))


def test_branches():
    model = Model()
    for amount in (10, 20):
        adding(model.graph(), amount)
    given = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    content = model.main.gives(*model.main.apply("IF", [fed([True]), fed(FLOATS)], given=given)).bytes()
    session, oracle = ferrule.load(content, backend="reference"), litert(content)
    for flag in (True, False, True):
        feeds = {"t0": np.array([flag]), "t1": FLOATS}
        assert_close(session.run(feeds), oracle(feeds))


def test_a_composite_runs_its_decomposition():
    model = Model()
    adding(model.graph(), 5)
    given = options("StableHLOComposite", name="odml.unknown", decompositionSubgraphIndex=1, compositeAttributes=[0])
    agree(model.main.gives(*model.main.apply("STABLEHLO_COMPOSITE", [fed(FLOATS)], [like(FLOATS)], given)))


def loop(trips, step):
    """`step(graph, x)` gives the next x."""
    model = Model()
    test, body = model.graph(), model.graph()
    left, _ = test.add(fed(ints(0))), test.add(fed(FLOATS))
    test.gives(*test.apply("GREATER", [left, ints(0)], [bool]))
    left, x = body.add(fed(ints(0))), body.add(fed(FLOATS))
    body.gives(*body.apply("SUB", [left, ints(1)], [np.int32], options("Sub")), step(body, x))
    given = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    return model.main.gives(*model.main.apply("WHILE", [fed(ints(trips)), fed(FLOATS)], [np.int32, np.float32], given))


def growing(graph, x):
    return graph.apply("CONCATENATION", [x, x], given=options("Concatenation"))[0]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("trips", [0, 1, 4])
def test_loops_whose_tensors_grow(trips, backend):
    agree(loop(trips, growing), backend=backend)


def test_a_loop_of_no_trips_gives_a_copy_of_its_input():
    with ferrule.load(loop(0, growing).bytes()) as session:
        _, y = session.run({"t0": ints(0), "t1": FLOATS}).values()
    assert y.tolist() == FLOATS.tolist()
    assert not np.shares_memory(y, FLOATS)


def test_a_loop_starts_warm(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("FERRULE_CACHE_BYTES", raising=False)
    (path := tmp_path / "m.tflite").write_bytes(loop(0, growing).bytes())
    for trips, is_parsed in [(1, True), (1, False), (4, True), (3, False)]:
        with ferrule.load(path) as session:
            _, y = session.run({"t0": ints(trips), "t1": FLOATS}).values()
            assert y.tolist() == FLOATS.tolist() * 2**trips
            assert (session._prepared._source._model is not None) == is_parsed


@pytest.mark.parametrize("trips", [0, 3])
def test_a_loop_hands_back_what_it_does_not_change(trips):
    model, kinds = Model(), [np.float32, np.int32, np.float32, np.float32]
    test, body = model.graph(), model.graph()
    _, left, _, _ = (test.add(fed(array)) for array in (FLOATS, ints(0), FLOATS, FLOATS))
    test.gives(*test.apply("GREATER", [left, ints(0)], [bool]))
    weights, left, x, added = (body.add(fed(array)) for array in (FLOATS, ints(0), FLOATS, FLOATS))
    x = body.apply("ADD", [*body.apply("MUL", [x, weights], given=options("Mul")), added], given=options("Add"))
    body.gives(weights, *body.apply("SUB", [left, ints(1)], [np.int32], options("Sub")), *x, added)
    given = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    start = [FLOATS / 2, fed(ints(trips)), fed(FLOATS), fed(FLOATS + 1)]
    agree(model.main.gives(*model.main.apply("WHILE", start, kinds, given)), backend="cpu")


def test_a_loop_stops_at_the_limit():
    model = loop(2**30, lambda graph, x: graph.apply("NEG", [x])[0])
    session = ferrule.load(model.bytes(), backend="reference", config={"limits": {"loop_trips": 20}})
    with pytest.raises(ferrule.FerruleError, match="loop_trips"):
        session.run(model.main.feeds)


def handle(graph):
    return graph.apply("VAR_HANDLE", [], [T(fields=HANDLE)], options("VarHandle", container="", sharedName="total"))[0]


def accumulating(graph, x):
    variable = handle(graph)
    (before,) = graph.apply("READ_VARIABLE", [variable], [like(FLOATS)])
    (after,) = graph.apply("ADD", [before, x], [like(FLOATS)], options("Add"))
    graph.apply("ASSIGN_VARIABLE", [variable, after], [])
    return before


def initialised(model, fill):
    """Make the main graph start by running a new subgraph once."""
    start = model.graph()
    fill(start)
    model.main.apply("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=len(model.table.subgraphs) - 1))
    model.main.table.operators.insert(0, model.main.table.operators.pop())
    return model


def first_value(graph):
    graph.apply("ASSIGN_VARIABLE", [handle(graph), np.float32([5, 6, 7])], [])


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_variables_last_until_a_reset(backend):
    model = Model()
    initialised(model.main.gives(accumulating(model.main, fed(FLOATS))), first_value)
    agree(model, runs=3, backend=backend)
    session = ferrule.load(model.bytes(), backend=backend)
    session.run(FLOATS)
    session.reset()
    assert next(iter(session.run(FLOATS).values())).tolist() == [5, 6, 7]


def test_variables_change_inside_loops():
    agree(initialised(loop(3, accumulating), first_value), runs=2)


def test_hash_tables():
    def table(graph):
        given = options("Hashtable", tableId=4, keyDtype=schema.TensorType.INT64, valueDtype=schema.TensorType.STRING)
        return graph.apply("HASHTABLE", [], [T(shape=(1,), fields=HANDLE)], given)[0]

    graph = Model().main
    found = graph.apply("HASHTABLE_FIND", [table(graph), fed(np.int64([9, 4, 2])), np.array(["?"])], [object])
    graph.gives(*found, *graph.apply("HASHTABLE_SIZE", [table(graph)], [np.int64]))
    entries = [np.int64([2, 9, 2]), np.array(["two", "nine", "again"])]
    agree(initialised(graph.model, lambda start: start.apply("HASHTABLE_IMPORT", [table(start), *entries], [])))


def test_inner_tensors_and_repeated_names():
    graph = Model().main
    (inner,) = graph.apply("NEG", [fed(FLOATS, fields={"name": "same"})], [T(fields={"name": "same"})])
    content = graph.gives(*graph.apply("RELU", [inner], [T(fields={"name": ""})])).bytes()
    results = ferrule.load(content, backend="reference", outputs=["same#1", "#2"]).run({"same": FLOATS})
    assert {name: y.tolist() for name, y in results.items()} == {"same#1": [-1, 2, -3], "#2": [0, 2, 0]}


def test_a_run_time_index_out_of_range_is_an_input_error():
    session = ferrule.load(single("GATHER", [FLOATS, fed(ints(1))], given=options("Gather")).bytes())
    with pytest.raises(ferrule.InputError):
        session.run(ints(3))
