"""The less trodden parts of onnxruntime's interface. Most tests run on the stand-in and on the real one."""

import importlib
import queue

import numpy as np
import onnx.parser
import pytest

import ferrule
import ferrule.compat.onnxruntime as ours
from ferrule.compat.onnxruntime.transformers.io_binding_helper import TypeHelper
from tests.onnx_builder import onnxruntime as theirs

HEADER = '<ir_version: 8, opset_import: ["": 17]>'
MODEL = onnx.parser.parse_model(f"{HEADER} graph (float[n] x) => (float[n] y) {{ y = Neg(x) }}").SerializeToString()
LOOP = onnx.parser.parse_model(f"""{HEADER}
graph (int64 trips, float x) => (float y) {{
    y = Loop<body = step (int64 i, bool go, float a) => (bool on, float b) {{
        on = Identity(go)
        b = Neg(a)
    }}>(trips, "", x)
}}""").SerializeToString()
X = np.float32([1, -2])
CPU = "CPUExecutionProvider"

both = pytest.mark.parametrize("module", [ours, theirs], ids=["ours", "theirs"])


def opened(module, model=MODEL):
    options = module.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4  # onnxruntime's run_async needs a second thread
    return module.InferenceSession(model, options, providers=[CPU])


@both
def test_private_names_that_packages_read(module, tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL)
    session = opened(module, tmp_path / "m.onnx")
    assert (session._model_path, session._model_bytes) == (str(tmp_path / "m.onnx"), None)
    assert (opened(module)._model_path, opened(module)._model_bytes) == (None, MODEL)
    assert (session._providers, session._provider_options) == ([CPU], {CPU: {}})
    assert (session._inputs_meta[0].name, session._sess_options.intra_op_num_threads) == ("x", 2)
    assert CPU in module.capi._pybind_state.get_available_providers()
    assert module.capi.onnxruntime_inference_collection.InferenceSession is module.InferenceSession


def test_every_exception_has_its_name():
    real = vars(theirs.capi.onnxruntime_pybind11_state)
    for name in (name for name, item in real.items() if isinstance(item, type) and issubclass(item, Exception)):
        assert issubclass(getattr(ours.capi._pybind_state, name), ferrule.FerruleError)


@both
@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        (ValueError, lambda module: opened(module).run(None, {})),
        (ValueError, lambda module: opened(module).run(None, {"other": X})),
        (ValueError, lambda module: opened(module).run_async(None, {}, print, None)),
        (ValueError, lambda module: opened(module).set_providers([CPU], [{}, {}])),
        (TypeError, lambda module: module.InferenceSession(3)),
    ],
)
def test_pythons_own_exceptions(module, kind, mistake):
    with pytest.raises(kind):
        mistake(module)


def answer_to(session, feed, options=None):
    answers = queue.Queue()
    session.run_async(["y"], feed, lambda *answer: answers.put(answer), "mine", options)
    return answers


@both
def test_run_async(module):
    session = opened(module)
    (y,), data, problem = answer_to(session, {"x": X}).get(timeout=60)
    assert (y.tolist(), data, problem) == ([-1, 2], "mine", "")
    results, _, problem = answer_to(session, {"x": X[None]}).get(timeout=60)
    assert not results
    assert "rank" in problem


def test_terminate_stops_a_loop_that_is_under_way():
    class Impatient:
        asked = 0

        @property
        def terminate(self):
            self.asked += 1
            return self.asked > 10

    session, x = opened(ours, LOOP), np.array(1, np.float32)
    with pytest.raises(ours.capi._pybind_state.Fail, match="terminate"):
        session.run(None, {"trips": np.array(10**5), "x": x}, Impatient())
    assert session.run(None, {"trips": np.array(31), "x": x}) == [-1]


@both
@pytest.mark.parametrize("element_type", [np.float32, onnx.TensorProto.FLOAT])
def test_raw_pointers(module, element_type):
    session, x, y = opened(module), X.copy(), np.zeros(2, np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
    x *= 3
    session.run_with_iobinding(binding)
    assert y.tolist() == [-3, 6]


@pytest.mark.parametrize("arguments", [("cuda", 0, np.float32, [2], 8), ("cpu", 0, np.float32, [2], 0)])
def test_a_pointer_that_cannot_be_read_is_refused(arguments):
    with pytest.raises(ferrule.FerruleError):
        opened(ours).io_binding().bind_input("x", *arguments)


@both
def test_dlpack_shares_memory(module):
    x = X.copy()
    value = module.OrtValue.from_dlpack(x)
    assert (value.data_ptr(), value.element_type(), value.tensor_size_in_bytes()) == (x.ctypes.data, 1, 8)
    (y,) = opened(module).run_with_ort_values(["y"], {"x": value})
    assert np.from_dlpack(y).tolist() == np.asarray(y).tolist() == [-1, 2]


@both
def test_the_backend_module(module):
    backend = importlib.import_module(f"{module.__name__}.backend")
    assert backend.supports_device("CPU")
    assert backend.run(MODEL, X)[0].tolist() == backend.prepare(MODEL, "CPU").run([X])[0].tolist() == [-1, 2]


def test_the_type_helper():
    session = opened(ours, LOOP)
    assert TypeHelper.get_io_numpy_type_map(session) == {"trips": np.int64, "x": np.float32, "y": np.float32}
    assert TypeHelper.get_io_onnx_type_map(session)["trips"] == onnx.TensorProto.INT64
    assert TypeHelper.get_output_type(session, "y") == "tensor(float)"


def test_a_backend_and_a_precision_among_a_providers_options():
    session = ours.InferenceSession(MODEL, providers=[(CPU, {"backend": "reference", "precision": "fp16"})])
    settings = session._session._devices.settings
    assert (list(settings.backend), settings.precision) == (["reference"], "fp16")
