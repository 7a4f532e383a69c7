"""Kernels that do not match the Python beside them are refused, with the command that mends it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule_cpu
from ferrule_cpu.native import enum, usable_instruction_sets
from tests.onnx_builder import OnnxBuilder

ROOT = Path(__file__).parents[2]
LOAD = """
import sys, ferrule
try:
    ferrule.load(sys.argv[1]).close()
except ferrule.BackendUnavailable as error:
    sys.exit(str(error))
"""


@pytest.fixture
def package(tmp_path):
    """In a copy of the checkout."""
    copy = tmp_path / "plugins" / "cpu" / "ferrule_cpu"
    shutil.copytree(Path(ferrule_cpu.__file__).parent, copy)
    shutil.copytree(ROOT / "csrc", tmp_path / "csrc")
    return copy


def python(package, *arguments):
    paths = os.pathsep.join([str(package.parent), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths, "COLUMNS": "400"}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def load(package):
    model = OnnxBuilder()
    path = package.parent / "model.onnx"
    path.write_bytes(model.finish(model.Relu(model.input("x", (4,)))))
    return python(package, "-c", LOAD, path)


def replace_library(path, source):
    path.unlink()
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)


def edit_sources(package):
    with (package.parents[2] / "csrc" / "kernels" / "vector.h").open("a") as source:
        source.write("// changed\n")


def forget_interface(package):
    (package / "_interface.py").unlink()


def use_a_runtime_from_before_fingerprints(package):
    replace_library(package / "libruntime.so", "int ferrule_supports(const char *name) { return 1; }")


def use_other_kernels(package):
    source = f"unsigned ferrule_fingerprint(void) {{ return {enum('FINGERPRINT') ^ 1}u; }}"
    replace_library(package / f"libkernels_{usable_instruction_sets()[0]}.so", source)


def test_a_copy_of_the_checkout_loads(package):
    assert load(package).returncode == 0


@pytest.mark.parametrize(
    "spoil", [edit_sources, forget_interface, use_a_runtime_from_before_fingerprints, use_other_kernels]
)
def test_load_refuses_stale_kernels(package, spoil):
    spoil(package)
    result = load(package)
    assert result.returncode == 1
    assert "the Python beside them" in result.stderr
    assert f"pip install -e {package.parents[2]}" in result.stderr


def test_an_installed_package_is_told_to_install_again(package):
    shutil.rmtree(package.parents[2] / "csrc")
    use_other_kernels(package)
    assert "pip install --force-reinstall" in load(package).stderr


def test_doctor_reports_stale_kernels(package):
    use_other_kernels(package)
    report = python(package, "-m", "ferrule.cli", "doctor").stdout
    assert "do not match the Python beside them" in report
    assert "pip install -e" in report
