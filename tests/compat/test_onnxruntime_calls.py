"""The same calls on the stand-in and on onnxruntime: each gives the same value, or an error of the same classes."""

import importlib
import pickle
import queue
import threading

import numpy as np
import onnx
import onnx.parser
import pytest

import ferrule
import ferrule.compat.onnxruntime as ours
from ferrule.compat.onnxruntime import errors
from tests.models.support import require_backend
from tests.onnx_builder import OnnxBuilder, random_floats
from tests.onnx_builder import onnxruntime as theirs

CPU = "CPUExecutionProvider"
X = np.float32([1, -2])


def parsed(graph):
    domains = "".join(f', "{domain}": 1' for domain in ("ai.onnx.ml", "mine") if f"{domain}." in graph)
    header = f'<ir_version: 8, opset_import: ["": 17{domains}]>'
    return onnx.parser.parse_model(f"{header} graph {graph}").SerializeToString()


def unary(body):
    return parsed(f"(float[n] x) => (float[n] y) {{ {body} }}")


def binary(operator, second="float[k]", first="float[n]"):
    return parsed(f"({first} x, {second} z) => (float[m] y) {{ y = {operator}(x, z) }}")


NEG = unary("y = Neg(x)")
CONTAINERS = parsed("""(seq(float[n]) s, optional(int64[n]) o) => (seq(float[n]) y, bool has) {
    y = Identity(s)
    has = OptionalHasElement(o)
}""")
MAPS = parsed("(float[n, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(x) }")


class Engine:
    """One of the two modules, with short ways to call it."""

    def __init__(self, module, folder):
        self.module, self.folder = module, folder
        self.backend = importlib.import_module(f"{module.__name__}.backend")
        self.OrtValue = module.OrtValue
        self.value = module.OrtValue.ortvalue_from_numpy

    def open(self, model=NEG, *arguments, **keywords):
        options = self.module.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 2, 4  # its run_async needs a second thread
        return self.module.InferenceSession(model, options, *arguments, **keywords)

    def file(self, contents):
        (self.folder / "model.onnx").write_bytes(contents)
        return str(self.folder / "model.onnx")

    def run(self, model=NEG, names=None, options=None, **feed):
        return self.open(model).run(names, feed, options)

    def terminated(self):
        options = self.module.RunOptions()
        options.terminate = True
        return options

    def later(self, names, feed, options=None):
        session, answers = self.open(), queue.Queue()
        returned = session.run_async(names, feed, lambda *answer: answers.put(answer), "mine", options)
        results, data, problem = answers.get(timeout=60)
        return returned, results, data, bool(problem)

    def bound(self, *calls, runs=True):
        session = self.open()
        binding = session.io_binding()
        for name, *arguments in calls:
            getattr(binding, name)(*arguments)
        if runs:
            session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    def updated(self, source):
        target = np.zeros(2, np.float32)
        self.value(target).update_inplace(source)
        return target

    def written_through_dlpack(self, as_given):
        target = np.zeros(2, np.float32)
        self.bound(INPUT, ("bind_ortvalue_output", "y", self.OrtValue.from_dlpack(as_given(target))))
        return target

    def described(self, model):
        session = self.open(model)
        return [(arg.name, arg.type, arg.shape) for arg in (*session.get_inputs(), *session.get_outputs())]


INPUT, OUTPUT = ("bind_cpu_input", "x", X), ("bind_output", "y")
ADDRESS = X.ctypes.data

