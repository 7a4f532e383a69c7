import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from benchmarks import contest as contests
from benchmarks import report, sources, streams, zoo
from benchmarks.contest import Arena, Contest
from benchmarks.engines import BASELINE, FERRULE, FERRULE_COLD
from benchmarks.machine import Machine
from benchmarks.results import Figure, Row
from tests.models.support import fetched, zoo_path

MACHINE = Machine("A processor", "AVX2", 2, 0.0, 100e9, {}, "A name")


def row(model, ours, *peers):
    figures = dict(zip(["ferrule", "onnxruntime", "openvino"], (Figure.of([time]) for time in (ours, *peers))))
    return Row("fp32", model, 1, "onnxruntime", 500_000_000, figures)


def test_ratios_are_against_the_fastest_peer():
    text = report.markdown(MACHINE, [row("a", 10, 80, 40), row("b", 20, 20, 30)])
    assert "| a | 1 | 10.0 | 80.0 | 40.0 | **4.00** | 50% |" in text
    assert "geometric mean **2.00**, lowest 1.00" in text


def test_no_mean_is_given_when_a_model_is_missing():
    failed = Row("fp32", "c", 1, notes={"ferrule": "not timed"})
    assert "geometric" not in report.markdown(MACHINE, [row("a", 10, 80), row("b", 20, 20), failed])


def test_a_failed_download_leaves_nothing_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def fail(target):
        target.write_text("half")
        raise OSError

    with pytest.raises(OSError):
        sources.cached("model", fail)
    assert sources.cached("model", lambda target: target.write_text("whole")).read_text() == "whole"


def test_a_wrong_result_is_not_timed_and_waiting_engines_are_stopped():
    with closing(Arena(threads=1, seconds=0)) as arena:
        contest = Contest(arena, "one_node.onnx", ["ferrule", "onnxruntime"])
        right = contest._oracle.run
        contest._oracle.run = lambda inputs: {name: array * 1.01 for name, array in right(inputs).items()}
        times = contest.steady([zoo.inputs("one_node.onnx")], {})
        assert psutil.Process(arena.workers["ferrule"]._process.pid).status() == psutil.STATUS_STOPPED
    assert list(times) == ["onnxruntime"]
    assert "wrong result" in contest.notes["ferrule"]


def test_a_result_that_is_wrong_at_one_new_size_is_not_timed():
    stream = [zoo.inputs("one_node.onnx", seed=seed) for seed in range(5)]
    with closing(Arena(threads=1, seconds=0)) as arena:
        contest = Contest(arena, "one_node.onnx", [FERRULE, "onnxruntime"])
        right = contest._oracle.run
        contest._oracle.run = lambda x: {name: y + (x is stream[2]) for name, y in right(x).items()}
        assert list(contest.new_sizes(stream, passes=1)) == ["onnxruntime"]
    assert "wrong result" in contest.notes[FERRULE]


def test_each_caller_is_held_to_its_own_result():
    requests = [zoo.inputs("length_mask.onnx") | {"length": np.int64([length])} for length in (10, 90)]
    with closing(Arena(threads=1, seconds=0)) as arena:
        contest = Contest(arena, "length_mask.onnx", [FERRULE])
        assert list(contest.shared(requests)[1]) == [FERRULE]
        right = contest._oracle.run
        contest._oracle.run = lambda inputs: right(requests[0])
        assert not contest.shared(requests)[1]


def test_a_cold_start_finds_an_empty_cache_and_a_warm_one_its_own(monkeypatch):
    launch, found = contests._in_fresh_process, []

    def watched(job):
        setup = job[0]
        found.append((setup.engine, any(setup.cache.iterdir())))
        (setup.cache / "used").touch()
        return launch(job)

    monkeypatch.setattr(contests, "_in_fresh_process", watched)
    with closing(Arena(threads=1, seconds=0)) as arena:
        runs = Contest(arena, "one_node.onnx", [FERRULE, FERRULE_COLD]).fresh(rounds=1)
    assert found[-2:] == [(FERRULE, True), (FERRULE_COLD, False)]
    assert [len(timed) for timed in runs.values()] == [1, 1]


