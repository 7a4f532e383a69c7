"""A pickled or copied session is the same model, or a ModelError."""

import copy
import os
import pickle

import huggingface_hub.constants
import numpy as np
import onnx
import pytest

import ferrule
from tests.onnx_builder import OnnxBuilder, random_floats

X = random_floats(1, 32)
COPIERS = [copy.copy, copy.deepcopy, lambda session: pickle.loads(pickle.dumps(session))]


def product(seed):
    m = OnnxBuilder()
    return m.finish(m.MatMul(m.input("x", [1, 32]), random_floats(32, 32, seed=seed)))


def assert_is_the_first(session):
    np.testing.assert_allclose(session.run(X)["MatMul0"], X @ random_floats(32, 32, seed=0), atol=1e-4)


def overwrite_unnoticeably(path, contents):
    """The same file, size and time of modification."""
    before = path.stat()
    assert len(contents) == before.st_size
    path.write_bytes(contents)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.onnx").write_bytes(product(0))
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("copier", COPIERS)
def test_a_file_that_has_changed_since_the_load(path, copier):
    session = ferrule.load(path)
    assert_is_the_first(copier(session))
    overwrite_unnoticeably(path, product(1))
    with pytest.raises(ferrule.ModelError, match=r"m\.onnx.* has changed"):
        copier(session)
    assert_is_the_first(session)


def test_a_touch_changes_nothing_and_a_closed_session_is_still_copied(path):
    session = ferrule.load(path)
    path.write_bytes(product(0))
    session.close()
    assert_is_the_first(copy.copy(session))


def test_a_pickle_opens_again_once_the_same_bytes_are_back(path):
    stored = pickle.dumps(ferrule.load(path))
    path.unlink()
    with pytest.raises(ferrule.ModelError, match=r"m\.onnx"):
        pickle.loads(stored)
    path.write_bytes(product(0))
    assert_is_the_first(pickle.loads(stored))


def test_weights_that_have_changed(path):
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    stored = pickle.dumps(ferrule.load(path))
    assert_is_the_first(pickle.loads(stored))
    overwrite_unnoticeably(path.with_name("weights"), random_floats(32, 32, seed=1).tobytes())
    with pytest.raises(ferrule.ModelError, match=r"weights.* has changed"):
        pickle.loads(stored)


def test_a_link_that_points_elsewhere(path):
    link = path.with_name("latest.onnx")
    link.symlink_to(path)
    session = ferrule.load(link)
    path.with_name("newer.onnx").write_bytes(product(1))
    link.unlink()
    link.symlink_to("newer.onnx")
    with pytest.raises(ferrule.ModelError, match=r"latest\.onnx"):
        copy.copy(session)


def test_a_namesake_in_another_working_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    session = ferrule.load("m.onnx")
    os.mkdir("other")
    monkeypatch.chdir("other")
    (path.parent / "other/m.onnx").write_bytes(product(1))
    assert_is_the_first(copy.copy(session))


def test_a_pickle_of_version_0_1_opens(path):
    class AsItWasStored:
        def __reduce__(self):
            arguments = dict.fromkeys(["backend", "fallback", "threads", "precision", "memory", "power"])
            return ferrule.Session, (path, arguments, None, None, None)

    stored = pickle.dumps(AsItWasStored())
    assert b"ferrule.session" in stored
    assert_is_the_first(pickle.loads(stored))


def test_a_branch_of_the_hub_that_has_moved(tmp_path, monkeypatch):
    """From the hub's cache alone, with no network."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--owner--repo"
    (repository / "refs").mkdir(parents=True)

    def publish(seed):
        commit = str(seed) * 40
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "snapshots" / commit / "m.onnx").write_bytes(product(seed))
        (repository / "refs/main").write_text(commit)
        return ferrule.load("hf://owner/repo/m.onnx")

    stored = pickle.dumps(publish(0))
    newer = publish(1)
    assert_is_the_first(pickle.loads(stored))
    assert not np.allclose(newer.run(X)["MatMul0"], pickle.loads(stored).run(X)["MatMul0"])