#: With the error of Ferrule's own that each is too.
MISTAKES = {
    ferrule.ModelError: {
        "no file": lambda e: e.open("absent.onnx"),
        "a folder": lambda e: e.open(e.folder),
        "no bytes": lambda e: e.open(b""),
        "an empty file": lambda e: e.open(e.file(b"")),
        "a web page": lambda e: e.open(e.file(b"<html>Not found</html>")),
        "cut short": lambda e: e.open(NEG[:40]),
        "no graph": lambda e: e.open(onnx.ModelProto(ir_version=8).SerializeToString()),
        "a number as a model": lambda e: e.open(3),
        "an input that nothing gives": lambda e: e.open(unary("y = Neg(z)")),
        "an output that nothing gives": lambda e: e.open(unary("z = Neg(x)")),
        "written twice": lambda e: e.open(unary("y = Neg(x)\n y = Abs(x)")),
        "a cycle": lambda e: e.open(unary("y = Neg(z)\n z = Abs(y)")),
        "no attribute": lambda e: e.open(parsed("(float[2] x) => (float[2] y) { y = Cast(x) }")),
        "an input too many": lambda e: e.open(binary("Neg", "float[2]", "float[2]")),
        "fixed sizes that clash": lambda e: e.open(binary("Add", "float[3]", "float[2]")),
    },
    ferrule.UnsupportedOperator: {
        "no such operator": lambda e: e.open(unary("y = Unheard(x)")),
        "a custom operator": lambda e: e.open(unary("y = mine.Unheard(x)")),
    },
    ferrule.ConfigError: {
        "providers as options": lambda e: e.module.InferenceSession(NEG, [CPU]),
        "bad providers, with no fallback": lambda e: e.open(NEG, [CPU], [{}, {}], enable_fallback=0),
        "options of another kind": lambda e: e.run(options={"terminate": True}, x=X),
        "a GPU's memory": lambda e: e.value(X, "cuda"),
        "a backend on a GPU": lambda e: e.backend.run(NEG, X, "CUDA"),
        "a backend that profiles": lambda e: e.backend.run(NEG, X, enable_profiling=True),
    },
    ferrule.InputError: {
        "a missing input": lambda e: e.run(),
        "an unknown input": lambda e: e.run(x=X, other=X),
        "an unknown output": lambda e: e.run(names=["other"], x=X),
        "a name for a list": lambda e: e.run(names="other", x=X),
        "another type": lambda e: e.run(x=np.float64(X)),
        "another rank": lambda e: e.run(x=X[None]),
        "another size": lambda e: e.run(binary("Add", "float[3]"), x=X, z=X),
        "a ragged list": lambda e: e.run(x=[[1], [2, 3]]),
        "text for numbers": lambda e: e.run(x="picture.png"),
        "sizes that clash": lambda e: e.run(binary("Add"), x=X, z=np.float32([1, 2, 3])),
        "an impossible reshape": lambda e: e.run(binary("Reshape", "int64[1]"), x=X, z=np.int64([5])),
        "an index out of range": lambda e: e.run(binary("Gather", "int64[k]"), x=X, z=np.int64([5])),
        "a ragged list, later": lambda e: e.later(None, {"x": [[1], [2, 3]]}),
        "binding an unknown input": lambda e: e.bound(("bind_cpu_input", "other", X)),
        "binding an unknown output": lambda e: e.bound(INPUT, ("bind_output", "other")),
        "binding another type": lambda e: e.bound(("bind_cpu_input", "x", np.float64(X)), OUTPUT),
        "binding no output": lambda e: e.bound(INPUT),
        "binding too much room": lambda e: e.bound(INPUT, ("bind_ortvalue_output", "y", e.value(np.zeros(3, "f")))),
        "a pointer with no type": lambda e: e.bound((*OUTPUT, "cpu", 0, None, None, ADDRESS)),
        "a null pointer": lambda e: e.bound(INPUT, (*OUTPUT, "cpu", 0, np.float32, [2], 0)),
        "a pointer to strings": lambda e: e.bound(("bind_input", "x", "cpu", 0, object, [1], ADDRESS)),
        "a value from a list": lambda e: e.value([1.0]),
        "DLPack from a number": lambda e: e.OrtValue.from_dlpack(3),
        "an update of another size": lambda e: e.updated(np.zeros(3, np.float32)),
        "an update from a list": lambda e: e.updated([1, 2]),
        "bits of another width": lambda e: e.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint8([1]), 16),
        "a backend with too few inputs": lambda e: e.backend.run(binary("Add"), X),
    },
    ferrule.FerruleError: {"terminated": lambda e: e.run(options=e.terminated(), x=X)},
}

