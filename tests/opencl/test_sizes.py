"""One set of kernels for every size: a new one generates nothing, builds nothing and uploads no weights."""

import gc
import pickle
from dataclasses import replace

import numpy as np
import pytest

from ferrule.plugin import InputError, Symbols
from ferrule_opencl.compiler import planner
from ferrule_opencl.runtime import builder, lanes, tuner
from ferrule_opencl.runtime.launches import Launches
from tests.opencl.sketch import H100, VENDOR, Ranged, Sketch, opened, planned_only


def encoder(s, batch, length):
    x = s.dense(s.input(batch, length, 8), 8)
    q, k, v = (s.reshape(s.dense(x, 8), batch, length, 2, 4) for _ in range(3))
    x = s.map("add", x, s.reshape(s.node("attention", q, k, v, scale=0.5), batch, length, 8))
    s.node("norm", x, s.weights(1, 1, 8), s.weights(1, 1, 8), axes=(2,), epsilon=1e-5, center=True)


def decoder_step(s, past):
    """A row of a table of positions, a cache that grows, and attention that is spelled out."""
    x = s.map("add", s.input(1, 8), s.slice(s.weights(40, 8), (past, 0), (1, 8)))
    new = s.transpose(s.reshape(s.dense(x, 8), 1, 2, 4), 1, 0, 2)
    cache = s.node("concat", s.input(2, past, 4), new, axis=1)
    scores = s.node("softmax", s.node("matmul", new, s.transpose(cache, 0, 2, 1)), axis=2, log=False)
    s.node("matmul", scores, cache)
    s.relu(cache)


def pictures(s, batch, height, width):
    """Padding as in TensorFlow, which is 0 or 1 by the parity of the size."""
    pads = tuple((size % 2, 1) for size in (height, width))
    geometry = {"strides": (2, 2), "dilations": (1, 1), "pads": pads}
    x = s.relu(s.node("conv", s.input(batch, height, width, 3), s.weights(3, 3, 3, 8), groups=1, **geometry))
    x = s.conv(s.conv(x, 8, taps=3, pad=1, groups=8), 4)
    s.node("pad", x, pads=((0, 0), (height % 2, 0), (0, width), (0, 0)), mode="edge", value=0)
    s.node("reduce", x, op="mean", axes=(1, 2))


def check_range(device, build, *all_sizes, tolerance=2e-5):
    ranged = Ranged(device, build, all_sizes[0])
    before = device.stats()
    for sizes in (*all_sizes, all_sizes[0]):
        ranged.check(sizes, tolerance)
    for counter in ("programs_built", "programs_from_cache", "weight_bytes"):
        assert device.stats()[counter] == before[counter]
    return ranged


@pytest.mark.parametrize(
    ("build", "all_sizes"),
    [
        (encoder, [(1, 1), (1, 8), (3, 1), (2, 7), (1, 67)]),
        (decoder_step, [(1,), (2,), (3,), (4,), (39,)]),
        (pictures, [(1, 2, 2), (2, 9, 4), (1, 6, 7), (3, 40, 33)]),
    ],
)
def test_one_range_serves_every_size(build, all_sizes):
    with opened() as device:
        check_range(device, build, *all_sizes)


@pytest.mark.slow
def test_a_gpu_has_kernels_for_small_sizes_and_for_large():
    with opened(vendor=VENDOR["mali"], compute_units=16, chains=False, tensor_cores=False) as device:
        ranged = check_range(device, encoder, (1, 3), (2, 300))
        assert ranged.bind((1, 3)).schedule is ranged.bind((2, 256)).schedule is not ranged.bind((1, 513)).schedule


@pytest.mark.parametrize("build", [pictures, encoder])
def test_on_nvidia_small_sizes_run_in_chains_and_large_ones_never_do(build, monkeypatch):
    planned_only(monkeypatch)
    with opened(chains=True, tensor_cores=True, **H100) as device:
        symbols, sketch = Symbols(), Sketch()
        count = build.__code__.co_argcount - 1
        build(sketch, *(symbols.fresh(size) for size in (1, 32, 32)[:count]))
        gate, schedules, _ = device._plan(sketch.graph(), symbols)
    assert 2 <= len(schedules) <= 4
    assert (schedules[0].is_chained, schedules[-1].is_chained) == (True, False)
    assert gate.evaluate([8, 1001, 999]) is not None


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest"},
        {"mode": "linear", "coordinates": "align_corners"},
        {"mode": "cubic", "antialias": True},
    ],
    ids=lambda options: options["mode"],
)
def test_a_resize_gets_its_tables_for_each_size(options):
    def build(s, height, width, new_height, new_width):
        fixed = {"coordinates": "half_pixel", "rounding": "floor", "scales": (None,) * 3, "roi": ((0.0, 1.0),) * 3}
        s.node("resize", s.input(height, width, 4), shape=(new_height, new_width, 4), **fixed | options)

    with opened() as device:
        check_range(device, build, (4, 5, 4, 9), (3, 3, 7, 3), (30, 20, 4, 3), (1, 1, 2, 1))


