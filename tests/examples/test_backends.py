"""The example backends and the guide, built and installed as their readers would."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
import ferrule.plugin
from benchmarks import agreement, peers, zoo
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats
from tests.support import require

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/backends.md").read_text()


def run(*command, cwd, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    return done.stdout


def copy_of(example, folder):
    if example == "native-backend":
        require(list(Path("/usr/include").glob("*/cblas.h")), "needs OpenBLAS (libopenblas-dev)")
    return shutil.copytree(
        ROOT / "examples" / example, folder / example, ignore=shutil.ignore_patterns("*.so", "build")
    )


def install(package):
    site = package.parent / "site"
    flags = ("--no-build-isolation", "--no-deps", "--no-index", "--target", site)
    run(sys.executable, "-m", "pip", "install", *flags, package, cwd=package.parent)
    return site


def conformance_passes(backend, folder, **variables):
    """How many of the suite's cases the backend accepted and got right."""
    report = run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--pyargs",
        "ferrule.testing",
        "--backend",
        backend,
        cwd=folder,
        **variables,
    )
    return int(re.search(r"(\d+) passed", report)[1])


def snippet(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]


def test_the_python_example_is_short_and_conforms(tmp_path):
    package = copy_of("python-backend", tmp_path)
    assert len((package / "ferrule_tiny.py").read_text().splitlines()) < 100
    assert conformance_passes("tiny", tmp_path, PYTHONPATH=install(package)) > 10


@pytest.mark.slow
def test_the_native_example_installs_with_no_python_and_conforms(tmp_path):
    site = install(copy_of("native-backend", tmp_path))
    assert not list(site.rglob("*.py"))
    report = json.loads(run(sys.executable, "-m", "ferrule.cli", "doctor", "--json", cwd=tmp_path, PYTHONPATH=site))
    assert {info["name"]: info["available"] for info in report["backends"]}["blas"]
    assert conformance_passes("blas", tmp_path, PYTHONPATH=site) > 10


@pytest.mark.slow
def test_mobilenet_runs_split_between_blas_and_cpu(tmp_path):
    folder, name = copy_of("native-backend", tmp_path), "mobilenet_v2.onnx"
    try:
        model, inputs = zoo.path(name), zoo.inputs(name)
    except zoo.Unavailable as error:
        require(False, str(error))
    run("make", f"PYTHON={sys.executable}", cwd=folder)
    with ferrule.load(model, backend=["blas", "cpu"], fallback=False, config={"plugin_path": [folder]}) as session:
        outputs, placement = session.run(inputs), session.placement()
    assert agreement.disagreement(outputs, peers.oracle(model)(inputs), zoo.MODELS[name].arithmetic) is None
    convolutions = [(place.backend, place.reason) for place in placement if place.op == "conv"]
    assert ("blas", None) in convolutions
    # One depthwise convolution in each of the 17 blocks.
    assert sum(backend == "cpu" and "grouped" in reason for backend, reason in convolutions) == 17
    assert all(place.reason for place in placement if place.backend == "cpu")


@pytest.mark.slow
def test_the_guides_python_backend_conforms(tmp_path):
    package = tmp_path / "acme"
    package.mkdir()
    (package / "ferrule_acme.py").write_text(snippet("python"))
    (package / "pyproject.toml").write_text(snippet("toml"))
    assert conformance_passes("acme", tmp_path, PYTHONPATH=install(package)) > 0


def test_the_guides_settings_and_range_work(monkeypatch):
    guide = {}
    for block in re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL):
        exec(block, guide)
    guide["AcmeDevice"] = guide["AcmeRangeDevice"]
    m = OnnxBuilder()
    model = m.finish(m.Add(m.input("x", ["rows", 2]), 1.0))
    with ferrule.load(model, backend=guide["AcmeBackend"](), fallback=False) as session:
        for rows in (2, 5):
            inputs = {"x": random_floats(rows, 2)}
            assert_same(session.run(inputs), oracle(model)(inputs))
    monkeypatch.setenv("FERRULE_ACME_CORES", "many")
    with pytest.raises(ferrule.ConfigError, match="FERRULE_ACME_CORES"):
        ferrule.load(model, backend=guide["AcmeBackend"]())


@pytest.mark.slow
def test_the_guides_native_backend_conforms(tmp_path):
    (tmp_path / "negate.c").write_text(snippet("c"))
    build = re.search(r"^cc .*", GUIDE, re.MULTILINE)[0]
    run("sh", "-c", build, cwd=tmp_path, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert conformance_passes("negate", tmp_path, FERRULE_PLUGIN_PATH=tmp_path) > 0


def test_the_reference_lists_exactly_the_names_of_ferrule_plugin():
    reference = GUIDE.partition("## Reference of")[2]
    listed = {*re.findall(r"^\| `(\w+)", reference, re.MULTILINE), *re.findall(r"`(\w+Attrs)`", reference)}
    assert listed == set(ferrule.plugin.__all__)


@pytest.mark.parametrize("folder", ["plugins/cpu", "plugins/opencl", "plugins/nnapi", "examples/python-backend"])
def test_backends_import_only_ferrule_plugin(folder):
    imported = set()
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    public = {f"ferrule.plugin.{name}" for name in ferrule.plugin.__all__}
    assert {name for name in imported if name.split(".")[0] == "ferrule"} <= public
