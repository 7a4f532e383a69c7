"""Finding drivers, against the system's real loader, real PoCL and a pretend driver that stands in for GPUs."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ferrule.plugin import resolve_library
from ferrule.system.libraries.probe_child import loaded_cpp_runtimes
from ferrule.system.libraries.probing import probe_library
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.discovery import places
from tests.compiler import build_library, on_load
from tests.support import require

DRIVER = Path(__file__).with_name("driver.c")
POCL_ICD = Path("/etc/OpenCL/vendors/pocl.icd")
require(POCL_ICD.exists(), "needs PoCL (pocl-opencl-icd)")
require(Path("/usr/include/CL/cl_icd.h").exists(), "needs the OpenCL headers (opencl-c-headers)")

# In a process of its own, because a loader reads its .icd files once.
CHOOSE = """
import json, sys
from ferrule.plugin import BackendUnavailable
from ferrule.registry.discovery import with_sections
from ferrule.settings import load_settings
from ferrule_opencl.driver.discovery import choose_device
try:
    found = choose_device(with_sections(load_settings({"opencl": json.loads(sys.argv[1])})))
    result = dict(vars(found.info), others=[d.name for d in found.others], mode=found.library.mode, reason=None)
except BackendUnavailable as error:
    found, result = error, dict(reason=error.reason, fix=error.fix, name=None)
print(json.dumps(dict(result, tried={attempt.path: attempt.outcome for attempt in found.tried})))
"""


def choose(**section):
    done = subprocess.run([sys.executable, "-c", CHOOSE, json.dumps(section, default=str)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return SimpleNamespace(**json.loads(done.stdout))


def driver(path, *flags, devices='{0, GPU, "Pretend GPU"}', before=""):
    source = DRIVER.read_text()
    others = " ".join(f"F({name}, succeed)" for name in cl.REQUIRED if not re.search(rf"F\({name},", source))
    return build_library(path, before + source, "-w", f"-DDEVICES={devices}", f"-DOTHERS(F)={others}", *flags)


@pytest.fixture
def vendors(tmp_path, monkeypatch):
    """An empty folder of .icd files, on a machine that shows no vendor's driver of its own."""
    folder = tmp_path / "vendors"
    folder.mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(folder))
    if not all(map(places.is_loader, places.default_entries([]))):
        pytest.skip("this machine has a real driver with no .icd file, which would be found too")
    return folder


def test_pocl_is_found_once_and_is_emulated(vendors):
    (vendors / "pocl.icd").write_bytes(POCL_ICD.read_bytes())
    found = choose()
    assert (found.kind, found.emulated, found.others, found.mode) == ("cpu", True, [], "dlsym")


def test_pocl_works_without_a_loader():
    found = choose(library_path=[POCL_ICD.read_text().strip()])
    assert (found.kind, found.mode) == ("cpu", "icd")


