"""The stand-in against the real onnxruntime."""

import inspect
import pickle

import numpy as np
import onnx
import onnx.parser
import pytest

import ferrule
import ferrule.compat.onnxruntime as ours
from tests.models.support import require_backend, zoo_path
from tests.onnx_builder import onnxruntime as theirs
from tests.support import slow

MODEL = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17], producer_name: "maker", model_version: 7, metadata_props: ["key": "value"]>
graph (float[n, 2] x, int64[?] i) => (float[n, 2] y, double[?] z) { y = Neg(x)\n z = Cast<to = 11>(i) }
""").SerializeToString()
FEED = {"x": np.float32([[1, 2]]), "i": np.int64([3])}


def described(session):
    """Ferrule gives None for a dimension named "?", and 0 for a version that is not set."""
    meta = {name: getattr(session.get_modelmeta(), name) for name in dir(theirs.ModelMetadata) if name[0] != "_"}
    return (
        [(arg.name, arg.type, [None if size == "?" else size for size in arg.shape]) for arg in session.get_inputs()],
        [(arg.name, arg.type) for arg in session.get_outputs()],
        {**meta, "version": meta["version"] % (2**63 - 1)},
        session.get_providers(),
    )


@pytest.mark.parametrize("name", [None, *map(slow, ["ppocr_rec.onnx", "silero_vad.onnx", "squeezenet_fp16.onnx"])])
def test_a_model_is_described_alike(name):
    model = zoo_path(name) if name else MODEL
    ourselves, them = (described(m.InferenceSession(model, providers=["CPUExecutionProvider"])) for m in (ours, theirs))
    assert ourselves == them


@pytest.mark.parametrize("names", [None, [], ["z"], ["z", "y"]])
@pytest.mark.parametrize("feed", [FEED, {"x": [[1, 2.5]], "i": [3, 4]}])
def test_run(names, feed):
    actual, expected = (module.InferenceSession(MODEL).run(names, feed) for module in (ours, theirs))
    assert len(actual) == len(expected)
    for pair in zip(actual, expected):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("module", [ours, theirs])
def test_bindings_and_exceptions(module):
    session = module.InferenceSession(MODEL)
    binding, target = session.io_binding(), np.zeros((1, 2), np.float32)
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_ortvalue_input("i", module.OrtValue.ortvalue_from_numpy(FEED["i"]))
    binding.bind_output("z")
    binding.bind_ortvalue_output("y", module.OrtValue.ortvalue_from_numpy(target))
    session.run_with_iobinding(binding)
    assert [array.tolist() for array in binding.copy_outputs_to_cpu()] == [[3], target.tolist()] == [[3], [[-1, -2]]]
    assert (binding.get_outputs()[0].data_type(), binding.get_outputs()[0].shape()) == ("tensor(double)", [1])

    errors = module.capi.onnxruntime_pybind11_state
    with pytest.raises(errors.InvalidArgument):
        session.run(["absent"], FEED)
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {**FEED, "x": np.zeros((1, 2))})
    with pytest.raises(errors.NoSuchFile):
        module.InferenceSession("absent.onnx")
    stopped = module.RunOptions()
    stopped.terminate = True
    with pytest.raises(errors.Fail):
        session.run(None, FEED, stopped)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_attributes_and_defaults(kind):
    real, stand_in = getattr(theirs, kind)(), getattr(ours, kind)()
    for name, value in inspect.getmembers(real, lambda member: not callable(member)):
        if not name.startswith("_"):
            assert getattr(stand_in, name) == getattr(value, "value", value)
    with pytest.raises(AttributeError):
        stand_in.misspelt = 1


def test_harmless_options_are_accepted_and_threads_are_passed_on():
    options = ours.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = ours.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "0")
    session = pickle.loads(pickle.dumps(ours.InferenceSession(MODEL, options, [("CPUExecutionProvider", {"a": "b"})])))
    assert session._session._devices.settings.threads == 3
    assert session.run(["y"], FEED)[0].tolist() == [[-1, -2]]


@pytest.mark.parametrize(
    "change",
    [
        lambda options: options.add_session_config_entry("optimization.enable_gelu_approximation", "1"),
        lambda options: options.add_initializer("w", None),
        lambda options: options.register_custom_ops_library("libops.so"),
        lambda options: ours.RunOptions().add_active_adapter(None),
    ],
)
def test_an_option_that_would_change_results_raises(change):
    with pytest.raises(ferrule.ConfigError, match="would change results"):
        change(ours.SessionOptions())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ours.InferenceSession(MODEL, ["CPUExecutionProvider"]), "Write providers="),
        (lambda: ours.InferenceSession(MODEL, {"intra_op_num_threads": 1}), "on a SessionOptions"),
        (lambda: ours.InferenceSession(MODEL).run(None, {}, {"terminate": False}), "on a RunOptions"),
        (lambda: ours.InferenceSession(MODEL).set_providers([["CPUExecutionProvider"]]), "A provider is a name"),
        (lambda: ours.InferenceSession(MODEL).set_providers(["CPUExecutionProvider"], {"a": "b"}), "a dict for each"),
        (lambda: ours.InferenceSession(MODEL).run(None, FEED["x"]), "maps input names to arrays"),
        (lambda: ours.InferenceSession(MODEL).run("logits", FEED), "a list of names"),
    ],
)
def test_a_misplaced_argument_is_explained(mistake, message):
    with pytest.raises(ferrule.FerruleError, match=message):
        mistake()


def test_what_is_skipped_is_a_warning():
    options = ours.SessionOptions()
    options.enable_profiling = True
    with pytest.warns(UserWarning) as warned:
        session = ours.InferenceSession(MODEL, options, providers=["CUDAExecutionProvider"])
    assert ["enable_profiling" in str(warned[0].message), "CUDA" in str(warned[1].message)] == [True, True]
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_providers_choose_backends(monkeypatch):
    require_backend("opencl")

    def backend(session):
        session.run(None, FEED)
        return session._session.placement()[0].backend

    assert backend(ours.InferenceSession(MODEL, providers=["OpenCLExecutionProvider"])) == "opencl"
    with pytest.raises(ferrule.BackendUnavailable):
        ours.InferenceSession(MODEL, None, ["OpenCLExecutionProvider"], [{"library_path": ["/absent/libOpenCL.so"]}])
    monkeypatch.setenv("FERRULE_BACKEND", "reference")
    assert backend(ours.InferenceSession(MODEL, providers=["CPUExecutionProvider"])) == "reference"


def test_other_providers_get_the_same_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(MODEL)
    session = ours.InferenceSession("m.onnx")
    monkeypatch.chdir(tmp_path.parent)
    session.set_providers(["CPUExecutionProvider"])
    (tmp_path / "m.onnx").write_bytes(MODEL.replace(b"Neg", b"Abs"))
    with pytest.raises(ferrule.ModelError, match="has changed"):
        session.set_providers(["CPUExecutionProvider"])
    assert session.run(["y"], FEED)[0].tolist() == [[-1, -2]]
