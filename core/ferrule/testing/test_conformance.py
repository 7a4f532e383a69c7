"""Holds whatever a backend accepts to the reference. What it declines is skipped, with its reason."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from ferrule import BackendUnavailable, ConfigError, InputError, ops
from ferrule.first_party import REFERENCE_BACKEND
from ferrule.registry.devices import Devices
from ferrule.settings import load_settings
from ferrule.testing.all_cases import CASES
from ferrule.testing.case import Case
from ferrule.testing.harness import assert_agrees, check_case, draw_inputs, runner_for, skip_if_declined
from ferrule.testing.optional_parts import check_lanes, check_ranges, check_saving, check_state

_USAGE_ERROR = pytest.ExitCode.USAGE_ERROR


@pytest.fixture(scope="module")
def backend(request: pytest.FixtureRequest) -> str:
    name = request.config.getoption("--backend", None)
    if not name:
        pytest.exit(
            "Name the backend to test: pytest --pyargs ferrule.testing --backend NAME",
            returncode=_USAGE_ERROR,
        )
    return name


@pytest.fixture(scope="module")
def devices(backend: str) -> Iterator[Devices]:
    try:
        opened = Devices(load_settings(backend=[backend, REFERENCE_BACKEND], fallback=False))
    except (BackendUnavailable, ConfigError) as error:  # once, and not for every case
        pytest.exit(str(error), returncode=_USAGE_ERROR)
    with closing(opened):
        yield opened


@pytest.fixture(scope="module")
def oracle() -> Devices:
    return Devices(load_settings(backend=REFERENCE_BACKEND))


@pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])
def test_agrees_with_the_reference(case: Case, devices: Devices, oracle: Devices) -> None:
    check_case(case, devices, oracle)


def test_accepts_at_least_one_case(devices: Devices, backend: str) -> None:
    """Otherwise a backend that declines everything would pass."""
    reasons: Counter[str | None] = Counter()
    for case in CASES:
        input_sets = draw_inputs(case)
        with closing(runner_for(case.function, input_sets, devices)) as runner:
            records = runner.placement(input_sets[0]) or []
        if any(record.backend == backend for record in records):
            return
        reasons.update(record.reason for record in records[:1])
    pytest.fail(
        f"Backend {backend!r} declined all {len(CASES)} cases, so nothing was checked. "
        f"Its commonest reason: {reasons.most_common(1)[0][0]}",
        pytrace=False,
    )


@pytest.mark.parametrize("index", [4, -5, 2**31 - 1, 2**32 + 1])
@pytest.mark.parametrize("kind", ["gather", "scatter"])
def test_refuses_an_index_out_of_range_and_recovers(kind: str, index: int, devices: Devices, backend: str) -> None:
    def function(x: Any, rows: Any) -> Any:
        return ops.take(x, rows) if kind == "gather" else ops.scatter(x, rows, x[:2])

    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    good, bad = (np.array([3, row], np.int32 if index < 2**31 else np.int64) for row in (2, index))
    with closing(runner_for(function, [[x, good]], devices)) as runner:
        skip_if_declined(runner, [x, good], backend)
        with pytest.raises(InputError):
            runner.run([x, bad])
        assert_agrees(runner.run([x, good])[0], x[[3, 2]] if kind == "gather" else x[[0, 1, 1, 0]], 0)


@pytest.mark.parametrize("position", [4, -1, 2**31 - 1])
def test_refuses_a_position_outside_the_cache_and_recovers(position: int, devices: Devices, backend: str) -> None:
    cache, x = np.zeros((1, 2, 5, 3), np.float32), np.ones((1, 2, 2, 3), np.float32)
    good, bad = ([cache, x, np.array([start], np.int32)] for start in (3, position))
    with closing(runner_for(ops.cache_write, [good], devices)) as runner:
        skip_if_declined(runner, good, backend)
        with pytest.raises(InputError):
            runner.run(bad)
        assert_agrees(runner.run(good)[0], cache + (np.arange(5)[:, None] >= 3), 0)


def test_a_name_from_the_model_stays_text(devices: Devices, backend: str) -> None:
    name = '*/ "\n#error \\ %s {0} \x00 ../é'

    def function(x: Any) -> Any:
        with ops.named(name, "MatMul"):
            return ops.relu(ops.matmul(x, ops.tensor(np.eye(3, dtype=np.float32))))

    x = np.array([[-1, 2, 3]], np.float32)
    with closing(runner_for(function, [[x]], devices)) as runner:
        skip_if_declined(runner, [x], backend)
        times: list[Any] = []
        assert_agrees(runner.run([x], times=times)[0], np.maximum(x, 0), 0)
        assert {node for step in times for node in step.nodes} == {name}
        assert all(step.seconds >= 0 for step in times)


def test_runs_overlap_in_lanes(devices: Devices, backend: str) -> None:
    if not devices.opened[backend].has_lanes:
        pytest.skip("optional: the device has no lanes")
    check_lanes(devices)


def test_a_range_serves_its_sizes_in_any_order(devices: Devices, backend: str) -> None:
    if not devices.opened[backend].takes_sizes:
        pytest.skip("optional: the device takes no sizes as arguments")
    check_ranges(devices)


def test_a_cache_lasts_from_run_to_run(devices: Devices, oracle: Devices) -> None:
    check_state(devices, oracle)


def test_saved_programs_run_in_a_new_process(devices: Devices, backend: str, tmp_path: Path) -> None:
    if devices.opened[backend].saved_format is None:
        pytest.skip("optional: the device saves no programs")
    check_saving(devices, tmp_path)
