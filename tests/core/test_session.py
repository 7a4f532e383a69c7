import array
import gc
import io
import pickle
import zipfile

import numpy as np
import pytest

import ferrule
from tests.core.support import ChoosyDevice, use_device
from tests.onnx_builder import OnnxBuilder, random_floats

WEIGHTS = random_floats(4, 4)
X = random_floats(3, 4)
Y = np.maximum(X @ WEIGHTS, 0)


@pytest.fixture
def model():
    m = OnnxBuilder()
    return m.finish(m.Relu(m.MatMul(m.input("x", ["rows", 4]), WEIGHTS)))


@pytest.fixture
def session(model):
    with ferrule.load(model) as loaded:
        yield loaded


def assert_right(outputs):
    np.testing.assert_allclose(outputs["Relu1"], Y, atol=1e-5)


class OnlyDLPack:
    __dlpack__ = staticmethod(X.__dlpack__)
    __dlpack_device__ = staticmethod(X.__dlpack_device__)


class OnlyArrayInterface:
    __array_interface__ = X.__array_interface__


@pytest.mark.parametrize(
    "given",
    [
        X,
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        np.frombuffer(X.tobytes(), np.float32).reshape(3, 4),
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(3, 4),
        X.astype(">f4"),
        X.tolist(),
        memoryview(X),
        OnlyDLPack(),
        OnlyArrayInterface(),
    ],
    ids=[
        "plain",
        "fortran",
        "strided",
        "read-only",
        "unaligned",
        "big-endian",
        "list",
        "buffer",
        "dlpack",
        "interface",
    ],
)
def test_every_kind_of_array_is_an_input(session, given):
    assert_right(session.run(given))
    assert_right(session.run({"x": given}))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": X}, r"no input 'y'.*'x' is missing.*takes 'x' \(float32 \['rows', 4\]\)"),
        ({}, "'x' is missing"),
        ({"x": X, "z": X}, "no input 'z'"),
        (X.astype(np.float64), "must be float32, but got float64"),
        (array.array("i", [1]), "must be float32, but got int32"),
        (X[0], r"rank 2, but got rank 1: shape \(4,\)"),
        (X[:, :3], r"size 4 on axis 1, but got 3: shape \(3, 3\)"),
        (None, "got a NoneType"),
        ("text", "must be float32"),
        ([[1.0], [1.0, 2.0]], "got a list"),
    ],
)
def test_a_wrong_input_says_what_was_expected_and_what_came(session, given, message):
    with pytest.raises(ferrule.InputError, match=message):
        session.run(given)
    assert_right(session.run(X))


def test_python_numbers_take_the_inputs_dtype_unless_that_changes_them():
    m = OnnxBuilder()
    session = ferrule.load(m.finish(m.Neg(m.input("n", [], np.int8))))
    assert session.run(5)["Neg0"] == np.int8(-5)
    for wrong in (300, 1.5):
        with pytest.raises(ferrule.InputError, match="must be int8"):
            session.run(wrong)


def test_outputs_belong_to_the_caller():
    m = OnnxBuilder()
    x = m.input("x", [3, 4])
    y = m.Neg(x)
    session = ferrule.load(m.finish(m.Identity(x), y, m.Identity(y), m.Identity(WEIGHTS), m.Shape(x)))
    first = session.run(X)
    kept = {name: result.copy() for name, result in first.items()}
    for result in session.run(X).values():
        assert not np.shares_memory(result, X)
        result += 1
    assert not np.shares_memory(first["Neg0"], first["Identity2"])
    for results in (first, session.run(X)):
        np.testing.assert_equal(results, kept)


@pytest.mark.parametrize("target", [np.empty((3, 4), np.float32), np.empty((4, 3), np.float32).T])
def test_out_is_filled_and_returned(session, target):
    outputs = session.run(X, out={"Relu1": target})
    assert outputs["Relu1"] is target
    assert_right(outputs)


def test_out_may_be_the_input(session):
    x = X.copy()
    assert_right(session.run(x, out={"Relu1": x}))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"y": Y.copy()}, "no output 'y'"),
        ({"Relu1": np.zeros((2, 4), np.float32)}, r"shape \(3, 4\), but got float32 of shape \(2, 4\)"),
        ({"Relu1": np.zeros((3, 4))}, "but got float64"),
        ({"Relu1": np.broadcast_to(Y, Y.shape)}, "read-only"),
        ({"Relu1": []}, "must be a numpy array"),
        ([Y], "maps output names"),
    ],
)
def test_a_wrong_out_is_refused(session, out, message):
    with pytest.raises(ferrule.InputError, match=message):
        session.run(X, out=out)


