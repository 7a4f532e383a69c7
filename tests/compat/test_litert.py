"""The stand-in against the real LiteRT. Each program runs on both, and what it yields must be the same."""

import inspect

import numpy as np
import pytest
from ai_edge_litert import interpreter as theirs

import ferrule.compat.litert as ours
from tests.models.support import require_backend, zoo_path
from tests.readers.tflite.building import TANH, Model, T, fed, ints, options, single, variable
from tests.support import slow

X = np.float32([[1, -2, 3]])
WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)


def assert_same(actual, expected, tolerance=1e-5):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()), tolerance)
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair, tolerance)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def hold(program, content, **arguments):
    actual, expected = (list(program(m.Interpreter(model_content=content, **arguments))) for m in (ours, theirs))
    assert expected
    assert_same(actual, expected)


def outcome(call, *arguments, **named):
    try:
        return call(*arguments, **named)
    except Exception as error:
        return type(error).__name__


def dense(**fields):
    """Tensor 0 is the input, 1 the weights, 2 an inner one and 3 the output."""
    graph = Model().main
    inputs = [fed(X, fields=fields), WEIGHTS, None]
    (inner,) = graph.apply("FULLY_CONNECTED", inputs, [T(shape=(1, 2))], options("FullyConnected"))
    return graph.gives(*graph.apply("NEG", [inner], [T(shape=(1, 2))])).bytes()


def test_the_same_methods_with_the_same_parameters():
    for kind in ("Interpreter", "SignatureRunner"):
        for name, real in inspect.getmembers(getattr(theirs, kind), inspect.isfunction):
            if name == "__init__" or name[0] != "_":
                stand_in = getattr(getattr(ours, kind), name)
                assert list(inspect.signature(stand_in).parameters) == list(inspect.signature(real).parameters)


def test_a_run_and_its_mistakes():
    def program(it):
        yield it.get_input_details(), it.get_output_details(), it.get_signature_list(), it.num_subgraphs()
        yield it.get_tensor_details()
        yield outcome(it.invoke), outcome(it.set_tensor, 0, X), outcome(it.get_tensor, 3)
        it.allocate_tensors()
        for value in (np.float64(X), X.tolist(), X[0], X.T, X[:, ::-1]):
            yield outcome(it.set_tensor, np.int32(0), value)
        yield outcome(it.set_tensor, 9, X), outcome(it.get_tensor, 9), outcome(it.get_signature_runner)
        it.allocate_tensors()
        it.invoke()
        first = it.get_tensor(3)
        yield it.get_tensor(0), it.get_tensor(1)
        it.set_tensor(0, X)
        it.invoke()
        yield first, it.get_tensor(3)

    hold(program, dense())


@pytest.mark.parametrize("fields", [{}, {"shapeSignature": [-1, 3]}])
def test_resizing(fields):
    def program(it):
        it.allocate_tensors()
        for rows in (4, 1, 2):
            yield outcome(it.resize_tensor_input, 0, [rows, 3], strict=True)
            it.resize_tensor_input(0, [rows, 3])
            yield it.get_input_details(), outcome(it.invoke)
            it.allocate_tensors()
            yield it.get_output_details()
            it.set_tensor(0, X * np.arange(rows, dtype=np.float32)[:, None])
            it.invoke()
            yield it.get_tensor(3)
        it.resize_tensor_input(0, [1, 4])
        yield outcome(it.allocate_tensors)

    hold(program, dense(**fields))


def test_views():
    def program(it):
        it.allocate_tensors()
        given, result = it.tensor(0), it.tensor(3)
        for factor in (1, 2):
            given()[0] = X[0] * factor
            it.invoke()
            yield result().copy()

    hold(program, dense())


def test_a_view_that_is_held_is_never_stale():
    it = ours.Interpreter(model_content=dense())
    it.allocate_tensors()
    held = it.tensor(3)()
    it.set_tensor(0, X)
    it.invoke()
    np.testing.assert_array_equal(held, -X @ WEIGHTS.T)


@pytest.mark.filterwarnings("ignore:.*preserve_all_tensors")
def test_inner_tensors():
    def program(it):
        it.allocate_tensors()
        it.set_tensor(0, X)
        it.invoke()
        yield it.get_tensor(2)

    hold(program, dense(), experimental_preserve_all_tensors=True)
    with pytest.raises(ValueError, match="preserve_all_tensors"):
        list(program(ours.Interpreter(model_content=dense())))


@pytest.mark.parametrize("steps", [{"scale": 0.5, "zero": 3}, {"scale": [1, 2, 3], "axis": 1}])
def test_quantisation(steps):
    hold(lambda it: it.get_tensor_details(), single("DEQUANTIZE", [fed(np.int8(X), **steps)], version=2).bytes())


