"""A load in a process that has too little memory."""

import subprocess
import sys

import numpy as np
import pytest

from tests.onnx_builder import OnnxBuilder

STARVED = """
import resource, sys, ferrule
ferrule.load(sys.argv[1], threads=1)
with open("/proc/self/statm") as sizes:
    used = int(sizes.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[3]) * 2**20,) * 2)
try:
    ferrule.load(sys.argv[2], threads=1)
except ferrule.ModelError as error:
    print(error)
"""


def products(count, side):
    m = OnnxBuilder()
    x = m.input("x", [1, side])
    for _ in range(count):
        x = m.MatMul(x, np.ones((side, side), np.float32))
    return m.finish(x)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on the address space")
@pytest.mark.parametrize(
    ("count", "side", "megabytes"),
    [(1, 4096, 20), (1, 4096, 80), (2000, 60, 45)],
    ids=["to read it", "to pack its weights", "to parse it"],
)
def test_too_little_memory(tmp_path, count, side, megabytes):
    (tmp_path / "small.onnx").write_bytes(products(1, 4))
    (tmp_path / "large.onnx").write_bytes(products(count, side))
    arguments = [sys.executable, "-c", STARVED, "small.onnx", "large.onnx", str(megabytes)]
    child = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "not enough memory" in child.stdout, child.stderr
    assert 'memory="low"' in child.stdout
