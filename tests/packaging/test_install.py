"""Installs the three distributions outside the checkout, in each way that a user can, and runs real models."""

import json
import sys
import tomllib
import zipfile
from email import message_from_bytes

import numpy as np
import pytest

from benchmarks import peers
from benchmarks.agreement import disagreement
from tests.models.support import require_backend, zoo_inputs, zoo_path
from tests.packaging.support import FOLDERS, ROOT, Environment, call, wheel

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

MODELS = ["mobilenet_v2.onnx", "resnet18.onnx", "resnet50.onnx", "ultraface_rfb.onnx", "minilm.onnx"]
OTHER_FORMATS = {"mobilenet_v1_025.tflite": "fp32", "ultraface_rfb.mnn": "small weights"}


class ModelEnvironment(Environment):
    def check(self, name, backend="cpu"):
        inputs = zoo_inputs(name)
        np.savez(self.folder / "in.npz", **inputs)
        self.ferrule("run", zoo_path(name), "-i", "in.npz", "-o", "out.npz", "-b", backend, "--no-fallback")
        expected = peers.oracle(zoo_path(name))(inputs)
        assert disagreement(dict(np.load(self.folder / "out.npz")), expected, OTHER_FORMATS.get(name, "fp32")) is None

    def check_everything(self):
        for name in [*MODELS, *OTHER_FORMATS]:
            self.check(name)
        require_backend("opencl")
        self.check("ultraface_rfb.onnx", "opencl")


@pytest.mark.parametrize("name", FOLDERS)
def test_a_wheel_is_complete(repository, built, name):
    with zipfile.ZipFile(wheel(built, name)) as archive:
        files = archive.namelist()
        metadata = message_from_bytes(archive.read(next(file for file in files if file.endswith("/METADATA"))))
        assert b"Apache License" in archive.read(next(file for file in files if file.endswith("/LICENSE")))
    assert metadata["License-Expression"] == "Apache-2.0"
    assert all(metadata[key] for key in ("Summary", "Requires-Python", "Keywords", "Classifier"))
    assert "pip install" in metadata.get_payload() or "make demo" in metadata.get_payload()
    packages = {file.partition("/")[0] for file in files if ".dist-info/" not in file}
    assert packages == ({"ferrule", "ferrule_cpu"} if name == "ferrule" else {name})
    assert f"{name}/py.typed" in files
    sources = repository / ("core" if name == "ferrule" else FOLDERS[name])
    assert {str(file.relative_to(sources)) for file in (sources / name).rglob("*.py")} <= set(files)
    assert wheel(built, name).name.endswith("-py3-none-any.whl") == (name != "ferrule")


def test_the_cpu_wheel_serves_any_python_and_passes_auditwheel(built, tmp_path):
    call(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", tmp_path, wheel(built, "ferrule"))
    (repaired,) = tmp_path.glob("*.whl")
    assert "-py3-none-manylinux" in repaired.name
    with zipfile.ZipFile(repaired) as archive:
        assert not [file for file in archive.namelist() if ".libs/" in file and not file.endswith("/")]
        assert any(file.endswith("/ferrule.h") for file in archive.namelist())


def test_wheels_run_real_models_and_plugins_come_and_go(built, tmp_path):
    environment = ModelEnvironment(tmp_path)
    environment.pip("install", wheel(built, "ferrule"))
    refusal = ["bench", zoo_path("mnist.onnx"), "--backend", "opencl"]
    assert "not installed" in environment.ferrule(*refusal, status=3)

    (sdist,) = built.glob("ferrule_nnapi-*.tar.gz")
    environment.pip("install", wheel(built, "ferrule_opencl"), sdist)
    reasons = [str(backend["reason"]) for backend in json.loads(environment.ferrule("doctor", "--json"))["backends"]]
    assert not any("plugin" in reason for reason in reasons)
    environment.check_everything()

    environment.pip("uninstall", "--yes", "ferrule-opencl")
    assert "not installed" in environment.ferrule(*refusal, status=3)
    environment.check("mnist.onnx")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest releases have no wheels for this Python")
def test_the_oldest_dependencies_that_are_allowed_run_each_format(built, tmp_path):
    allowed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    environment = ModelEnvironment(tmp_path)
    environment.pip("install", wheel(built, "ferrule"), *(entry.replace(">=", "==") for entry in allowed))
    for name in ["mobilenet_v2.onnx", *OTHER_FORMATS]:
        environment.check(name)


def test_a_git_url_runs_real_models(repository, tmp_path):
    url = f"git+{repository.as_uri()}"
    environment = ModelEnvironment(tmp_path)
    environment.pip("install", url, f"{url}#subdirectory=plugins/opencl")
    environment.check_everything()