def test_inner_tensors_as_outputs(model):
    session = ferrule.load(model, outputs=["Relu1", "MatMul0"])
    outputs = session.run(X)
    assert list(outputs) == ["Relu1", "MatMul0"]
    np.testing.assert_allclose(outputs["MatMul0"], X @ WEIGHTS, atol=1e-5)
    assert session.outputs[1] == ferrule.TensorInfo("MatMul0", np.dtype(np.float32), (None, 4))
    with pytest.raises(ferrule.ConfigError, match=r"no tensor 'MatMul9'.*MatMul0"):
        ferrule.load(model, outputs=["MatMul9"])


def test_placement_refuses_a_bare_shape(session):
    with pytest.raises(ferrule.InputError, match="maps input names to shapes"):
        session.placement((3, 4))


def test_a_file_whose_name_starts_with_a_tilde(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~draft.onnx").write_bytes(model)
    assert_right(pickle.loads(pickle.dumps(ferrule.load("~draft.onnx"))).run(X))


def test_a_pickle_follows_a_link_as_the_load_did(model, tmp_path):
    (tmp_path / "real/inner").mkdir(parents=True)
    (tmp_path / "real/model.onnx").write_bytes(model)
    (tmp_path / "link").symlink_to(tmp_path / "real/inner")
    assert_right(pickle.loads(pickle.dumps(ferrule.load(tmp_path / "link/../model.onnx"))).run(X))


def test_placement_needs_shapes_or_a_run(session):
    with pytest.raises(ferrule.InputError, match="free dimensions"):
        session.placement()
    with pytest.raises(ferrule.InputError, match="size 4 on axis 1"):
        session.placement({"x": (2, 5)})
    planned = session.placement({"x": (2, 4)})
    session.run(X)
    assert session.placement() == planned
    assert [(record.node, record.op, record.backend) for record in planned] == [
        ("MatMul0", "matmul", "cpu"),
        ("Relu1", "map", "cpu"),
    ]


def test_profile_names_every_node_and_stats_count_plans(session):
    assert {node for step in session.profile(X) for node in step.nodes} == {"MatMul0", "Relu1"}
    stats = session.stats()
    assert stats["plans"] == 1
    assert stats["memory_bytes"] >= WEIGHTS.nbytes
    assert {"programs_built", "programs_from_cache"} <= stats.keys()


def test_a_closed_session_says_so(session):
    outputs = session.run(X)
    session.close()
    session.close()
    assert_right(outputs)
    for use in (lambda: session.run(X), session.stats, session.placement, session.reset, lambda: session.profile(X)):
        with pytest.raises(ferrule.FerruleError, match="closed"):
            use()


def test_a_dropped_session_frees_its_device(model, monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    ferrule.load(model).run(X)
    gc.collect()
    assert (device.open_programs, device.closed) == (0, True)


def test_a_pickled_session_finds_its_model_from_another_folder(model, tmp_path, monkeypatch):
    (tmp_path / "model.bin").write_bytes(model)
    monkeypatch.chdir(tmp_path)
    pickled = [pickle.dumps(ferrule.load(source, backend="reference")) for source in ("model.bin", bytearray(model))]
    monkeypatch.chdir(tmp_path.parent)
    for session in map(pickle.loads, pickled):
        assert_right(session.run(X))
        assert session.placement()[0].backend == "reference"


def test_an_unavailable_backend_survives_pickling(model):
    with pytest.raises(ferrule.BackendUnavailable) as caught:
        ferrule.load(model, backend="no-such-backend")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def zipped(name):
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"\x80\x02")
    return contents.getvalue()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n\n<!DOCTYPE html><html></html>", "HTML page"),
        pytest.param(zipped("archive/data.pkl"), "PyTorch checkpoint", id="zip"),
        pytest.param(zipped("archive/data.pkl")[:50], "cut short", id="cut zip"),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint"),
        (b'\x02\x00\x00\x00\x00\x00\x00\x00{"a"', "safetensors"),
        (b"just some words", "not an ONNX, TFLite, MNN or TNN model"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, contents, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(contents)
    with pytest.raises(ferrule.ModelError, match=f"model.onnx.*{message}"):
        ferrule.load(path)


def test_every_truncation_is_a_model_error(model):
    for length in range(len(model)):
        with pytest.raises(ferrule.ModelError):
            ferrule.load(model[:length])


@pytest.mark.parametrize("source", ["missing.onnx", ".", "a\0b", 7, None, "hf://owner/repo"])
def test_a_source_that_gives_no_file_is_a_model_error(source):
    with pytest.raises(ferrule.ModelError):
        ferrule.load(source)


def test_a_session_with_an_empty_section_of_settings_pickles(model):
    session = ferrule.load(model, config={"opencl": None})
    assert pickle.loads(pickle.dumps(session)).inputs == session.inputs


@pytest.mark.parametrize(("given", "advice"), [(None, "Pass an array"), ("cat.jpg", "read that into an array")])
def test_what_is_no_array_is_not_told_to_change_its_dtype(given, advice):
    m = OnnxBuilder()
    with pytest.raises(ferrule.InputError, match=advice):
        ferrule.load(m.finish(m.Neg(m.input("x", [2])))).run(given)
