"""The conformance suite and the tests of kernels under Oclgrind, which finds races and stray accesses."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import exhaustive, require

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt.so")
SUITE = ["--pyargs", "ferrule.testing", "--backend", "opencl"]
KERNELS = [Path(__file__).with_name(name) for name in ("test_kernels.py", "test_tiles.py", "test_integer_kernels.py")]
KERNELS += ["-k", "not random_layers"]  # which would take the simulator minutes
SIZES = [Path(__file__).with_name("test_sizes.py"), "-k", "one_range or resize or coming_back"]
#: Each of these would take the simulator minutes. A smaller case of the same kernel stays.
HEAVY = [
    "large",
    "attention and 1x64x64",
    "cached_attention and 37 and not first",
    "cached_attention and one-key-head",
    "sink_attention and (grouped or 37)",
    "many-rows and not 4-bit-zero-points-many",
    "narrow and (3x3 or tied)",
    "block_matmul and rounded",
    "in_lanes or in_any_order or in_a_new_process",  # these replay a sample of all the cases
]
LIGHT = " and ".join(f"not ({words})" for words in HEAVY)
DESKTOP = {"OCLGRIND_COMPUTE_UNITS": "8"}
#: Less than any phone has.
SMALL_DEVICE = {"OCLGRIND_MAX_WGSIZE": "32", "OCLGRIND_LOCAL_MEM_SIZE": "8192", "OCLGRIND_COMPUTE_UNITS": "1"}
STRAY_STORE = """
from ferrule_opencl.compiler.codegen import kernel
from tests.opencl.sketch import Sketch, opened

def test_without_the_guard(monkeypatch):
    monkeypatch.setattr(kernel, "divides", lambda *_: True)
    s = Sketch()
    s.relu(s.input(5))
    with opened() as device:
        s.check(device)
"""


def run_pytest(arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tests", "limits"),
    [
        pytest.param(KERNELS, DESKTOP, id="kernels-desktop"),
        exhaustive(KERNELS, SMALL_DEVICE, id="kernels-small"),
        pytest.param(SIZES, DESKTOP, id="sizes-desktop"),
        pytest.param(SIZES, SMALL_DEVICE, id="sizes-small"),
        exhaustive([*SUITE, "-k", LIGHT], DESKTOP, id="suite-desktop"),
        pytest.param([*SUITE, "-k", LIGHT], SMALL_DEVICE, id="suite-small"),
    ],
)
def test_oclgrind_finds_nothing(tests, limits, tmp_path):
    require(OCLGRIND.exists(), "it needs Debian's oclgrind")
    variables = {"FERRULE_OPENCL_LIBRARY_PATH": str(OCLGRIND), "FERRULE_CACHE_DIR": str(tmp_path), **limits}
    # It exits with 0 whatever it finds. Its log is left on stderr, since each new context would empty a file.
    assert run_pytest(["-s", *tests], OCLGRIND_DATA_RACES="1", OCLGRIND_CHECK_API="1", **variables) == ""


def test_oclgrind_would_find_a_stray_store(tmp_path):
    require(OCLGRIND.exists(), "it needs Debian's oclgrind")
    test = tmp_path / "test_stray.py"
    test.write_text(STRAY_STORE)
    variables = {"FERRULE_OPENCL_LIBRARY_PATH": str(OCLGRIND), "FERRULE_CACHE_DIR": str(tmp_path)}
    assert "Invalid write" in run_pytest(["-s", test], **variables)
