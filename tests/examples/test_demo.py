import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models.support import zoo_path

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"
CHAT = DEMO.with_name("chat.py")


@pytest.mark.slow
def test_the_demo_ranks_by_meaning_with_no_driver_and_no_corpus(tmp_path):
    zoo_path("minilm.onnx")
    absent = {"FERRULE_OPENCL_LIBRARY_PATH": str(tmp_path / "libOpenCL.so"), "FERRULE_CORPUS": str(tmp_path)}
    environment = {**os.environ, **absent, "COLUMNS": "200"}
    output = subprocess.check_output([sys.executable, DEMO], cwd=tmp_path, env=environment, text=True)
    assert max(output.index("Profile the code"), output.index("Caching results")) < output.index("the marathon")
    assert "opencl is unavailable" in output
    cpu, reference = next(line for line in output.splitlines() if "Profile the code" in line).split()[:2]
    assert abs(float(cpu) - float(reference)) < 2e-4


def test_without_a_network_the_demo_says_what_it_needs(tmp_path):
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, DEMO], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("The demo could not download tokenizer.json")


@pytest.mark.slow
def test_the_chat_remembers_its_first_answer():
    output = subprocess.check_output([sys.executable, CHAT], text=True)
    assert "Paris" in output.partition("Name two")[0]
    assert output.count("tokens a second") == 2


def test_without_a_network_the_chat_is_left_out(tmp_path):
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    assert "could not be downloaded" in subprocess.check_output([sys.executable, CHAT], env=environment, text=True)
