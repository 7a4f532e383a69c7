"""Models and commands give on Windows what they gave on the machine that prepared them."""

import _thread
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import ferrule

RESULTS = Path(os.environ["PREPARED_FOLDER"], "results")
MODELS = sorted(file.name.removesuffix(".in.npz") for file in RESULTS.glob("*.in.npz"))


def arrays(name, side):
    with np.load(RESULTS / f"{name}.{side}.npz") as stored:
        return dict(stored)


def assert_agrees(found, name):
    """Within the limits that hold between any two correct engines."""
    for output, expected in arrays(name, "out").items():
        difference = np.abs(found[output].astype(np.float64) - expected).max()
        if expected.dtype.kind in "iu":
            assert difference <= 1, output
        else:
            assert difference <= (3e-3 if expected.dtype == np.float16 else 1e-4) * np.abs(expected).max(), output


@pytest.mark.parametrize("name", MODELS)
def test_a_model_runs_cold_and_warm(prepared, cache, name):
    for _ in range(2):
        with ferrule.load(prepared / "models" / name, backend="cpu", threads=2) as session:
            assert_agrees(session.run(arrays(name, "in")), name)


@pytest.mark.parametrize("backend", ["opencl", "blas"])
def test_a_model_runs_on_another_backend(prepared, cache, monkeypatch, backend):
    monkeypatch.setenv("FERRULE_PLUGIN_PATH", str(prepared / "plugins"))
    with ferrule.load(prepared / "models" / "layers.onnx", backend=[backend, "cpu"], precision="fp32") as session:
        assert_agrees(session.run(arrays("layers.onnx", "in")), "layers.onnx")
        assert backend in {node.backend for node in session.placement()}


def test_a_models_file_can_be_replaced_and_the_cache_cleared_under_a_session(prepared, folder, cache, command):
    model, result = shutil.copy(prepared / "models" / "layers.onnx", folder), folder / "résultat.npz"
    command("run", model, "--input", RESULTS / "layers.onnx.in.npz", "--output", result)
    assert_agrees(np.load(result), "layers.onnx")
    (entry,) = cache.glob("models/*.prepared")
    written = entry.stat().st_ino
    with ferrule.load(model) as session:
        assert entry.stat().st_ino == written
        os.remove(model)
        command("cache", "clear")
        assert not list(cache.glob("models/*.prepared"))
        assert_agrees(session.run(arrays("layers.onnx", "in")), "layers.onnx")


def test_doctor_finds_every_backend(prepared, command, monkeypatch):
    monkeypatch.setenv("FERRULE_PLUGIN_PATH", str(prepared / "plugins"))
    report = json.loads(command("doctor", "--json"))
    states = {backend["name"]: backend["available"] for backend in report["backends"]}
    assert states == {"cpu": True, "opencl": True, "blas": True, "reference": True, "nnapi": False}
    assert report["system"]["architecture"] == "x86_64"
    assert report["features"]["opencl"]["outcome"] == "passed"


def test_names_in_any_script_pass_through_a_pipe(prepared, command):
    assert "entrée 海" in command("info", prepared / "models" / "layers.onnx")
    assert "没有" in command("info", "没有.onnx", status=2)


def test_a_closed_pipe_ends_a_command_quietly(prepared):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = [sys.executable, "-m", "ferrule.cli", "info", prepared / "models" / "layers.onnx", "--json"]
    done = subprocess.run(arguments, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_bench_measures_memory(prepared, command):
    report = command("bench", prepared / "models" / "layers.onnx", "--json", "--runs", 2)
    assert 10**7 < int(re.search(r'"peak\w*": (\d+)', report)[1]) < 10**10


def test_chat_takes_a_question_as_it_is_written(prepared, command):
    expected = json.loads((prepared / "chat.json").read_text())
    chat = ["chat", prepared / "language", "--max-tokens", 8, "--temperature", 0, "--json"]
    assert json.loads(command(*chat, "--prompt", expected["question"]))["ids"] == expected["ids"]
    assert json.loads(command(*chat, lines=expected["question"] + "\r\n"))["ids"] == expected["ids"]


def test_ctrl_c_ends_a_loop_of_runs_and_the_session_lives_on(prepared):
    feeds = arrays("layers.onnx", "in")
    with ferrule.load(prepared / "models" / "layers.onnx", threads=2) as session:
        session.run(feeds)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, _thread.interrupt_main).start()
            while True:
                session.run(feeds)
        assert_agrees(session.run(feeds), "layers.onnx")
