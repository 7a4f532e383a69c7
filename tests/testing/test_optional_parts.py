"""The conformance suite passes a backend that keeps the optional parts, and catches one that does not."""

import subprocess
import sys
from contextlib import closing

import pytest

from ferrule.registry.devices import Devices
from ferrule.settings import load_settings
from ferrule.testing import recording
from ferrule.testing import test_conformance as suite
from tests.isolation import isolated  # noqa: F401

PLUGIN = """
import os, time
import numpy as np
from ferrule.plugin import *

class Negation(Program):
    def __init__(self, count):
        self.count, self.sign = count, np.array([-1], np.float32)

    def run(self, inputs, outputs):
        scratch = inputs[0].ravel()[: self.count] * self.sign
        time.sleep(0.001)
        outputs[0].flat[: self.count] = scratch.ravel()[: self.count]

    def save(self):
        return self

class Negations(ProgramRange):
    def __init__(self, tape):
        self.tape = tape

    def bind(self, sizes):
        counts = self.tape.evaluate(sizes)
        return counts and Negation(counts[0])

    def save(self):
        return self

class Negator(Device):
    info = DeviceInfo("negator", "cpu")
    has_lanes = takes_sizes = True
    saved_format = "one"

    def declines(self, graph):
        return decline_each(graph, lambda node: None if node.attrs.get("op") == "neg" else "it only negates")

    def compile(self, graph):
        return Negation(graph.outputs[0].size)

    def compile_range(self, graph, symbols):
        return Negations(Tape(symbols, [graph.outputs[0].size]))

    def restore(self, saved):
        return saved

class Plugin(Backend):
    name = "negator"

    def open(self, settings):
        return Negator()

@hookimpl
def ferrule_backends():
    return [Plugin()]
"""
LANES, RANGES, SAVING = "lanes", "ranges", "saving"
FAULTS = {
    "shares its scratch": (LANES, "scratch", "self.scratch", "while other runs were in progress"),
    "binds in place": (
        RANGES,
        "return counts and Negation(counts[0])",
        "self.one = getattr(self, 'one', Negation(0)); self.one.count = counts[0]; return self.one",
        "after its range was bound to other sizes",
    ),
    "saves what only its process knows": (
        SAVING,
        "* self.sign",
        "* (self.sign if 'pytest' in __import__('sys').modules else 1)",
        "restored in a new process",
    ),
    "saves nothing": (SAVING, "def save(self):\n        return self", "pass", "none of its programs"),
    "has a format for each process": (SAVING, '"one"', "str(os.getpid())", "saved_format differs"),
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "CASES", [case for case in recording.CASES if case.name == "resized-neg"])

    def check(part, source):
        (tmp_path / "negator.py").write_text(source)
        info = tmp_path / "negator-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: negator\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[ferrule]\nnegator = negator\n")
        monkeypatch.syspath_prepend(tmp_path)
        with closing(Devices(load_settings(backend=["negator", "reference"]))) as devices:
            if part == LANES:
                suite.test_runs_overlap_in_lanes(devices, "negator")
            elif part == RANGES:
                suite.test_a_range_serves_its_sizes_in_any_order(devices, "negator")
            else:
                suite.test_saved_programs_run_in_a_new_process(devices, "negator", tmp_path)

    yield check
    sys.modules.pop("negator", None)


@pytest.mark.parametrize("part", [LANES, RANGES, SAVING])
def test_a_right_backend_passes(check, part):
    try:
        check(part, PLUGIN)
    except pytest.skip.Exception as skipped:
        pytest.fail(f"nothing was checked: {skipped}")


@pytest.mark.parametrize(("part", "right", "wrong", "complaint"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_caught(check, part, right, wrong, complaint):
    assert right in PLUGIN
    with pytest.raises(AssertionError, match=complaint):
        check(part, PLUGIN.replace(right, wrong))


def test_a_misspelt_backend_is_one_error(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--pyargs", "ferrule.testing", "--backend", "cpuu"]
    done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert (done.stdout + done.stderr).count("Did you mean 'cpu'") == 1