CALLS = {
    "an output twice": lambda e: e.run(names=("y", "y"), x=X),
    "a value in a feed": lambda e: e.run(x=e.value(X)),
    "containers' types": lambda e: e.described(CONTAINERS) + e.described(MAPS),
    "an optional left out": lambda e: e.run(CONTAINERS, s=[X]),
    "an optional given": lambda e: e.run(CONTAINERS, s=[X], o=np.int64([1])),
    "maps": lambda e: e.run(MAPS, x=X[None]),
    "later": lambda e: e.later(None, {"x": X}),
    "later, an unknown output": lambda e: e.later(["other"], {"x": X}),
    "later, terminated": lambda e: e.later(["y"], {"x": X}, e.terminated()),
    "nothing bound": lambda e: e.bound(runs=False),
    "an output before a run": lambda e: e.bound(("bind_ortvalue_output", "y", e.value(X)), runs=False),
    "no elements at no address": lambda e: e.bound(("bind_input", "x", "cpu", 0, np.float32, [0], 0), OUTPUT),
    "a pointer": lambda e: e.bound(("bind_input", "x", "cpu", 0, onnx.TensorProto.FLOAT, (2,), ADDRESS), OUTPUT),
    "a value with gaps": lambda e: e.value(np.arange(6.0)[::2]).numpy(),
    "written through DLPack": lambda e: e.written_through_dlpack(lambda array: array),
    "written through a capsule": lambda e: e.written_through_dlpack(lambda array: array.__dlpack__()),
    "truths through DLPack": lambda e: np.from_dlpack(e.OrtValue.from_dlpack(np.array([True, False]))),
    "an update of another shape": lambda e: e.updated(X[None]),
    "an update from a value": lambda e: e.updated(e.value(X)),
    "each type": lambda e: [
        e.OrtValue.ortvalue_from_shape_and_type([2], number).data_type() for number in (*range(1, 8), 9, 11, 16, 17, 20)
    ],
    "bits as bfloat16": lambda e: e.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([1]), 16).element_type(),
    "a backend": lambda e: e.backend.run(e.file(NEG), X),
    "a backend with options": lambda e: e.backend.run(NEG, [X], intra_op_num_threads=1, logid="a", unknown=3),
    "a backend of a proto": lambda e: e.backend.run(onnx.load_from_string(NEG), X, None),
    "a backend of a session": lambda e: e.backend.run(e.backend.prepare(e.open()), [X]),
    "a backend's devices": lambda e: (e.backend.is_compatible(NEG), e.backend.supports_device("CUDA")),
    "no profile": lambda e: (e.open().get_profiling_start_time_ns(), e.open().end_profiling()),
    "the build": lambda e: (e.module.package_name, e.module.cuda_version, e.module.has_collective_ops()),
}


@pytest.fixture
def engines(tmp_path):
    return Engine(ours, tmp_path), Engine(theirs, tmp_path)


def handlers_of(error, module):
    """The names that catch it in a program that was written for onnxruntime."""
    own = {name: getattr(module.capi.onnxruntime_pybind11_state, name) for name in errors.__all__}
    named = own | {kind.__name__: kind for kind in (RuntimeError, TypeError, ValueError)}
    return {name for name, kind in named.items() if isinstance(error, kind)}


@pytest.mark.parametrize(
    ("own", "mistake"), [pytest.param(own, call, id=name) for own in MISTAKES for name, call in MISTAKES[own].items()]
)
def test_a_mistake_raises_the_same_class(engines, own, mistake):
    with pytest.raises(own) as raised:
        mistake(engines[0])
    with pytest.raises(Exception) as real:
        mistake(engines[1])
    expected = handlers_of(real.value, theirs)
    assert type(raised.value).__name__ in expected
    extra = handlers_of(raised.value, ours) - expected
    assert extra <= {"InvalidArgument" if expected == {"RuntimeError"} else "NotImplemented"}
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy)) == (type(raised.value), str(raised.value))


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_same(engines, name):
    actual, expected = (repr(CALLS[name](engine)) for engine in engines)
    assert actual == expected


