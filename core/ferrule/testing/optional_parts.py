"""Holds a device to the optional parts of the contract that it offers."""

from __future__ import annotations

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ferrule.plugin.contract import Device
from ferrule.registry.devices import Devices
from ferrule.testing.case import Case
from ferrule.testing.harness import assert_agrees, tolerance_of
from ferrule.testing.recording import Run, transcripts
from ferrule.testing.restoring import Job, run_elsewhere, stored

_THREADS = 4
_RUNS_OF_A_THREAD = 12
_SWITCH_SECONDS = 1e-5  # so that the runs of a backend in Python overlap too


def check_lanes(devices: Devices) -> None:
    device = devices.opened[devices.preferred[0]]
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        for case, transcript in transcripts(devices):
            for run, outputs in _overlapping(device, transcript.runs):
                _assert_as_before(outputs, run.outputs, case, devices, "while other runs were in progress")
    finally:
        sys.setswitchinterval(usual)


def _overlapping(device: Device, runs: list[Run]) -> list[tuple[Run, list[np.ndarray]]]:
    """Repeat the runs from several threads, while this one makes and closes a program."""
    start = threading.Barrier(_THREADS + 1)

    def repeat(first: int) -> list[tuple[Run, list[np.ndarray]]]:
        turns = [runs[(first + turn) % len(runs)] for turn in range(_RUNS_OF_A_THREAD)]
        results = [(run, [np.zeros_like(array) for array in run.outputs]) for run in turns]
        start.wait()
        for run, outputs in results:
            run.program.run(run.inputs, outputs)
        return results

    with ThreadPoolExecutor(_THREADS) as pool:
        threads = [pool.submit(repeat, first) for first in range(_THREADS)]
        start.wait()
        runs[0].make_again().close()
        device.stats()
        return [result for thread in threads for result in thread.result()]


def check_ranges(devices: Devices) -> None:
    """The cases with free sizes check the results. This binds again, as the core does once it has dropped a program."""
    found = False
    for case, transcript in transcripts(devices):
        for compiled, sizes in transcript.ranges:
            found = True
            program = compiled.bind(sizes)
            assert program is not None, f"{case.name}: a range refuses the sizes that it was compiled with, {sizes}"
            program.close()
        for run in transcript.runs:
            if run.sizes is not None:
                outputs = [np.zeros_like(array) for array in run.outputs]
                run.program.run(run.inputs, outputs)
                _assert_as_before(outputs, run.outputs, case, devices, "after its range was bound to other sizes")
    if not found:
        pytest.skip("it declines every case with free sizes")


def check_saving(devices: Devices, folder: Path) -> None:
    backend = devices.preferred[0]
    cases, jobs = [], []
    for case, transcript in transcripts(devices):
        for run in transcript.runs:
            if (saved := run.compiled.save()) is not None:
                cases.append(case)
                jobs.append(Job(stored(saved), run.sizes, run.inputs, run.outputs))
    assert jobs, "the device has a saved_format, but none of its programs or ranges saves"
    saved_format, results = run_elsewhere(backend, jobs, folder)
    assert saved_format == devices.opened[backend].saved_format, "saved_format differs from one process to the next"
    for case, job, outputs in zip(cases, jobs, results):
        _assert_as_before(outputs, job.outputs, case, devices, "when it was restored in a new process")


def _assert_as_before(now: list[np.ndarray], before: list[np.ndarray], case: Case, devices: Devices, when: str) -> None:
    try:
        for actual, expected in zip(now, before):
            assert_agrees(actual, expected, tolerance_of(case, devices), case.steps)
    except AssertionError as error:
        raise AssertionError(f"{case.name}: a program gave other results {when}. {error}") from None