def test_the_baseline_is_the_other_checkouts_code(tmp_path):
    def notes():
        with closing(Arena(threads=1, seconds=0, baseline=tmp_path)) as arena:
            contest = Contest(arena, "one_node.onnx", [BASELINE])
            contest.steady([zoo.inputs("one_node.onnx")], {})
        return contest.notes[BASELINE]

    assert "no checkout of Ferrule" in notes()
    for package in ("core/ferrule", "plugins/cpu/ferrule_cpu"):
        (tmp_path / package).mkdir(parents=True)
        (tmp_path / package / "__init__.py").write_text("def load(*_, **__): raise ValueError('the other one')")
    assert "the other one" in notes()


def test_the_mean_over_a_baseline_ignores_the_peers():
    rows = [row("a", 10, 1), row("b", 10, 1)]
    rows[0].figures[BASELINE], rows[1].figures[BASELINE] = Figure.of([90]), Figure.of([10])
    assert "Over the baseline at 1 thread: geometric mean **3.00**, lowest 1.00" in report.markdown(MACHINE, rows)


@pytest.mark.slow
@pytest.mark.parametrize("model", streams.NEW_SIZES)
def test_no_size_comes_twice(model):
    stream = fetched(streams.NEW_SIZES[model][1])
    assert len({next(iter(inputs.values())).shape for inputs in stream}) == len(stream) > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "model"),
    [
        ("start", "mobilenet_v2"),
        ("sizes", "ultraface"),
        ("callers", "mobilenet_v2"),
        ("data", "length_mask"),
        ("memory", "resnet50"),
    ],
)
def test_a_suite_gives_a_ratio(suite, model):
    zoo_path("mobilenet_v2.onnx")  # the corpus has the photos too
    if suite == "memory":
        zoo_path("resnet50.onnx")
    options = [suite, "-m", model, "-t", "1", "-s", "0", "--json"]
    output = subprocess.check_output([sys.executable, "-m", "benchmarks", *options], cwd=Path(__file__).parents[2])
    assert json.loads(output)["rows"][0]["ratio"] > 0


@pytest.mark.slow
def test_the_command_times_every_engine_that_reads_a_format(tmp_path):
    models = ["mnist.onnx", "mobilenet_v1_025.tflite"]
    zoo_path(models[0])
    options = ["fp32", "-m", models[0], "-m", models[1], "-t", "1", "-s", "0", "--json", "-o", tmp_path]
    output = subprocess.check_output([sys.executable, "-m", "benchmarks", *options], cwd=Path(__file__).parents[2])
    rows = {row["model"]: row for row in json.loads(output)["rows"]}
    assert len(rows) == 2
    first, second = (rows[model] for model in models)
    assert list(first["figures"]) == ["ferrule", "onnxruntime", "openvino", "mnn"]
    assert list(second["figures"]) == ["ferrule", "openvino", "mnn", "litert"]
    # 5x5 filters: 8 on 28x28x1 and 16 on 14x14x8. Then 256 by 10.
    assert first["flops"] == 2 * (25 * 8 * 28 * 28 + 25 * 16 * 14 * 14 * 8 + 2560)
    assert "mnist.onnx" in (tmp_path / "chart.svg").read_text()


def test_comparing_outputs_leaves_no_thread_spinning_into_the_next_turn():
    program = """
import time, numpy
from benchmarks.agreement import disagreement
values = numpy.linspace(1, 2, 100_000)
time.sleep(1)  # BLAS threads also spin when they start.
assert disagreement({"y": values + 1e-6}, {"y": values}, "fp32") is None
before = time.process_time()
time.sleep(0.3)
print(time.process_time() - before)
"""
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    spent = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=variables)
    assert float(spent) < 0.01
