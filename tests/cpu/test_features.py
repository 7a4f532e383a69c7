"""What the runtime finds out about x86 processors: this one by Linux's account, and others as qemu plays them."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule_cpu
from ferrule_cpu.native import supports
from tests.support import require

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="for x86-64 Linux")

FLAGS = {
    "avx2": "avx2 fma f16c",
    "avxvnni": "avx_vnni",
    "avx512": "avx512f avx512bw avx512dq avx512vl",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
    "amx_tiles": "amx_int8",
    "amx_bf16": "amx_bf16",
}
ASK = """
import ctypes, json, sys
runtime = ctypes.CDLL(sys.argv[1])
features = [name for name in sys.argv[2:] if runtime.ferrule_supports(name.encode())]
print(json.dumps([features, runtime.ferrule_cache_bytes() // 1024]))
"""


def test_features_are_those_that_linux_lists():
    listed = set(Path("/proc/cpuinfo").read_text().split())
    assert {name for name in FLAGS if supports(name)} == {name for name in FLAGS if set(FLAGS[name].split()) <= listed}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processor", "features", "cache_kilobytes"),
    [
        ("Dhyana", ["avx2"], 512),  # Hygon's
        ("Haswell,vendor=CentaurHauls", ["avx2"], 4096),  # Zhaoxin's, which has two names
        ("Haswell,vendor=  Shanghai  ", ["avx2"], 4096),
        ("EPYC-Milan", ["avx2", "adders"], 512),
        ("Haswell,-fma", [], 4096),
        ("Haswell,-xsave", [], 4096),  # The system would not save the registers.
        ("Nehalem", [], 4096),
    ],
)
def test_any_makers_processor_is_understood(processor, features, cache_kilobytes):
    require(shutil.which("qemu-x86_64"), "needs qemu-user")
    runtime = Path(ferrule_cpu.__file__).with_name("libruntime.so")
    command = ["qemu-x86_64", "-cpu", processor, sys.executable, "-S", "-c", ASK, runtime, *FLAGS, "adders"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout) == [features, cache_kilobytes]
