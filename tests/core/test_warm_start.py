"""A prepared model comes back from the cache as the same model, and never as a stale or damaged one."""

import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import ferrule
from ferrule.graph.mapped import FileMapping
from ferrule.runtime import prepared
from ferrule.runtime.archiving import Archive
from ferrule.runtime.runner import Runner
from ferrule.runtime.warm_start import unarchived
from ferrule.system.mapped_store import MappedStore
from tests.core.test_copies import overwrite_unnoticeably
from tests.isolation import isolated  # noqa: F401
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

SIDE = 640  # large enough for the weights to go to a file


def network(seed=0, side=SIDE):
    m = OnnxBuilder()
    x = m.MatMul(m.input("x", ["rows", side]), random_floats(side, side, seed=seed))
    y = m.Relu(m.Mul(x, random_floats(side)))
    return m.finish(y, m.NonZero(m.Greater(m.Slice(m.input("flags", ["rows"]), [0], [2]), 0.0)))


def feed(rows, side=SIDE):
    return {"x": random_floats(rows, side), "flags": random_floats(rows, seed=rows)}


def check(session, model, *counts):
    for rows in counts:
        assert_same(session.run(feed(rows)), oracle(model)(feed(rows)))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(cache):
    return sorted(cache.glob("models/*"))


@pytest.fixture
def path(tmp_path, cache):
    """A model that has run at three rows."""
    path = tmp_path / "m.onnx"
    path.write_bytes(network())
    with ferrule.load(path) as session:
        assert not is_warm(session)
        check(session, network(), 3)
    return path


def is_warm(session):
    return session._prepared.is_from_cache


def test_a_warm_start_gives_the_same_bits_without_parsing(path):
    with ferrule.load(path, config={"cache_bytes": 0}) as cold:
        expected = cold.run(feed(3))
    with ferrule.load(path) as warm:
        assert is_warm(warm)
        for name, array in warm.run(feed(3)).items():
            np.testing.assert_array_equal(array, expected[name])
        assert warm._prepared._source._model is None
        assert {record.backend for record in warm.placement()} == {"cpu", "host"}


def test_new_sizes_and_traces_after_a_warm_start_are_right_and_are_saved_too(path):
    with ferrule.load(path) as session:
        check(session, network(), 3)
        packed = session.stats()["memory_bytes"]
        check(session, network(), 1, 0, 40)
        assert session.stats()["memory_bytes"] < 1.5 * packed
    with ferrule.load(path) as session:
        check(session, network(), 1, 40, 3)
        assert session._prepared._source._model is None


@pytest.mark.parametrize("starts_warm", [False, True])
def test_a_later_save_writes_only_what_is_new(path, cache, starts_warm):
    if not starts_warm:
        shutil.rmtree(cache)
    with ferrule.load(path) as session:
        check(session, network(), 3)
        pickle.dumps(session)
        (base,) = entries(cache)
        before = base.stat()
        check(session, network(), 0)
        pickle.dumps(session)
        check(session, network(), 1)
    (supplement,) = {*entries(cache)} - {base}
    assert base.stat().st_ino == before.st_ino
    assert supplement.stat().st_size < SIDE * SIDE
    with ferrule.load(path) as session:
        check(session, network(), 0, 1, 3)
        assert session._prepared._source._model is None


@pytest.fixture
def supplemented(path, cache):
    (base,) = entries(cache)
    with ferrule.load(path) as session:
        check(session, network(), 1)
    (supplement,) = {*entries(cache)} - {base}
    return base, supplement


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("harm", [os.remove, lambda file: os.truncate(file, 999)])
def test_an_entry_or_its_supplement_may_be_lost(path, supplemented, victim, harm):
    harm(supplemented[victim])
    for expected in (bool(victim), True):
        with ferrule.load(path) as session:
            assert is_warm(session) == expected
            check(session, network(), 3, 1)


