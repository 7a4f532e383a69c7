import importlib.util
import os
import subprocess
import sys

import pytest

from tests.stress.damage import READERS
from tests.support import require

RUNS = 3000


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("reader", READERS)
def test_a_short_seeded_fuzz_finds_nothing(reader, tmp_path):
    require(importlib.util.find_spec("atheris"), "atheris is not installed")
    command = [sys.executable, "-m", "tests.stress.fuzz", reader, tmp_path, f"-runs={RUNS}", "-seed=1"]
    result = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=os.environ | {"PYTHONHASHSEED": "0"}
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert not list(tmp_path.glob("finding-*")), result.stdout[-3000:]
    assert f"Done {RUNS} runs" in result.stderr
    assert any(not path.name.startswith("sound-") for path in (tmp_path / "corpus").iterdir()), (
        "coverage guided nothing"
    )
