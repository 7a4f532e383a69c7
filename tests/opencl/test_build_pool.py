"""Programs that child processes build, as they do on NVIDIA."""

import threading
import time
from dataclasses import replace

import pytest

from ferrule.plugin import Child, DeviceError
from ferrule_opencl.compiler.codegen import scalar
from ferrule_opencl.driver import build_pool
from ferrule_opencl.runtime.builder import ProgramBuilder
from tests.opencl.sketch import VENDOR, Sketch, opened

APART = replace(VENDOR["cpu"], builds_kernels_apart=True)


@pytest.fixture
def built_here(monkeypatch):
    """The sources that this process builds. It is held back until one child has been through all that it can."""
    sources, served = [], threading.Event()
    keep_busy, next_share, from_source = build_pool._keep_busy, build_pool._next_share, ProgramBuilder._from_source

    def serve(child, *rest):
        keep_busy(child, *rest)
        served.set()

    monkeypatch.setattr(build_pool, "_children_for", lambda _: 1)
    monkeypatch.setattr(build_pool, "_keep_busy", serve)
    monkeypatch.setattr(build_pool, "_next_share", lambda *queues: served.wait(300) and next_share(*queues))
    monkeypatch.setattr(ProgramBuilder, "_from_source", lambda *given: sources.append(given[1]) or from_source(*given))
    return sources


def two_kernels():
    s = Sketch("layer")
    s.map("sin", s.input(4))
    s.map("cos", s.input(4))
    return s


def test_what_a_child_builds_runs_and_is_cached(built_here, tmp_path):
    for counts in ((2, 0), (0, 2)):
        with opened(config={"cache_dir": str(tmp_path)}, vendor=APART, chains=False) as device:
            two_kernels().check(device)
            assert (device.stats()["programs_built"], device.stats()["programs_from_cache"]) == counts
    assert built_here == []


def test_a_build_that_fails_in_a_child_is_reported_with_its_log(built_here, monkeypatch):
    monkeypatch.setitem(scalar.FLOAT, "cos", "no_such_variable")
    with opened(vendor=APART, chains=False) as device, pytest.raises(DeviceError, match=r"(?s)'layer1'.*no_such_var"):
        device.compile(two_kernels().graph())


def dies(receive, send):
    raise SystemExit(1)


def hangs(receive, send):
    send("ready")
    time.sleep(600)


def pretend_child(monkeypatch, serve):
    children = []
    monkeypatch.setattr(build_pool, "Child", lambda _: children.append(Child(serve)) or children[-1])
    return children


def test_a_child_that_dies_only_costs_time(built_here, tmp_path, monkeypatch):
    pretend_child(monkeypatch, dies)
    with opened(config={"cache_dir": str(tmp_path)}, vendor=APART, chains=False) as device:
        two_kernels().check(device)
    assert len(built_here) == 2


def test_a_child_that_hangs_is_ended_and_its_source_comes_back(monkeypatch):
    children = pretend_child(monkeypatch, hangs)
    monkeypatch.setattr(build_pool, "_children_for", lambda _: 1)
    monkeypatch.setattr(build_pool, "_next_share", lambda *_: None)  # as after a long wait
    source = build_pool.ProgramText("text", "")
    with opened() as device:
        assert list(build_pool.share_out([source], device.context)) == [(source, None)]
    assert children[0].status < 0


def test_little_source_starts_no_child():
    assert build_pool._children_for([build_pool.ProgramText(f"{n}" * 5000, "") for n in range(9)]) <= 0
