"""Threads that share a session, and sessions that share a model."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from ferrule.reference import ReferenceDevice, ReferenceProgram
from ferrule.registry import devices
from tests.core.support import use_device
from tests.core.test_warm_start import check, feed, network
from tests.isolation import isolated  # noqa: F401
from tests.onnx_builder import OnnxBuilder, assert_same, oracle

PATIENCE = 60


class HoldingDevice(ReferenceDevice):
    """A run whose first element is negative stops until it is let on."""

    def __init__(self, has_lanes):
        self.has_lanes = has_lanes
        self.is_holding, self.let_on = threading.Event(), threading.Event()
        self.events = []

    def compile(self, graph):
        program = ReferenceProgram(graph)
        run = program.run

        def hold_and_run(inputs, outputs):
            if inputs[0].flat[0] < 0:
                self.is_holding.set()
                assert self.let_on.wait(PATIENCE)
            run(inputs, outputs)
            self.events.append(("ran", len(inputs[0])))

        program.run = hold_and_run
        program.close = lambda: self.events.append(("closed", graph.inputs[0].shape[0]))
        return program


@pytest.fixture
def held(request, monkeypatch):
    """A session with a run of 100 elements under way."""
    device = use_device(monkeypatch, HoldingDevice(getattr(request, "param", True)))
    m = OnnxBuilder()
    session = ferrule.load(m.finish(m.Neg(m.input("x", ["n"]))), memory="low")
    with ThreadPoolExecutor(3) as pool:
        long = pool.submit(session.run, np.full(100, -1, np.float32))
        assert device.is_holding.wait(PATIENCE)
        yield session, device, pool
        device.let_on.set()
        assert long.result()["Neg0"].tolist() == [1] * 100


def test_short_runs_pass_a_long_one_whose_program_stays_open(held):
    session, device, _ = held
    for size in range(2, 30):
        assert session.run(np.ones(size, np.float32))["Neg0"].tolist() == [-1] * size
    assert ("closed", 2) in device.events
    assert ("closed", 100) not in device.events


@pytest.mark.parametrize("held", [False], indirect=True)
def test_runs_take_turns_on_a_device_without_lanes(held):
    session, device, pool = held
    short = pool.submit(session.run, np.ones(2, np.float32))
    with pytest.raises(TimeoutError):
        short.result(0.1)
    device.let_on.set()
    short.result()
    assert device.events == [("ran", 100), ("ran", 2)]


def test_close_waits_for_the_runs_of_other_threads(held):
    session, device, pool = held
    closing = pool.submit(session.close)
    with pytest.raises(TimeoutError):
        closing.result(0.1)
    device.let_on.set()
    closing.result()
    assert device.events == [("ran", 100), ("closed", 100)]
    with pytest.raises(ferrule.FerruleError, match="closed"):
        session.run(np.ones(2, np.float32))


@pytest.mark.parametrize("threads", [1, 2])
def test_four_threads_with_new_sizes_and_traces(threads):
    model = network()
    session, expected = ferrule.load(model, threads=threads, memory="low"), oracle(model)
    counts = [*range(30), *range(30)]
    with ThreadPoolExecutor(4) as pool:
        for rows, outputs in zip(counts, pool.map(session.run, map(feed, counts))):
            assert_same(outputs, expected(feed(rows)))


def test_sessions_of_one_file_share_it_until_the_last_is_closed(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(network())
    with ThreadPoolExecutor(3) as pool:
        first, second, third = pool.map(ferrule.load, [path] * 3)
    assert first._prepared is second._prepared is third._prepared
    check(first, network(), 3)
    first.close()
    del second
    check(third, network(), 3, 1)


def test_a_changed_file_is_not_shared(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(network())
    first = ferrule.load(path)
    path.write_bytes(network(seed=1))
    check(ferrule.load(path), network(seed=1), 3)
    check(first, network(), 3)


def test_sessions_that_share_a_model_each_bring_their_threads_while_there_are_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "usable_cores", lambda: 7)
    (path := tmp_path / "m.onnx").write_bytes(network())
    sessions = [ferrule.load(path, threads=2) for _ in range(4)]
    processor = sessions[0]._devices.opened["cpu"].processor
    assert len(processor.pools) == 3
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda session: check(session, network(), 40, 3, 40), sessions))
    del sessions[1:]
    assert len(processor.pools) == 1
    check(sessions[0], network(), 40)
