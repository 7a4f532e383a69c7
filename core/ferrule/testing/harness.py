"""Runs a case on a backend and on the reference, and compares them. `ferrule doctor` uses it with no pytest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any
from unittest import SkipTest

import numpy as np

from ferrule.graph.dtypes import is_float
from ferrule.ops import Tensor
from ferrule.registry.devices import Devices
from ferrule.runtime.runner import Runner
from ferrule.testing.case import Case

_HALF_TOLERANCE = 3e-2
_MARGIN = 256  # bytes on each side of an output, which a kernel must leave alone
_POISON = 0xA5
_LEAST_EQUAL_STEPS = 0.93


def runner_for(function: Callable[..., Any], input_sets: Sequence[Sequence[np.ndarray]], devices: Devices) -> Runner:
    def traced(*tensors: Tensor) -> list[Tensor]:
        results = function(*tensors)
        return [results] if isinstance(results, Tensor) else list(results)

    declared = [
        [sizes[0] if len(set(sizes)) == 1 else repr(sizes) for sizes in zip(*(array.shape for array in arrays))]
        for arrays in zip(*input_sets)
    ]
    return Runner(traced, declared, devices)


def skip_if_declined(runner: Runner, inputs: Sequence[np.ndarray], backend: str) -> None:
    records = runner.placement(inputs) or []
    if not any(record.backend == backend for record in records):
        raise SkipTest(f"declined: {records[0].reason}")


def assert_agrees(actual: np.ndarray, expected: np.ndarray, tolerance: float, steps: int = 0) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if is_float(expected.dtype):
        largest = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
        np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=tolerance * largest)
    elif steps:
        np.testing.assert_allclose(actual.astype(np.int64), expected, rtol=0, atol=steps)
    elif expected.dtype == bool:  # a true that is not 1 would pass for numpy, and fail in the next kernel
        np.testing.assert_array_equal(actual.view(np.uint8), expected.view(np.uint8))
    else:
        np.testing.assert_array_equal(actual, expected)


def _poisoned(like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    block = np.full(like.nbytes + 2 * _MARGIN, _POISON, np.uint8)
    return block[_MARGIN:-_MARGIN].view(like.dtype).reshape(like.shape), block


def _all_finite(arrays: Sequence[np.ndarray], precision: str) -> bool:
    largest = np.finfo(np.float16 if precision == "fp16" else np.float32).max
    return all((np.abs(array, dtype=np.float64) <= largest).all() for array in arrays if is_float(array.dtype))


def draw_inputs(case: Case) -> list[list[np.ndarray]]:
    random = np.random.default_rng(0)
    return [[np.asarray(draw(random)) for draw in draws] for draws in case.input_sets]


def tolerance_of(case: Case, devices: Devices) -> float:
    return case.tolerance if devices.settings.precision == "fp32" else _HALF_TOLERANCE


def check_case(case: Case, devices: Devices, oracle: Devices) -> None:
    input_sets = draw_inputs(case)
    tolerance = tolerance_of(case, devices)
    with (
        closing(runner_for(case.function, input_sets, devices)) as runner,
        closing(runner_for(case.function, input_sets, oracle)) as reference,
    ):
        backend = devices.preferred[0]
        skip_if_declined(runner, input_sets[0], backend)
        if not devices.opened[backend].keeps_non_finite and not _all_finite(input_sets[0], devices.settings.precision):
            raise SkipTest("the device leaves NaN and inf undefined")
        is_layer = any(
            node.attrs.get("kind") in ("conv", "matmul") for g in runner.graphs(input_sets[0]) for node in g.nodes
        )
        for inputs in input_sets:
            wanted = reference.run(inputs)
            outputs, blocks = zip(*map(_poisoned, wanted))
            given = [array.copy() for array in inputs]
            for actual, expected in zip(runner.run(given, dict(enumerate(outputs))), wanted):
                assert_agrees(actual, expected, tolerance, case.steps)
                if case.steps and is_layer:  # a zero point that is off by one stays within a step
                    assert np.mean(actual == expected) >= _LEAST_EQUAL_STEPS, "too many values are one step off"
            for block in blocks:
                assert (block[:_MARGIN] == _POISON).all() and (block[-_MARGIN:] == _POISON).all(), (
                    "wrote past an output"
                )
            assert [a.tobytes() for a in given] == [a.tobytes() for a in inputs], "changed an input"
