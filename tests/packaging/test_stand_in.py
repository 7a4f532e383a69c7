"""The distribution named onnxruntime, with real pip and the real onnxruntime."""

import runpy
import shutil
import subprocess
import sys
from unittest import mock

import pytest

import ferrule.compat.onnxruntime as stand_in
from tests.discovery.support import negation
from tests.packaging.support import ROOT, Environment, wheel

FOLDER = ROOT / "stand-ins/onnxruntime"
PROGRAM = f"""
import importlib.util, pickle, sys
assert importlib.util.find_spec("onnxruntime")
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
import onnxruntime.capi._pybind_state as state
import onnxruntime

try:
    onnxruntime.InferenceSession("absent.onnx")
except NoSuchFile as error:
    assert isinstance(pickle.loads(pickle.dumps(error)), state.NoSuchFile)
session = onnxruntime.InferenceSession({negation()!r})
assert session.run(None, {{session.get_inputs()[0].name: [1, 2, 3]}})[0].tolist() == [-1, -2, -3]
assert importlib.util.find_spec("onnxruntime") and importlib.util.find_spec("onnxruntime.backend")
assert not importlib.util.find_spec("onnxruntime.absent")
print(onnxruntime.InferenceSession.__module__.partition(".")[0])
"""


def test_each_module_has_two_names_and_runs_once():
    program = f"""{PROGRAM}
from onnxruntime.transformers.io_binding_helper import TypeHelper
import onnxruntime.backend
names = [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]
assert len(names) > 5 and all(sys.modules[name] is sys.modules["ferrule.compat." + name] for name in names)
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=FOLDER, text=True) == "ferrule\n"


def test_its_version_is_the_release_that_the_stand_in_follows(monkeypatch):
    monkeypatch.delenv("STAND_IN_VERSION", raising=False)
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path(FOLDER / "setup.py")
    setup.assert_called_once_with(version=f"{stand_in.__version__}+ferrule")


def dependent(folder, requirement):
    """A package that requires onnxruntime."""
    folder.mkdir()
    project = f'name = "{folder.name}"\nversion = "1"\ndependencies = ["{requirement}"]'
    (folder / "pyproject.toml").write_text(f"[project]\n{project}\n")
    return folder


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_pip_moves_over_and_back(built, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    source = shutil.copytree(FOLDER, tmp_path / "source", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    environment, real = Environment(tmp_path / "venv"), f"onnxruntime=={stand_in.__version__}"

    def engine_and_version():
        program = f"{PROGRAM}from importlib.metadata import version; print(version('onnxruntime'))"
        return environment.python("-c", program).split()

    environment.pip("install", wheel(built, "ferrule"))
    assert environment.python("-c", "import importlib.util as u; print(u.find_spec('onnxruntime'))") == "None\n"
    environment.pip("install", real)
    assert engine_and_version() == ["onnxruntime", stand_in.__version__]

    moved = ["ferrule", f"{stand_in.__version__}+ferrule"]
    environment.pip("install", source)
    assert engine_and_version() == moved
    assert not list(environment.folder.rglob("*pybind11_state*.so"))
    environment.pip("install", real, dependent(tmp_path / "ranged", "onnxruntime>=1.14,<2,!=1.24.1"))
    environment.pip("check")
    assert engine_and_version() == moved
    (tmp_path / "constraints.txt").write_text(f"onnxruntime=={moved[1]}")
    environment.pip("install", "--upgrade", "--constraint", tmp_path / "constraints.txt", "onnxruntime")
    assert engine_and_version() == moved

    monkeypatch.setenv("STAND_IN_VERSION", "1.18.0")
    environment.pip("install", source, dependent(tmp_path / "pinned", "onnxruntime==1.18.0"))
    assert engine_and_version() == ["ferrule", "1.18.0+ferrule"]

    environment.pip("uninstall", "--yes", "onnxruntime", "pinned")
    assert not list(environment.folder.glob("lib/*/site-packages/onnxruntime*"))
    environment.pip("install", real)
    assert engine_and_version() == ["onnxruntime", stand_in.__version__]