def test_a_library_with_only_1_2_symbols_and_no_unversioned_link_is_found(vendors, tmp_path, monkeypatch):
    library = driver(tmp_path / "lib" / "libOpenCL.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    for found in (choose(), choose(library_path=[library.parent]), choose(library_path=["libOpenCL.so.1"])):
        assert (found.name, found.mode) == ("Pretend GPU", "dlsym")


def test_a_gpu_driver_with_no_icd_file_is_preferred_to_the_loaders_pocl(vendors, tmp_path, monkeypatch):
    (vendors / "pocl.icd").write_bytes(POCL_ICD.read_bytes())
    library = driver(tmp_path / "lib" / "libnvidia-opencl.so.1", "-DICD")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    found = choose()
    assert (found.name, found.emulated, found.mode, len(found.others)) == ("Pretend GPU", False, "icd", 1)


def test_a_driver_that_kills_the_loader_hides_no_other(vendors, tmp_path):
    bad = build_library(tmp_path / "libbad.so", on_load("raise(SIGSEGV);"))
    (vendors / "bad.icd").write_text(f"{bad}\n")
    (vendors / "good.icd").write_text(f"{driver(tmp_path / 'libgood.so', '-DICD')}\n")
    found = choose()
    assert found.name == "Pretend GPU"
    assert found.tried[str(bad)] == "crashed with SIGSEGV while loading"
    assert found.tried[resolve_library("libOpenCL.so.1")] == "crashed with SIGSEGV while listing platforms"


def test_devices_are_ranked_across_platforms_and_chosen_by_index_kind_or_name(tmp_path):
    devices = '{0, CPU, "Slow"}, {1, GPU, "Built-in", 1}, {1, GPU, "llvmpipe"}, {1, GPU, "Mali-G610"}'
    path = [driver(tmp_path / "libtwo.so", devices=devices)]
    best = choose(library_path=path)
    assert [best.name, *best.others] == ["Mali-G610", "Built-in", "llvmpipe", "Slow"]
    for wanted, name in {1: "Built-in", "3": "Slow", "cpu": "Slow", "mali": "Mali-G610", "first": "Slow"}.items():
        assert choose(library_path=path, device=wanted).name == name
    for wanted in (4, -1, "adreno"):
        reason = choose(library_path=path, device=wanted).reason
        assert f"no device matches {wanted!r}" in reason
        assert "0: Mali-G610 (gpu), 1: Built-in (gpu), 2: llvmpipe (gpu), 3: Slow (cpu)" in reason


@pytest.mark.parametrize("section", [{}, {"library_path": ["libOpenCL.so.1"]}], ids=["searched", "named"])
def test_no_icd_file_and_a_stale_one_have_different_messages(vendors, section):
    found = choose(**section)
    assert f"no .icd file in {vendors}" in found.reason
    assert "install" in found.fix.lower()
    (vendors / "gone.icd").write_text("libgone-opencl.so.1\n")
    assert f"{vendors}/gone.icd names libgone-opencl.so.1, which is missing" in choose(**section).reason


@pytest.mark.slow
@pytest.mark.parametrize("form", ["{}", "\ufeff{}\r\n", "\n  {} \n\n", "../libgood.so\n"])
def test_an_icd_file_may_be_untidy(vendors, tmp_path, form):
    library = driver(tmp_path / "libgood.so", "-DICD")
    (vendors / "good.icd").write_bytes(form.format(library).encode())
    assert choose().name == "Pretend GPU"


@pytest.mark.parametrize("content", [b"", "libpocl.so".encode("utf-16"), "libpocl.so".encode("utf-16-le")])
def test_an_unreadable_icd_file_is_named(vendors, content):
    (vendors / "odd.icd").write_bytes(content)
    assert places.registrations() == [(str(vendors / "odd.icd"), None)]
    assert "odd.icd does not hold a library's name" in choose().reason


def test_the_loaders_other_variable_is_followed(vendors, tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_FILENAMES", str(driver(tmp_path / "libgood.so", "-DICD")))
    assert choose().name == "Pretend GPU"


@pytest.mark.parametrize(
    ("flags", "outcome"),
    [
        (["-DNO_FINISH"], "lacks the symbol clFinish"),
        (["-DNO_FINISH", "-DICD"], "lacks the symbol clFinish"),
        (["-DKERNEL="], "the test kernel never ran"),
        (["-DKERNEL=x *= 2"], "the test kernel gave wrong values"),
        (["-DON_BUILD=return -11"], "clBuildProgram failed with CL_BUILD_PROGRAM_FAILURE"),
        (["-DON_BUILD=abort()"], "crashed with SIGABRT while running a test kernel on Pretend GPU"),
    ],
)
def test_a_faulty_driver_is_skipped_with_its_fault_named(tmp_path, flags, outcome):
    bad, good = driver(tmp_path / "libbad.so", *flags), driver(tmp_path / "libgood.so", devices='{0, CPU, "Good"}')
    alone = choose(library_path=[bad])
    assert str(bad) in alone.reason
    assert outcome in alone.reason
    assert alone.fix
    assert choose(library_path=[bad, good]).name == "Good"


@pytest.mark.slow
def test_a_device_that_will_not_be_used_is_spared_the_test_kernel(tmp_path):
    slow = driver(tmp_path / "libslow.so", "-DON_BUILD=abort()", devices='{0, CPU, "Slow"}')
    broken, good = driver(tmp_path / "libbroken.so", "-DKERNEL="), driver(tmp_path / "libgood.so")
    found = choose(library_path=[slow, broken, good])
    assert (found.name, found.others) == ("Pretend GPU", ["Slow"])
    assert found.tried[str(slow)] == "lists Slow (cpu)"
    assert found.tried[str(broken)].endswith("the test kernel never ran")
    assert found.tried[str(good)] == "lists Pretend GPU (gpu); works on Pretend GPU"
    assert "crashed with SIGABRT" in choose(library_path=[slow, good], device="cpu").reason
    crashing = driver(tmp_path / "libcrashing.so", "-DON_BUILD=abort()", devices='{0, GPU, "Unwanted"}')
    assert choose(library_path=[crashing, good], device="pretend").tried[str(crashing)] == "lists Unwanted (gpu)"


def test_a_driver_with_no_device_is_not_a_missing_driver(tmp_path):
    found = choose(library_path=[driver(tmp_path / "libempty.so", devices="")])
    assert "finds no device on its platforms: First" in found.reason


def test_pocl_with_nowhere_to_write_gets_its_own_fix(monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", "/proc/absent")
    found = choose(library_path=["libpocl.so.2"])
    require("was found" not in found.reason, "needs PoCL (pocl-opencl-icd)")
    assert "POCL_CACHE_DIR" in found.fix


def test_only_the_library_path_is_tried(tmp_path):
    found = choose(library_path=[tmp_path / "libOpenCL.so"])
    assert found.tried == {str(tmp_path / "libOpenCL.so"): "not found"}
    assert "library_path" in found.reason
    assert "FERRULE_OPENCL_LIBRARY_PATH" in found.fix


@pytest.mark.parametrize(("kind", "probes"), [("GPU", 1), ("CPU", 2)])
def test_a_warm_start_loads_the_driver_only_to_use_it(tmp_path, kind, probes):
    """One child lists the devices and another tries one, except that a lone GPU is tried by the first."""
    log = tmp_path / "loads"
    counts = on_load(f'FILE *f = fopen("{log}", "a"); fputc(120, f); fclose(f);')
    path = [driver(tmp_path / "libcounts.so", before=counts, devices=f'{{0, {kind}, "Lone"}}')]
    choose(library_path=path)
    assert os.path.getsize(log) == probes + 1
    choose(library_path=path)
    assert os.path.getsize(log) == probes + 2


LIGHT_PROBE = """
import sys
import ferrule_opencl.driver.discovery.probe
from ferrule.system.libraries.probe_child import loaded_cpp_runtimes

def probe(path, stage):
    facts = {"numpy": "numpy" in sys.modules, "runtimes": loaded_cpp_runtimes()}
    from ferrule.plugin import Quantized, evaluate
    from ferrule import load
    return facts
"""


def test_a_probe_starts_without_numpy_but_with_its_parents_cpp_runtime(tmp_path, monkeypatch):
    (tmp_path / "light_probe.py").write_text(LIGHT_PROBE)
    monkeypatch.syspath_prepend(tmp_path)
    result = probe_library(importlib.import_module("light_probe").probe, "unused", 60)
    assert result["facts"] == {"numpy": False, "runtimes": loaded_cpp_runtimes()}


def test_a_device_older_than_opencl_1_2_is_refused_with_the_reason(tmp_path):
    found = choose(library_path=[driver(tmp_path / "libMesaOpenCL.so", '-DVERSION="OpenCL 1.1 Mesa"')])
    assert "offers only OpenCL 1.1 Mesa on Pretend GPU" in found.reason
    assert "Rusticl" in found.fix


def test_a_pixels_gateway_is_enabled_and_asked_for_each_function(tmp_path):
    source = f"""
    #include <dlfcn.h>
    static void *hidden;
    void enableOpenCL(void) {{ hidden = dlopen("{driver(tmp_path / "hidden.so")}", RTLD_NOW); }}
    void *loadOpenCLPointer(const char *name) {{ return hidden ? dlsym(hidden, name) : 0; }}
    """
    build_library(tmp_path / "libOpenCL-pixel.so", source, "-ldl")
    found = choose(library_path=[tmp_path])
    assert (found.name, found.mode) == ("Pretend GPU", "gateway")


def test_android_loads_a_driver_from_the_vendors_namespace(tmp_path, monkeypatch):
    source = f"""
    #include <dlfcn.h>
    #include <string.h>
    void *android_load_sphal_library(const char *name, int flags) {{
        return strcmp(name, "libvendor.so") ? 0 : dlopen("{driver(tmp_path / "hidden.so")}", flags);
    }}
    """
    build_library(tmp_path / "libvndksupport.so", source, "-ldl")
    script = """if True:
        import sys
        from ferrule_opencl.driver.binding import Library
        sys.getandroidapilevel = lambda: 33
        print(len(Library("libvendor.so").platforms()))
        Library("libabsent.so")
    """
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr.splitlines()[-1].endswith("not found")) == ("1\n", True)
