"""The backend passes the suite that every backend is held to."""

import os
import re
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_conformance_suite_passes(config, tmp_path):
    named = {"FERRULE_NNAPI_LIBRARY_PATH": config["nnapi"]["library_path"][0]} if config else {}
    command = [sys.executable, "-m", "pytest", "-q", "--pyargs", "ferrule.testing", "--backend", "nnapi"]
    done = subprocess.run(command, env=os.environ | named, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
    # What a backend declines is skipped, so a backend that declined everything would pass.
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 280