def test_a_longer_sort_has_more_passes_of_the_same_kernels():
    def build(s, length):
        s.node("sort", s.input(length, 2), axis=0, descending=False, k=1)

    with opened() as device:
        assert check_range(device, build, (5,), (1,), (65,), (4096,)).bind((4097,)) is None
        before = device.stats()
        check_range(device, build, (4097,))
        assert device.stats()["programs_built"] == before["programs_built"]
        assert device.stats()["programs_from_cache"] == before["programs_from_cache"]


def test_an_index_is_checked_against_the_size_of_its_run():
    def build(s, length):
        s.node("gather", s.input(length, 4), s.given(np.array([3])), axis=0)

    with opened() as device:
        ranged = check_range(device, build, (9,))
        with pytest.raises(InputError, match="size 3"):
            ranged.at((3,)).run(ranged.bind((3,)))
        ranged.check((4,))


def test_a_size_beyond_the_device_is_out_of_range():
    with opened(max_allocation=4096) as device:
        ranged = check_range(device, lambda s, rows: s.relu(s.input(rows, 4)), (2,), (256,))
        assert ranged.bind((257,)) is None


def test_memory_follows_the_largest_size_in_use():
    with opened() as device:
        ranged = Ranged(device, lambda s, rows: s.relu(s.input(rows, 256)), (1,))
        small = ranged.check((1,))
        least = device.stats()["memory_bytes"]
        programs = [ranged.check((rows,)) for rows in range(100, 1100, 100)]
        assert least < device.stats()["memory_bytes"] <= 4 * 2**20
        for program in programs:
            program.close()
        ranged.at((1,)).compare(small)
        assert device.stats()["memory_bytes"] == least


def test_sizes_that_keep_coming_back_stop_setting_arguments(monkeypatch):
    changes, set_sizes = [], Launches.set_sizes
    monkeypatch.setattr(Launches, "set_sizes", lambda *given: changes.append(set_sizes(*given)))
    with opened() as device:
        ranged = Ranged(device, decoder_step, (1,))
        programs = {past: ranged.bind((past,)) for past in (1, 2, 3)}
        for _ in range(lanes.CHANGES_BEFORE_OWN_RIG + 3):
            changes.clear()
            for past, program in programs.items():
                ranged.at((past,)).compare(program)
    assert changes == []


def test_programs_that_no_graph_uses_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(builder, "REMEMBERED_BYTES", 1)
    held = []
    with opened() as device:
        for length in (5, 6, 7):
            s = Sketch()
            s.relu(s.input(length))
            s.check(device).close()
            gc.collect()
            held.append(device.stats()["program_bytes"])
    assert 0 < max(held) < 1.5 * min(held)


def test_a_saved_range_is_restored_with_no_planning(monkeypatch):
    with opened() as device:
        ranged = Ranged(device, encoder, (1, 4))
        saved = pickle.dumps(ranged.compiled.save())
    monkeypatch.setattr(planner, "generate", None)
    with opened() as device:
        ranged.compiled = device.restore(pickle.loads(saved))
        ranged.check((2, 9))
        assert device.stats()["programs_built"] == 0


@pytest.mark.slow
def test_tuning_keeps_to_the_level_that_it_measured(monkeypatch, tmp_path):
    monkeypatch.setitem(tuner.CANDIDATES, "fast", 1)
    config = {"cache_dir": tmp_path, "opencl": {"tuning": "fast"}}
    vendor = replace(VENDOR["cpu"], parallel_groups=True)
    with opened(config=config, vendor=vendor, chains=False) as device:
        ranged = check_range(device, lambda s, rows: s.dense(s.input(rows, 8), 8), (5,), (512,))
        assert ranged.bind((513,)) is None