def test_strings_and_indices_that_are_not_set_yet():
    def program(it):
        it.allocate_tensors()
        yield it.get_input_details()
        it.set_tensor(0, np.array([b"one", "zwölf".encode()]))
        it.set_tensor(1, ints(1, 1, 0))
        it.invoke()
        yield it.get_tensor(2).tolist()

    hold(program, single("GATHER", [fed(["a", "b"]), fed(ints(0, 0, 0))], [np.str_], options("Gather")).bytes())


def test_the_state_of_a_recurrent_layer():
    def program(it):
        it.allocate_tensors()
        for step in range(5):
            if step == 2:
                it.reset_all_variables()
            if step == 4:
                it.set_tensor(4, np.float32([[0.5, -1]]))
            it.set_tensor(0, X)
            it.invoke()
            yield it.get_tensor(5), it.get_tensor(4)

    layer = [WEIGHTS / 9, np.eye(2, dtype=np.float32), np.zeros(2, np.float32), variable((1, 2))]
    hold(program, single("RNN", [fed(X), *layer], given=options("RNN", fusedActivationFunction=TANH)).bytes())


def test_signatures_share_variables():
    model = Model()
    *signed, initialiser = model.main, model.graph(), model.graph()

    def handle_in(graph):
        resource = T(fields={"type": 13})
        return graph.apply("VAR_HANDLE", [], [resource], options("VarHandle", container="", sharedName="kept"))[0]

    initialiser.apply("ASSIGN_VARIABLE", [handle_in(initialiser), X * 3], [])
    for number, graph in enumerate(signed):
        graph.apply("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=2))
        x, handle = graph.add(fed(X)), handle_in(graph)
        if number == 0:
            graph.apply("ASSIGN_VARIABLE", [handle, x], [])
            (y,) = graph.apply("NEG", [x], [T(shape=(1, 3))])
        else:
            (kept,) = graph.apply("READ_VARIABLE", [handle], [T(shape=(1, 3))])
            (y,) = graph.apply("ADD", [x, kept], [T(shape=(1, 3))], options("Add"))
        graph.gives(y)
        model.sign(["store", "add"][number], number, {"x": x}, {"y": y})

    def program(it):
        yield it.get_signature_list(), outcome(it.get_signature_runner), outcome(it.get_signature_runner, "other")
        store, add = map(it.get_signature_runner, ("store", "add"))
        yield add.get_input_details(), add.get_output_details()
        yield outcome(add), outcome(add, z=X)
        yield add(x=X), store(x=X), add(x=X * 2), store(x=X * 5), add(x=np.vstack([X, -X]))
        del store, add  # LiteRT takes a runner for a view that is held
        it.allocate_tensors()
        it.set_tensor(0, X * 7)
        it.invoke()
        yield it.get_output_details(), it.get_signature_runner("add")(x=X)

    hold(program, model.bytes())


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"model_path": "absent.tflite"},
        {"model_content": b"not a model at all"},
        {"model_content": dense()[:200]},
        {"model_content": dense(), "model_path": "m.tflite"},
        {"model_content": dense(), "num_threads": 0},
    ],
)
def test_what_cannot_be_opened(arguments):
    assert outcome(ours.Interpreter, **arguments) == outcome(theirs.Interpreter, **arguments) == "ValueError"


def test_an_operator_that_is_lacking():
    hold(lambda it: [it.get_input_details(), outcome(it.allocate_tensors)], single("Odd", [fed(X)], custom=b"").bytes())


def test_the_file_may_go_and_threads_are_passed_on(tmp_path):
    (tmp_path / "m.tflite").write_bytes(dense())
    it = ours.Interpreter(tmp_path / "m.tflite", num_threads=3)
    (tmp_path / "m.tflite").unlink()
    it.allocate_tensors()
    assert it._main._session._devices.settings.threads == 3


def test_a_foreign_delegate_is_the_error_that_programs_fall_back_on():
    with pytest.raises(ValueError, match="Leave it out"):
        ours.load_delegate("libedgetpu.so.1")


@pytest.mark.slow
def test_a_gpu_delegate_is_opencl():
    require_backend("opencl")
    delegate = ours.load_delegate("/usr/lib/libtensorflowlite_gpu_delegate.so")
    it = ours.Interpreter(model_content=dense(), experimental_delegates=[delegate])
    it.allocate_tensors()
    it.set_tensor(0, X)
    it.invoke()
    np.testing.assert_array_equal(it.get_tensor(3), -X @ WEIGHTS.T)
    assert {record.backend for record in it._main._session.placement()} == {"opencl"}


@pytest.mark.parametrize("name", [slow("mobilenet_v1_025.tflite"), slow("ssd_mobilenet_v1_uint8.tflite")])
def test_real_models_are_described_alike(name):
    def program(it):
        yield it.get_input_details(), it.get_output_details(), it.get_tensor_details()
        it.allocate_tensors()
        yield it.get_output_details()

    hold(program, zoo_path(name).read_bytes())
