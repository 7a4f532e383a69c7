"""The example backends of version 0.1, and its header. Those copies never change: each later release must run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
from tests.compiler import build_library
from tests.isolation import isolated  # noqa: F401
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats
from tests.support import require

RELEASED = Path(__file__).with_name("backends-0.1")


@pytest.fixture(params=["tiny", "blas built then", "blas built now"])
def backend(request, tmp_path, monkeypatch):
    """Installs it, for this process and its children, and gives its name."""
    if request.param == "tiny":
        info = tmp_path / "tiny-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: tiny\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[ferrule]\ntiny = ferrule_tiny\n")
        (tmp_path / "ferrule_tiny.py").write_bytes((RELEASED / "ferrule_tiny.py").read_bytes())
        monkeypatch.syspath_prepend(tmp_path)
    else:
        require(list(Path("/usr/include").glob("*/cblas.h")), "needs OpenBLAS (libopenblas-dev)")
        include = RELEASED / "include" if request.param == "blas built then" else ferrule.get_include()
        build_library(tmp_path / "libferrule_blas.so", RELEASED / "blas.c", f"-I{include}", "-lopenblas")
        monkeypatch.setenv("FERRULE_PLUGIN_PATH", str(tmp_path))
    yield request.param.split()[0]
    sys.modules.pop("ferrule_tiny", None)


def test_it_runs_its_share_of_a_model_at_each_size(backend):
    m = OnnxBuilder()
    hidden = m.Erf(m.MatMul(m.input("x", ["rows", 8]), random_floats(8, 6)))
    model = m.finish(m.MatMul(hidden, random_floats(6, 5, seed=1)))
    with ferrule.load(model, backend=[backend, "cpu"], fallback=False) as session:
        for rows in (3, 1, 17, 3):
            inputs = {"x": random_floats(rows, 8)}
            assert_same(session.run(inputs), oracle(model)(inputs))
            assert [record.backend for record in session.placement()] == [backend, "cpu", backend]


@pytest.mark.slow
def test_it_conforms(backend, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--pyargs", "ferrule.testing", "--backend", backend]
    done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 10
