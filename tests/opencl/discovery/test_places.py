"""Layouts of systems that the tests do not run on, rebuilt in a folder."""

import sys

import pytest

from ferrule.plugin import Candidate
from ferrule_opencl.driver.discovery import advice, places


@pytest.mark.parametrize(
    "file",
    [
        "libmali.so.1",
        "mali/libmali-valhall-g610-g6p0-x11-gbm.so",
        "libGLES_mali.so",
        "libOpenCL_adreno.so",
        "libPVROCL.so.1",
        "libamdocl64.so",
        "intel-opencl/libigdrcl.so",
        "nvidia/current/libnvidia-opencl.so.1",
        "libRusticlOpenCL.so.1",
    ],
)
def test_a_vendors_driver_is_a_candidate(tmp_path, monkeypatch, file):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert str(tmp_path / file) in places.default_entries([])


def test_a_conda_environment_registers_drivers(tmp_path, monkeypatch):
    vendors = tmp_path / "etc/OpenCL/vendors"
    vendors.mkdir(parents=True)
    (vendors / "pocl.icd").write_text("/conda/lib/libpocl.so.2\n")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path))
    assert "/conda/lib/libpocl.so.2" in places.default_entries(places.registrations())


def test_android_asks_for_the_loader_by_name_first(monkeypatch):
    monkeypatch.setattr(sys, "getandroidapilevel", lambda: 31, raising=False)
    assert places.default_entries([])[0] == "libOpenCL.so"


def test_nothing_installed_has_its_own_message():
    reason, fix = advice.explain([Candidate("libOpenCL.so.1", "not found")], [], configured=False)
    assert reason == "no OpenCL loader or driver is installed"
    assert "library_path" in fix


def test_a_device_file_that_is_closed_to_the_user_is_the_fix(monkeypatch):
    monkeypatch.setattr(advice, "device_files", lambda: ["/absent/mali0"])
    _, fix = advice.explain([Candidate("/lib/libmali.so", "loads, but finds no device")], [], configured=False)
    assert "usermod" in fix
    assert "/absent/mali0" in fix
