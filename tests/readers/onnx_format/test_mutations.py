import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_changed_node_cases_run_or_are_refused():
    command = [sys.executable, "-m", "tests.readers.onnx_format.mutations", "2000"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "'ran'" in done.stdout
    assert "'refused'" in done.stdout
