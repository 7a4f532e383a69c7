"""Runs that overlap, over one copy of the weights."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ferrule.plugin import InputError
from ferrule_opencl.runtime.transfers import Port, StagedPort
from tests.opencl.sketch import Ranged, Sketch, opened


def layers(s, rows):
    x = s.node("gather", s.weights(9, 64), s.input(rows, dtype=np.int32), axis=0)
    s.dense(s.relu(s.dense(x, 64)), 64)


def when_sending(monkeypatch, action):
    for kind in (Port, StagedPort):
        monkeypatch.setattr(kind, "send", lambda port, array, send=kind.send: (send(port, array), action()))


def test_runs_of_one_program_overlap_and_share_its_weights(monkeypatch):
    with opened() as device:
        ranged = Ranged(device, layers, (5,))
        program, alone = ranged.check((5,)), device.stats()
        sketches = [ranged.at((5,)) for _ in range(3)]
        for number, sketch in enumerate(sketches):
            next(iter(sketch.arrays.values()))[:] = number
        when_sending(monkeypatch, lambda together=threading.Barrier(3): together.wait(60))  # noqa: B008
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda sketch: sketch.compare(program), sketches))
        after = device.stats()
    assert (alone["lanes"], after["lanes"]) == (1, 3)
    assert after["weight_bytes"] == alone["weight_bytes"]
    assert after["memory_bytes"] - after["weight_bytes"] == 3 * (alone["memory_bytes"] - alone["weight_bytes"])


@pytest.mark.parametrize(
    ("limits", "most_lanes"),
    [({}, 4), ({"config": {"memory": "low"}}, 1), ({"global_bytes": 1000}, 1)],
    ids=["normal", "low memory", "small device"],
)
def test_threads_bind_run_fail_and_close_at_once(limits, most_lanes):
    one_at_a_time = threading.Lock()

    def work(seed):
        for rows in np.random.default_rng(seed).integers(1, 600, 25).tolist():
            with one_at_a_time:
                program = ranged.bind((rows,))
            sketch = ranged.at((rows,))
            for _ in range(3):  # the later ones are replayed
                sketch.compare(program)
            if seed == 0:
                next(iter(sketch.arrays.values()))[-1] = 9
                with pytest.raises(InputError, match="out of range"):
                    sketch.run(program)
            with one_at_a_time:
                program.close()

    with opened(**limits) as device:
        ranged = Ranged(device, layers, (5,))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        assert device.stats()["lanes"] <= most_lanes
        ranged.compiled.close()
        assert device.stats()["memory_bytes"] == device.stats()["weight_bytes"]


def test_a_run_inside_a_run_does_not_wait_for_it(monkeypatch):
    """As from a signal handler, and with a limit of one lane."""
    outer, inner = Sketch(), Sketch()
    outer.relu(outer.input(8))
    inner.map("neg", inner.input(8))
    with opened(config={"memory": "low"}) as device:
        programs = [outer.check(device), inner.check(device)]
        when_sending(monkeypatch, lambda: programs and inner.compare(programs.pop()))
        outer.compare(programs.pop(0))
        assert not programs


def test_an_interrupted_run_frees_its_lane_and_leaves_no_flag_set(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with opened(config={"memory": "low"}) as device:
        ranged = Ranged(device, layers, (5,))
        program, wrong = ranged.check((5,)), ranged.at((5,))
        next(iter(wrong.arrays.values()))[0] = 9
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Port, "request", interrupt)
            wrong.run(program)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(ranged.at((5,)).compare, program).result(60)
