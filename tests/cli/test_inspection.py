"""`info`, `bench`, `profile` and `cache`."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from tests.models.support import require_backend, zoo_path

NETWORK = "(float[n, 4, 8, 8] x) => (float[n, 6, 6, 6] y) { c = Conv<group = 2>(x, w)\n y = Softmax(c) }"


@pytest.fixture
def model(write_model):
    return write_model(NETWORK, w=np.ones((6, 2, 3, 3)))


def test_info(command, model):
    found = command("info", model, "--shape", "n=2", "--json")
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["n", 4, 8, 8], "quantization": None}]
    assert (found["format"], found["operators"], found["weight_bytes"]) == ("onnx", {"Conv": 1, "Softmax": 1}, 432)
    assert found["multiply_adds"] == 2 * 6 * 6 * 6 * 18
    backends = {backend["name"]: backend for backend in found["backends"]}
    assert {"cpu", "reference", "opencl", "nnapi"} <= backends.keys()
    assert {"node": "make_c", "op": "conv", "backend": "cpu", "precision": "fp32", "reason": None} in backends["cpu"][
        "placement"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        # Six layers of four projections, two dense layers and attention's two products.
        ("minilm.onnx", "1,16", 6 * 16 * (4 * 384**2 + 2 * 384 * 1536 + 2 * 16 * 384)),
        ("minilm_int8.onnx", "1,16", 6 * 16 * (4 * 384**2 + 2 * 384 * 1536 + 2 * 16 * 384)),
        ("resnet18.onnx", "1,3,224,224", 1_814_073_344),
    ],
)
def test_the_arithmetic_of_real_models(command, name, shape, expected):
    assert command("info", zoo_path(name), "--shape", shape, "-b", "reference", "--json")["multiply_adds"] == expected


def test_info_gives_a_backends_reasons(command, model, monkeypatch):
    import ferrule_cpu.device

    def declines(self, graph):
        return {node.id: "too soft" for node in graph.nodes if node.kind in ("softmax", "reduce")}

    monkeypatch.setattr(ferrule_cpu.device.CpuDevice, "declines", declines)
    printed = command("info", model, "--shape", "n=1", "-b", "cpu")
    (line,) = [line for line in printed.splitlines() if "too soft" in line]
    assert line.split()[:4] == ["1", "softmax", "make_y", "reference"]


def test_bench_side_by_side(command, model):
    require_backend("opencl")
    timings = command("bench", model, "-b", "0,opencl", "--shape", "3x4x8x8", "--runs", "7", "--json")
    assert [(t["backend"], list(t["ran_on"]), t["runs"]) for t in timings] == [(n, [n], 7) for n in ("cpu", "opencl")]
    for timing in timings:
        assert 0 < timing["min_seconds"] <= timing["median_seconds"] <= timing["p90_seconds"] <= timing["p99_seconds"]
        assert timing["shapes"] == {"x": [3, 4, 8, 8]}
        assert timing["peak_process_bytes"] > timing["memory_bytes"] > 0


def test_a_free_batch_is_one_and_other_free_sizes_are_asked_for(command, model, write_model):
    assert "x [1, 4, 8, 8]" in command("bench", model, "--runs", "1")
    assert command("info", model, "-b", "cpu", "--json")["multiply_adds"] == 6 * 6 * 6 * 18
    write_model("(float[n, m] x) => (float[n, m] y) { y = Neg(x) }")
    assert "--shape x=" in command("bench", model, status=2)
    assert "--shape" in command("info", model)


@pytest.mark.slow
def test_one_inputs_sizes_reach_the_others(command):
    np.save("ids.npy", np.full((2, 5), 101))
    for given in (["--shape", "input_ids=2,5"], ["-i", "input_ids=ids.npy"]):
        assert "token_type_ids [2, 5]" in command("bench", zoo_path("minilm.onnx"), *given, "--runs", "1")


def test_profile(command, model):
    found = command("profile", model, "--shape", "n=1", "--trace", "trace.json", "--chart", "chart.svg", "--json")
    assert {"make_c", "make_y"} <= {node for step in found["steps"] for node in step["nodes"]}
    assert sum(kind["seconds"] for kind in found["kinds"]) == pytest.approx(found["seconds"])
    slices = [event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["cat"] for event in slices] == [step["op"] for step in found["steps"]]
    assert all(b["ts"] == pytest.approx(a["ts"] + a["dur"]) for a, b in pairwise(slices))
    assert "conv on cpu" in Path("chart.svg").read_text()
    assert "By kind" in command("profile", model, "--shape", "n=1")


def test_cache_clears_its_own_files_and_no_others(command, model, monkeypatch, tmp_path):
    require_backend("opencl")
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path))
    command("bench", model, "-b", "opencl", "--shape", "n=1", "--runs", "1")
    others = {tmp_path / name for name in ("model.onnx", "opencl/notes.txt", "probes/mine")}
    for file in others:
        file.touch()
    assert command("cache", "dir") == f"{tmp_path}\n"
    held = command("cache", "--json")["parts"]
    assert held[0]["files"] > 0
    assert command("cache", "clear", "--json")["parts"] == held
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == others
