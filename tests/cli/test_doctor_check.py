"""`ferrule doctor --check`, on the CPU and on backends that fail in each way."""

import json
import subprocess
import sys
import warnings

import pytest
from click.testing import CliRunner

from ferrule.cli import examiner
from ferrule.cli.commands.doctor import doctor
from ferrule.testing import examination
from tests.isolation import isolated  # noqa: F401
from tests.models.support import require_backend
from tests.opencl.shim import Shim


@pytest.fixture(autouse=True)
def in_an_empty_folder(isolated, tmp_path, monkeypatch):  # noqa: F811
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("FERRULE_OPENCL_LIBRARY_PATH", "/absent/libOpenCL.so")


def only(monkeypatch, *cases):
    tasks = [{"task": "conformance", "name": name, "precision": "fp32"} for name in cases]
    monkeypatch.setattr(examination, "list_tasks", lambda: tasks)


def outcomes(file, backend):
    with open(file) as report:
        return [case["outcome"] for case in json.load(report)["checks"][backend]["conformance"]]


def test_it_writes_one_report_and_needs_no_pytest(tmp_path, monkeypatch):
    (tmp_path / "pytest.py").write_text("raise ImportError('there is no pytest')")
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); from ferrule.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "doctor", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (file,) = (tmp_path / "here").iterdir()
    assert f"The report is in {file.name}" in done.stdout
    report = json.loads(file.read_text())
    assert {"backends", "settings", "system"} < set(report)
    assert outcomes(file, "cpu").count("passed") > 40
    assert all(result["seconds"] > 0 and result["steps"] for result in report["checks"]["cpu"]["benchmark"])


@pytest.mark.slow
def test_a_crash_and_a_failure_are_findings_and_the_check_goes_on(tmp_path, monkeypatch):
    monkeypatch.delenv("FERRULE_OPENCL_LIBRARY_PATH")
    require_backend("opencl")
    monkeypatch.setenv("FERRULE_OPENCL_LIBRARY_PATH", Shim(tmp_path / "libshim.so").path)
    monkeypatch.setenv("SHIM_CRASHES", "void pool_")
    monkeypatch.setenv("SHIM_REFUSES", "void matmul_")
    only(monkeypatch, "pool-max-2x2", "matmul-7x3-15", "conv-one-pixel")
    result = CliRunner().invoke(doctor, ["--check", "--backend", "opencl", "-o", "mine.json"])
    assert (result.exit_code, outcomes("mine.json", "opencl")) == (1, ["crashed", "failed", "passed"])
    assert "FAULT  pool-max-2x2 in fp32: crashed" in result.output


def test_a_hang_ends_the_child_and_the_check_gives_up_in_the_end(monkeypatch):
    monkeypatch.setattr(examiner, "_PATIENCE", 0)
    only(monkeypatch, *["conv-one-pixel"] * 5)
    result = CliRunner().invoke(doctor, ["--check", "--json"])
    assert (result.exit_code, outcomes("ferrule-report.json", "cpu")) == (1, [*["hung"] * 4, "skipped"])
    assert "cpu" in json.loads(result.stdout)["checks"]


def test_a_wrong_result_is_told_apart(monkeypatch):
    requests, answers = [".", {"task": "benchmark", "backend": "cpu", "name": "encoder layer", "precision": "fp32"}], []
    monkeypatch.setattr("ferrule.testing.harness.tolerance_of", lambda *_: 0)
    with pytest.raises(IndexError), warnings.catch_warnings():
        examination.serve(lambda: requests.pop(0), answers.append)
    assert [(answer["outcome"], "seconds" in answer) for answer in answers] == [("wrong", False)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--check", "-o", "absent/report.json"], "there is no folder"),
        (["--check", "--backend", "opnecl"], "is not one of"),
        (["--check", "--backend", "opencl"], "is unavailable"),
        (["-o", "report.json"], "go with --check"),
    ],
)
def test_what_cannot_be_done_is_refused_before_the_work(arguments, words, tmp_path):
    result = CliRunner().invoke(doctor, arguments)
    assert result.exit_code and words in f"{result.output}{result.exception}"
    assert not list((tmp_path / "here").iterdir())