def test_a_supplement_never_meets_another_models_weights(path, cache, supplemented):
    with ferrule.load(path) as old:
        overwrite_unnoticeably(path, network(seed=1))
        with ferrule.load(path) as session:
            check(session, network(seed=1), 3)
        assert len(entries(cache)) == 1
        check(old, network(), 0)
    with ferrule.load(path) as session:
        assert is_warm(session)
        check(session, network(seed=1), 0, 1, 3)


def test_memory_that_was_freed_is_not_taken_for_what_an_entry_has(tmp_path):
    store, block = MappedStore(tmp_path, "test", "test 1", 2**20), bytearray(4096)
    first = np.frombuffer(block, np.uint8)
    parts, base = Archive.of([first]).laid_out(None)
    store.write("base", *parts)
    del parts, first
    block[:] = b"\1" * len(block)
    store.write("supplement", *Archive.of([np.frombuffer(block, np.uint8)]).laid_out(base)[0])
    assert unarchived(store.map("base"), store.map("supplement"))[0].all()


def test_a_model_with_the_same_size_and_time_is_not_served_stale(path):
    overwrite_unnoticeably(path, network(seed=1))
    with ferrule.load(path) as session:
        assert not is_warm(session)
        check(session, network(seed=1), 3)


def test_nor_is_one_whose_external_weights_have_changed(tmp_path, cache):
    def save(seed, folder):
        folder.mkdir()
        model = onnx.load_from_string(network(seed))
        onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights")
        return folder / "m.onnx"

    path, other = save(0, tmp_path / "a"), save(1, tmp_path / "b")
    for _ in range(2):
        with ferrule.load(path) as session:
            check(session, network(), 3)
    live = ferrule.load(path)
    assert is_warm(live)
    overwrite_unnoticeably(path.with_name("weights"), other.with_name("weights").read_bytes())
    with ferrule.load(path) as session:
        check(session, network(seed=1), 3)
    check(live, network(), 1)


@pytest.mark.parametrize("starts_warm", [False, True])
def test_a_live_session_outlasts_its_model_and_the_cache(path, cache, starts_warm):
    if not starts_warm:
        shutil.rmtree(cache)
    with ferrule.load(path) as session:
        assert is_warm(session) == starts_warm
        path.write_bytes(b"")
        shutil.rmtree(cache)
        check(session, network(), 3, 1, 50)


@pytest.mark.parametrize("place", [0, 100, 0.5, -1])
def test_a_damaged_entry_is_ignored_and_replaced(path, cache, place):
    (entry,) = entries(cache)
    damaged = bytearray(entry.read_bytes())
    damaged[int(place * len(damaged)) if isinstance(place, float) else place] ^= 1
    entry.write_bytes(damaged)
    for expected in (False, True):
        with ferrule.load(path) as session:
            assert is_warm(session) == expected
            check(session, network(), 3)


@pytest.mark.parametrize("choice", [{"threads": 3}, {"outputs": ["Relu2"]}, {"shapes": {"x": (3, SIDE)}}])
def test_other_choices_have_entries_of_their_own(path, choice):
    with ferrule.load(path, **choice) as session:
        assert not is_warm(session)


def test_the_cache_stays_within_its_bound(path, cache):
    (first,) = entries(cache)
    bound = int(1.5 * first.stat().st_size)
    with ferrule.load(network(seed=1), config={"cache_bytes": bound}) as session:
        check(session, network(seed=1), 3)
    (second,) = entries(cache)
    assert second != first


def test_a_cache_that_cannot_be_written_only_costs_time(path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(path / "below a file"))
    with ferrule.load(path) as session:
        check(session, network(), 3, 1)


def test_a_process_that_never_closes_its_session_leaves_it_prepared(tmp_path, cache):
    (path := tmp_path / "m.onnx").write_bytes(network())
    (tmp_path / "feed").write_bytes(pickle.dumps(feed(3)))
    program = "import ferrule, pickle; s = ferrule.load('m.onnx'); s.run(pickle.load(open('feed', 'rb')))"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, env=os.environ)
    with ferrule.load(path) as session:
        assert is_warm(session)
        check(session, network(), 3, 1)


