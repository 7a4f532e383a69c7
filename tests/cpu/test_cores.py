"""Cores of unequal speed."""

import os

import pytest

import ferrule
from ferrule_cpu import cores
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

RK3588 = dict(enumerate([414] * 4 + [1024] * 4))
PIXEL_6 = dict(enumerate([160] * 4 + [498] * 2 + [1024] * 2))


@pytest.mark.parametrize(
    ("threads", "speeds", "shares"),
    [
        (4, {}, 4),
        (4, RK3588, 4),
        (8, RK3588, 14),
        (2, PIXEL_6, 2),
        (4, PIXEL_6, 6),
        (8, PIXEL_6, 23),
        (4, dict(enumerate([1024, 900, 900, 900])), 4),
        (2, {0: 1024, 1: 1}, 8),
    ],
)
def test_the_slowest_core_has_time_for_one_share(threads, speeds, shares):
    assert cores.count_shares(threads, speeds) == shares


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux gives capacities")
def test_capacities_are_those_of_the_allowed_cores(tmp_path, monkeypatch):
    for core, speed in PIXEL_6.items():
        (tmp_path / str(core)).write_text(f"{speed}\n")
    monkeypatch.setattr(cores, "_CAPACITY", str(tmp_path / "{}"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 5, 7})
    assert cores.capacities() == {0: 160, 5: 498, 7: 1024}
    (tmp_path / "5").unlink()
    assert cores.capacities() == {}


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize("fast_core", [0, 1])
def test_every_task_runs_once_on_unequal_cores(monkeypatch, threads, fast_core):
    monkeypatch.setattr(cores, "capacities", lambda: {core: 1024 if core == fast_core else 300 for core in range(64)})
    model = OnnxBuilder()
    x = model.input("x", (1, 16, 60, 60))
    y = model.Add(x, model.Conv(x, random_floats(16, 16, 3, 3), pads=[1] * 4))
    y = model.MatMul(model.Relu(model.Conv(y, random_floats(64, 16, 1, 1))), random_floats(60, 200))
    data, inputs = model.finish(y, model.ReduceMean(y)), {"x": random_floats(1, 16, 60, 60)}
    with ferrule.load(data, threads=threads, fallback=False) as session:
        first = session.run(inputs)
        assert session._devices.opened["cpu"].processor.shares > threads
        assert_same(first, oracle(data)(inputs), 1e-4)
        for _ in range(20):
            assert_same(session.run(inputs), first, 0)
