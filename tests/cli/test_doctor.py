import dataclasses
import json

import pytest
from click.testing import CliRunner

from ferrule.cli.commands.doctor import doctor
from ferrule.records import BackendInfo
from ferrule.registry.native import get_include
from tests.compiler import build_library
from tests.isolation import isolated  # noqa: F401
from tests.native.test_adapter import ECHO


def report(*arguments, **variables):
    result = CliRunner().invoke(
        doctor, arguments, env={"FERRULE_OPENCL_LIBRARY_PATH": "/absent/libOpenCL.so", **variables}
    )
    assert result.exit_code == 0, result.output
    return result.output


def test_the_report_has_each_path_source_and_fix():
    text = report(FERRULE_THREADS="3")
    assert "cpu is available" in text
    assert "opencl is unavailable: no library in opencl.library_path was found" in text
    assert "tried  /absent/libOpenCL.so: not found\n  fix    Correct opencl.library_path" in text
    assert "3  (FERRULE_THREADS)" in text


def test_a_misspelt_variable_is_pointed_out():
    with pytest.warns(UserWarning, match="FERRULE_BAKEND .* Did you mean FERRULE_BACKEND") as warned:
        report(FERRULE_BAKEND="opencl", FERRULE_CORPUS="/data", FERRULE_ACME_DEVICE="0", FERRULE_THREADS="1")
    assert len(warned) == 1


def test_json_has_the_records_fields():
    found = json.loads(report("--json"))
    backends = {info["name"]: info for info in found["backends"]}
    assert list(backends)[:4] == ["cpu", "reference", "opencl", "nnapi"]
    assert list(backends["cpu"]) == [field.name for field in dataclasses.fields(BackendInfo)]
    assert backends["opencl"]["tried"] == [{"path": "/absent/libOpenCL.so", "outcome": "not found"}]
    setting = {
        "name": "opencl.library_path",
        "value": ["/absent/libOpenCL.so"],
        "source": "FERRULE_OPENCL_LIBRARY_PATH",
    }
    assert setting in found["settings"]
    assert "ferrule" in found["system"]["packages"]


def test_the_report_holds_no_secret_and_no_escape_sequence(tmp_path):
    names_itself = '-DON_OPEN=info->name = "\\033]0;title\\a"; return FERRULE_OK'
    build_library(tmp_path / "libecho.so", ECHO, f"-I{get_include()}", names_itself)
    (tmp_path / "config.toml").write_text('plugin_path = ["."]\n[echo]\nlicence = "hunter2"\n')
    variables = {"FERRULE_CONFIG": str(tmp_path / "config.toml"), "HF_TOKEN": "hunter2"}
    text = report(**variables)
    assert r"\x1b]0;title\x07" in text
    assert "echo.licence" in text
    assert "hunter2" not in text + report("--json", **variables)