def test_a_session_that_goes_on_running_is_saved_in_the_background(path, cache, monkeypatch):
    shutil.rmtree(cache)
    monkeypatch.setattr(prepared, "_QUIET_SECONDS", 0)
    with ferrule.load(path) as session:
        check(session, network(), 3)
        session._prepared._saver.join()
        assert len(entries(cache)) == 1


def test_a_seeded_series_begins_anew_in_each_session(tmp_path, cache):
    m = OnnxBuilder()
    noisy = m.Add(m.input("x", [1, SIDE]), m.RandomUniform(shape=[1, SIDE], seed=1.0))
    (path := tmp_path / "m.onnx").write_bytes(m.finish(y := m.MatMul(noisy, random_floats(SIDE, SIDE))))
    x = random_floats(1, SIDE)
    with ferrule.load(path) as first, ferrule.load(path) as second:
        expected = first.run(x)[y]
        np.testing.assert_array_equal(second.run(x)[y], expected)
    np.testing.assert_array_equal(ferrule.load(path).run(x)[y], expected)


def series_of(model, path, lengths):
    """Whether the start was warm, and the output of each run."""
    if not path.exists():
        path.write_bytes(model)
    with ferrule.load(path) as session:
        return is_warm(session), [session.run(np.zeros(n, np.float32)).popitem()[1].tolist() for n in lengths]


def test_a_seeded_series_goes_on_from_a_restored_trace_into_a_new_one(tmp_path, cache):
    m = OnnxBuilder()
    x = m.input("x", ["n"])
    model = m.finish(m.Concat(m.RandomUniformLike(x, seed=7.0), m.RandomNormalLike(x, seed=7.0), axis=0))
    first, second = np.random.RandomState(7), np.random.RandomState(7)
    expected = [np.float32([*first.uniform(size=n), *second.normal(size=n)]).tolist() for n in (3, 1, 3)]
    assert series_of(model, tmp_path / "m.onnx", [3]) == (False, expected[:1])
    for _ in range(2):
        assert series_of(model, tmp_path / "m.onnx", [3, 1, 3]) == (True, expected)


def test_a_series_that_tracing_draws_from_is_the_same_in_each_process(tmp_path, cache):
    m = OnnxBuilder()
    model = m.finish(m.NonZero(m.Greater(m.RandomUniformLike(m.input("x", ["n"]), seed=7.0), 0.5)))
    first, second = (series_of(model, tmp_path / "m.onnx", [20, 20])[1] for _ in range(2))
    assert first == second


def looping(depth, prefix="", outer=None):
    """Each trip doubles its rows, so the number of trips decides which traces a body needs."""
    m = outer or OnnxBuilder()
    x = f"{prefix}x" if outer else m.input("x", ["rows", 8])
    body = OnnxBuilder(f"{prefix}body")
    body.input(f"{prefix}trip", [], np.int64)
    condition, carried = body.input(f"{prefix}go", [], np.bool_), body.input(f"{prefix}ix", [None, 8])
    if depth > 1:
        carried = looping(depth - 1, f"{prefix}i", body)
    grown = body.Concat(body.Tanh(body.MatMul(carried, random_floats(8, 8))), carried, axis=0)
    graph = body.graph(body.Identity(condition), grown)
    y = m.Loop("trips" if outer else m.input("trips", [], np.int64), np.array(True), x, body=graph)
    return y if outer else m.finish(y)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_loop_starts_warm_and_its_body_can_still_be_traced_anew(tmp_path, cache, depth):
    (path := tmp_path / "m.onnx").write_bytes(model := looping(depth))

    def is_parsed_for(*counts):
        with ferrule.load(path) as session:
            for trips in counts:
                given = {"x": random_floats(2, 8), "trips": np.array(trips)}
                assert_same(session.run(given), oracle(model)(given))
            assert "matmul" in {step.op for step in session.profile(given)} | {at.op for at in session.placement()}
            return session._prepared._source._model is not None

    assert [is_parsed_for(1), is_parsed_for(1), is_parsed_for(1, 3), is_parsed_for(3, 2)] == [True, False, True, False]


