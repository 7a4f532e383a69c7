"""Holds a device to the optional parts of the contract that it offers."""

from __future__ import annotations

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from ferrule.compiler.arrays import on_host
from ferrule.plugin.contract import Device
from ferrule.registry.devices import Devices
from ferrule.runtime.runner import Runner
from ferrule.runtime.state import State
from ferrule.testing.cache_cases import decoder_layer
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


def check_state(devices: Devices, oracle: Devices) -> None:
    """A conversation whose cache grows, and which goes back once. It holds with or without `keeps_state`."""
    random = np.random.default_rng(0)
    declared: list[Any] = [[1, "tokens", 4, 16], *[[1, "tokens", 2, 16]] * 2, [1], *[[1, 2, "capacity", 16]] * 2]
    backend = devices.preferred[0]
    with (
        closing(Runner(decoder_layer, declared, devices)) as runner,
        closing(Runner(decoder_layer, declared, oracle)) as reference,
    ):
        state, wanted = (State(each, [(1, 2, 16)] * 2, limit=300) for each in (runner, reference))
        for position, tokens in [(0, 9), (9, 1), (10, 1), (4, 250), (254, 5), (259, 1)]:
            inputs = [random.uniform(-2, 2, (1, tokens, heads, 16)).astype(np.float32) for heads in (4, 2, 2)]
            inputs.append(np.array([position], np.int32))
            before = state.caches
            (actual,), (expected,) = (each.run(inputs, position + tokens) for each in (state, wanted))
            for now, then in zip([actual, *state.caches], [expected, *wanted.caches]):
                assert_agrees(on_host(now), on_host(then), 1e-4 if devices.settings.precision == "fp32" else 3e-2)
        writers = {record.backend for record in runner.placement() or () if record.op == "cache_write"}
        if writers == {backend} and devices.opened[backend].keeps_state:
            assert all(now is then for now, then in zip(state.caches, before)), "it takes `cache_write` only as parts"


def _assert_as_before(now: list[np.ndarray], before: list[np.ndarray], case: Case, devices: Devices, when: str) -> None:
    try:
        for actual, expected in zip(now, before):
            assert_agrees(actual, expected, tolerance_of(case, devices), case.steps)
    except AssertionError as error:
        raise AssertionError(f"{case.name}: a program gave other results {when}. {error}") from None