@pytest.mark.filterwarnings("ignore:.* provider .* (available|encountered)")
@pytest.mark.parametrize("arguments", [(CPU,), ([CPU], {"a": 1}), ([[CPU]],), ([CPU], [{}, {}])])
def test_malformed_providers_fall_back_to_the_cpu(engines, arguments):
    with pytest.warns(UserWarning, match="runs instead"):
        session = engines[0].open(NEG, *arguments)
    assert session.get_providers() == engines[1].open(NEG, *arguments).get_providers()


def test_an_unusable_provider_keeps_its_details():
    with pytest.raises(errors.EPFail) as raised:
        ours.InferenceSession(NEG, providers=[(CPU, {"backend": "absent"})])
    copy = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copy, ferrule.BackendUnavailable)
    assert (copy.backend, str(copy)) == ("absent", str(raised.value))


def test_a_shared_allocator_is_accepted():
    memory = ours.OrtMemoryInfo("Cpu", ours.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ours.OrtMemType.DEFAULT)
    ours.create_and_register_allocator(memory, ours.OrtArenaCfg(0, -1, -1, -1))
    value = ours.OrtValue.ortvalue_from_shape_and_type([2], np.float32, memory_info=memory)
    ours.copy_tensors([ours.OrtValue.ortvalue_from_numpy(X)], [value])
    assert value.numpy().tolist() == [1, -2]


def test_a_burst_of_later_runs_is_a_queue(engines):
    session, answers, gate = engines[0].open(), queue.Queue(), threading.Event()

    def answer(results, number, problem):
        gate.wait(60)
        answers.put((number, results[0].item(), threading.get_ident()))

    for number in range(200):
        session.run_async(None, {"x": np.float32([number])}, answer, number)
    gate.set()
    numbers, values, threads = zip(*sorted(answers.get(timeout=60) for _ in range(200)))
    assert [-value for value in values] == list(numbers) == list(range(200))
    assert len(set(threads)) <= 32


def test_a_callback_that_raises_is_reported(engines, monkeypatch):
    reports = queue.Queue()
    monkeypatch.setattr("sys.excepthook", lambda kind, *_: reports.put(kind))
    engines[0].open().run_async(None, {"x": X}, lambda *_: 1 / 0, None)
    assert reports.get(timeout=60) is ZeroDivisionError


class Watched(ours.RunOptions):
    """Options that tell when a run has looked at them for the nth time, and hold it there until they are set."""

    def __init__(self, looks):
        self.looks, self.reached, self.is_set = looks, threading.Event(), threading.Event()

    @property
    def terminate(self):
        self.looks -= 1
        if self.looks == 0:
            self.reached.set()
            self.is_set.wait(60)
        return self.is_set.is_set()


@pytest.mark.parametrize("backend", ["cpu", "reference", pytest.param("opencl", marks=pytest.mark.slow)])
def test_terminate_stops_a_run_that_has_no_loop(backend):
    require_backend(backend)
    model = OnnxBuilder()
    x, weights = model.input("x", ["n", 1024]), model.constant(random_floats(1024, 1024) / 32)
    for _ in range(60):
        x = model.Tanh(model.MatMul(x, weights))
    session = ours.InferenceSession(model.finish(x), ours.SessionOptions(1), [(CPU, {"backend": backend})])
    small = {"x": random_floats(2, 1024)}
    (expected,) = session.run(None, small)

    # The first three looks come before the program starts. It has 2 TFLOP for one thread, so it pauses on any machine.
    options, answers = Watched(4), queue.Queue()
    session.run_async(None, {"x": np.ones((2**14, 1024), np.float32)}, lambda *a: answers.put(a), None, options)
    assert options.reached.wait(120)
    options.is_set.set()
    results, _, problem = answers.get(timeout=60)
    assert not results and "terminate" in problem
    np.testing.assert_array_equal(session.run(None, small)[0], expected)