def test_threads_may_all_find_that_a_restored_body_needs_a_new_trace(tmp_path, cache):
    (path := tmp_path / "m.onnx").write_bytes(model := looping(1))
    feeds = [{"x": random_floats(2, 8), "trips": np.array(trips)} for trips in (1, 3, 4, 2) * 4]
    with ferrule.load(path) as session:
        session.run(feeds[0])
    with ferrule.load(path) as session, ThreadPoolExecutor(4) as pool:
        assert is_warm(session)
        for given, results in zip(feeds, pool.map(session.run, feeds)):
            assert_same(results, oracle(model)(given))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="descriptors are counted in /proc")
@pytest.mark.parametrize("cache_bytes", [0, 2**30])
def test_a_live_session_holds_no_file_open(path, cache_bytes):
    before = set(os.listdir("/proc/self/fd"))
    with ferrule.load(path, config={"cache_bytes": cache_bytes}) as session:
        assert is_warm(session) == bool(cache_bytes)
        session.run(feed(3))
        assert len(os.listdir("/proc/self/fd")) <= len(before)


def test_the_collector_does_not_close_a_session_under_its_own_saving(path, cache, monkeypatch):
    shutil.rmtree(cache)
    monkeypatch.setattr(prepared, "_QUIET_SECONDS", 0)
    is_dropped, save = threading.Event(), Runner.save

    def collect_and_save(runner):
        assert is_dropped.wait(60)
        gc.collect()
        return save(runner)

    monkeypatch.setattr(Runner, "save", collect_and_save)
    session = ferrule.load(path)
    session.cycle = session
    session.run(feed(3))
    saver = session._prepared._saver
    del session
    is_dropped.set()
    saver.join()
    gc.collect()
    with ferrule.load(path) as session:
        assert is_warm(session)
        check(session, network(), 3)


@pytest.mark.parametrize("call", ["utime", "replace"])
def test_an_alarm_is_not_taken_for_a_failure_of_the_cache(path, monkeypatch, call):
    def time_out(number, frame):
        raise TimeoutError("the caller's own")

    monkeypatch.setattr(os, call, lambda *_: signal.raise_signal(signal.SIGINT))
    earlier = signal.signal(signal.SIGINT, time_out)
    try:
        with pytest.raises(TimeoutError, match="the caller's own"), ferrule.load(path) as session:
            session.run(feed(1))
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("start", [1, 16, 48])
def test_an_aligned_array_inside_another_stays_aligned(tmp_path, start):
    block = np.arange(1024).astype(np.uint8)
    block = block[-block.ctypes.data % 64 :]
    arrays = [block[start:512], block[64:128].view(np.float32), block[513:600]]
    store = MappedStore(tmp_path, "test", "test 1", 2**20)
    assert store.write("key", *Archive.of(arrays).laid_out(None)[0])
    restored = unarchived(store.map("key"))
    assert [array.tobytes() for array in restored] == [array.tobytes() for array in arrays]
    assert [array.ctypes.data % 64 for array in restored[1:]] == [0, 0]


@pytest.mark.parametrize("cache_bytes", [0, 2**30])
def test_closing_frees_the_weights_files_with_no_help_from_the_collector(path, cache_bytes):
    def count_mappings():
        return sum(type(item) is FileMapping for item in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = count_mappings()
        with ferrule.load(path, config={"cache_bytes": cache_bytes}) as session:
            session.run(feed(3))
            assert count_mappings() > before
        assert count_mappings() == before
    finally:
        gc.enable()
