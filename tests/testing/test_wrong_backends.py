"""The conformance suite catches the Python example once a fault is put into it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import sample_of

EXAMPLE = (Path(__file__).parents[2] / "examples/python-backend/ferrule_tiny.py").read_text()
STORE = "target[...] = arrays[value]"
FAULTS = {
    "forgets the bias": ("a @ b + bias[0] if bias else a @ b", "a @ b", "Not equal to tolerance"),
    "sums in halves": ("a, b, *bias = operands", "a, b, *bias = (x.astype('float16') for x in operands)", "tolerance"),
    "drops NaN": ("np.maximum", "np.fmax", "nan"),
    "skips the last element": (STORE, "target.flat[:-1] = arrays[value].flat[:-1]", "Not equal to tolerance"),
    "writes past the end": (
        STORE,
        f"{STORE}; np.lib.stride_tricks.as_strided(target, [target.size + 1], [4])[-1:] *= target.base is None",
        "wrote past an output",
    ),
    "changes an input": (STORE, f"{STORE}; np.copyto(inputs[0], 0)", "changed an input"),
    "accepts what it does not know": ('return f"it has no {node.kind}"', "return None", "Error"),
}


@pytest.mark.parametrize("fault", sample_of(FAULTS, every=4))
def test_a_fault_is_caught(tmp_path, fault):
    right, wrong, complaint = FAULTS[fault]
    assert right in EXAMPLE
    (tmp_path / "ferrule_tiny.py").write_text(EXAMPLE.replace(right, wrong))
    info = tmp_path / "tiny-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: tiny\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ferrule]\ntiny = ferrule_tiny\n")
    command = [sys.executable, "-m", "pytest", "-qx", "--tb=short", "--pyargs", "ferrule.testing", "--backend", "tiny"]
    done = subprocess.run(
        command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)}, text=True, capture_output=True
    )
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout + done.stderr
    assert "1 failed" in done.stdout
    assert complaint in done.stdout
