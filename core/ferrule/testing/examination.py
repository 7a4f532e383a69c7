"""What the child of `ferrule doctor` does on a device. It needs no pytest, no file and no network."""

from __future__ import annotations

import dataclasses
import os
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import cache
from typing import Any
from unittest import SkipTest

from ferrule.first_party import REFERENCE_BACKEND
from ferrule.records import StepTime
from ferrule.registry.devices import Devices
from ferrule.settings import load_settings
from ferrule.testing.all_cases import CASES
from ferrule.testing.case import Case
from ferrule.testing.harness import check_case, draw_inputs, runner_for
from ferrule.testing.workloads import WORKLOADS

#: A family of cases gives one, and one more for each so many that it has.
_CASES_PER_SAMPLE = 16
#: These families are what `precision` changes.
_LAYERS = ("conv", "matmul", "attention", "graph")
_TIMED_SECONDS, _LEAST_RUNS = 0.3, 3


def _sample() -> list[Case]:
    families: dict[str, list[Case]] = {}
    for case in CASES:
        if "large" not in case.name:
            families.setdefault(_family(case), []).append(case)
    sample = []
    for cases in families.values():
        count = 1 + len(cases) // _CASES_PER_SAMPLE
        # From the middles of equal shares, since a family starts with its trivial cases.
        sample += [cases[(2 * share + 1) * len(cases) // (2 * count)] for share in range(count)]
    return sample


def _family(case: Case) -> str:
    return case.name.partition("-")[0]


def list_tasks() -> list[dict[str, str]]:
    """The requests of a whole check, each still without its backend."""
    sample = _sample()
    tasks = [("conformance", case, "fp32") for case in sample]
    tasks += [("conformance", case, "fp16") for case in sample if _family(case) in _LAYERS]
    tasks += [("benchmark", case, precision) for case in WORKLOADS for precision in ("fp32", "fp16")]
    return [{"task": task, "name": case.name, "precision": precision} for task, case, precision in tasks]


@cache
def _devices(backend: str, precision: str) -> Devices:
    names = list(dict.fromkeys([backend, REFERENCE_BACKEND]))
    return Devices(load_settings(backend=names, precision=precision, fallback=False))


def _named(name: str) -> Case:
    return next(case for case in (*CASES, *WORKLOADS) if case.name == name)


def _features(backend: str) -> dict[str, Any]:
    tried = _devices(backend, "fp32").opened[backend].try_features()
    return {
        "working": [name for name, reason in tried.items() if reason is None],
        "refused": {name: reason for name, reason in tried.items() if reason is not None},
    }


def _conformance(backend: str, name: str, precision: str) -> dict[str, Any]:
    check_case(_named(name), _devices(backend, precision), _devices(REFERENCE_BACKEND, "fp32"))
    return {}


def _benchmark(backend: str, name: str, precision: str) -> dict[str, Any]:
    """A wrong result gets no time."""
    _conformance(backend, name, precision)
    case = _named(name)
    (inputs,) = draw_inputs(case)
    seconds: list[float] = []
    steps: list[StepTime] = []
    with closing(runner_for(case.function, [inputs], _devices(backend, precision))) as runner:
        runner.run(inputs)
        while len(seconds) < _LEAST_RUNS or sum(seconds) < _TIMED_SECONDS:
            started = time.perf_counter()
            runner.run(inputs)
            seconds.append(time.perf_counter() - started)
        runner.run(inputs, times=steps)
    return {"seconds": statistics.median(seconds), "runs": len(seconds), "steps": [*map(dataclasses.asdict, steps)]}


_TASKS: dict[str, Callable[..., dict[str, Any]]] = {
    "features": _features,
    "conformance": _conformance,
    "benchmark": _benchmark,
}


def serve(receive: Callable[[], Any], send: Callable[[Any], None]) -> None:
    # Settings may hold relative paths.
    os.chdir(receive())
    warnings.simplefilter("ignore")
    while True:
        request = receive()
        try:
            answer = {"outcome": "passed", **_TASKS[request.pop("task")](**request)}
        except SkipTest as skipped:
            answer = {"outcome": "skipped", "reason": str(skipped)}
        except AssertionError as error:
            answer = {"outcome": "wrong", "reason": " ".join(str(error).split())[:500]}
        except Exception as error:
            answer = {"outcome": "failed", "reason": f"{type(error).__name__}: {error}"[:4000]}
        send(answer)
