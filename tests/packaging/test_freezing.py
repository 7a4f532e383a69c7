"""Default PyInstaller builds of a program, run once the environment that built them is gone."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.models.support import require_backend, zoo_path
from tests.onnx_builder import OnnxBuilder, oracle, random_floats
from tests.packaging.support import Environment, call, wheel

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

X = random_floats(1, 4, 8, 8)


def small_model():
    model = OnnxBuilder()
    features = model.Relu(model.Conv(model.input("x", X.shape), random_floats(8, 4, 3, 3)))
    return model.finish(model.MatMul(model.Flatten(features), random_floats(288, 5)))


@pytest.fixture(scope="module")
def programs(built, repository, tmp_path_factory):
    """Our plugins come from a wheel and from an editable install. Of the others one is Python, one C and one fatal."""
    folder = tmp_path_factory.mktemp("freezing")
    environment = Environment(folder / "venv")
    sources = shutil.copytree(repository, folder / "sources", symlinks=True, ignore=shutil.ignore_patterns(".git"))
    fatal = folder / "fatal"
    fatal.mkdir()
    (fatal / "fatal_plugin.py").write_text("import os\nos.abort()\n")
    entry = '[project.entry-points.ferrule]\nfatal = "fatal_plugin"'
    (fatal / "pyproject.toml").write_text(f'[project]\nname = "fatal"\nversion = "1"\n{entry}\n')
    packages = [wheel(built, "ferrule"), wheel(built, "ferrule_opencl"), "--editable", sources / "plugins/nnapi"]
    packages += [sources / "examples/python-backend", fatal, sources / "stand-ins/onnxruntime"]
    environment.pip("install", *packages, "pyinstaller==6.22.3", "setuptools>=77")
    environment.pip("install", "--no-build-isolation", sources / "examples/native-backend")

    script = shutil.copy(Path(__file__).with_name("frozen_program.py"), folder / "program.py")
    (folder / "carried.onnx").write_bytes(small_model())
    for form in ("onedir", "onefile"):
        options = [f"--{form}", "--add-data", "carried.onnx:.", "--distpath", form]
        call(environment.folder / "bin/python", "-m", "PyInstaller", *options, script, cwd=folder)
    for built_from in (environment.folder, sources, folder / "build"):
        shutil.rmtree(built_from)
    return {"onedir": folder / "onedir/program/program", "onefile": folder / "onefile/program"}


@pytest.fixture(params=["onedir", "onefile"])
def program(request, programs, tmp_path):
    (tmp_path / "model.onnx").write_bytes(small_model())
    np.save(tmp_path / "x.npy", X)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "FERRULE"))}
    environment |= {"FERRULE_CACHE_DIR": str(tmp_path / "cache"), "STARTS": str(tmp_path / "starts")}

    def run(*arguments):
        (tmp_path / "starts").write_text("")
        done = subprocess.run([run.path, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert (tmp_path / "starts").read_text() == "started\n", "a child ran the program's own code"
        return json.loads(done.stdout)

    run.path, run.form = programs[request.param], request.param
    return run


def assert_is_right(output):
    (expected,) = oracle(small_model())({"x": X}).values()
    np.testing.assert_allclose(output, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("backend", ["cpu", "opencl", "tiny", "blas", "reference"])
def test_each_backend_runs(program, backend):
    if backend == "opencl":
        require_backend(backend)
    found = program("run", "model.onnx", backend)
    assert backend in found["backends"]
    assert_is_right(found["output"])


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_second_start_is_warm_until_the_program_changes(program, backend):
    require_backend(backend)
    first, second = (program("run", "model.onnx", backend) for _ in range(2))
    assert (first["is_warm"], second["is_warm"], second["built"]) == (False, True, 0)
    assert second["output"] == first["output"]
    os.utime(program.path)
    assert not program("run", "model.onnx", backend)["is_warm"]


def test_probes_run_in_children_and_are_remembered(program, tmp_path):
    require_backend("opencl")
    found = program("survey")
    assert found["opencl"][0] and "works" in " ".join(found["opencl"][2])
    assert "in this process" not in str(found)
    assert "SIGABRT" in found["fatal"][1] and "plugin" not in str(found["nnapi"][1])

    def records():
        return {file: file.read_bytes() for file in (tmp_path / "cache/probes").iterdir()}

    before = records()
    program("survey")
    assert before and records() == before


def test_the_stand_in_runs_a_model_that_the_program_carries(program, tmp_path):
    version, output = program("stand_in")
    assert version.endswith("+ferrule")
    assert_is_right(output)
    # One file unpacks the model to a new path each time, so an entry would never be found again.
    assert any(tmp_path.glob("cache/models/*")) == (program.form == "onedir")


@pytest.mark.parametrize("name", ["mobilenet_v1_025.tflite", "ultraface_rfb.mnn"])
def test_the_other_readers_are_there(program, name):
    assert program("describe", zoo_path(name))
