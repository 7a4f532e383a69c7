"""Ferrule inside someone else's process: forks, threads, many shapes and Ctrl-C."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from tests.onnx_builder import OnnxBuilder, assert_same, oracle
from tests.stress.endurance import in_new_process, resident_bytes
from tests.stress.networks import convolutions, picture

MODEL = convolutions()
EXPECTED = oracle(MODEL)

pytestmark = [pytest.mark.timeout(600), pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]


def in_forked_child(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child():
        try:
            sender.send(function())
        except ferrule.FerruleError as error:
            sender.send(error)

    process = context.Process(target=child)
    process.start()
    try:
        assert receiver.poll(120), "the child hangs"
        return receiver.recv()
    finally:
        process.kill()
        process.join()


def test_a_forked_child_uses_the_cpu_backend():
    inputs = picture(90, 90)
    session = ferrule.load(MODEL, threads=2)
    session.run(inputs)
    assert_same(in_forked_child(lambda: session.run(inputs)), EXPECTED(inputs))
    assert_same(in_forked_child(lambda: ferrule.load(MODEL, threads=2).run(inputs)), EXPECTED(inputs))
    assert_same(session.run(inputs), EXPECTED(inputs))


def test_a_child_forked_while_another_thread_runs():
    inputs, stop = picture(90, 90), threading.Event()
    session = ferrule.load(MODEL, threads=2)
    session.run(inputs)

    def keep_running():
        while not stop.is_set():
            session.run(inputs)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(keep_running)
        try:
            for _ in range(5):
                assert_same(in_forked_child(lambda: session.run(inputs)), EXPECTED(inputs))
        finally:
            stop.set()
        running.result()


def test_a_forked_child_is_told_to_spawn_for_opencl(opencl):
    session = ferrule.load(MODEL, backend=opencl)
    session.run(picture())
    for use in (lambda: session.run(picture()), lambda: ferrule.load(MODEL, backend=opencl).run(picture())):
        error = in_forked_child(use)
        assert isinstance(error, ferrule.FerruleError)
        assert "spawn" in str(error)
    assert_same(session.run(picture()), EXPECTED(picture()))


def on_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_load_run_and_close_on_different_threads(backend):
    session = on_new_thread(lambda: ferrule.load(MODEL, backend=backend))
    assert_same(on_new_thread(lambda: session.run(picture())), EXPECTED(picture()))
    on_new_thread(session.close)


@pytest.mark.parametrize("sessions", [1, 4])
def test_four_threads_get_their_own_results(backend, sessions):
    loaded = [ferrule.load(MODEL, backend=backend, threads=2) for _ in range(sessions)]
    inputs = [picture(20 + seed % 5, 30, seed=seed) for seed in range(80)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: loaded[seed % sessions].run(inputs[seed]), range(80)))
    for given, result in zip(inputs, results):
        assert_same(result, EXPECTED(given))


def stats_and_memory_after_500_shapes_twice(backend):
    session = ferrule.load(MODEL, backend=backend)
    shapes = [(height, width) for height in range(22, 2, -1) for width in range(27, 2, -1)]

    def run_all():
        for shape in shapes:
            assert_same(session.run(picture(*shape)), EXPECTED(picture(*shape)))
        return session.stats(), resident_bytes()

    return run_all(), run_all()


def test_500_shapes_leave_memory_plans_and_kernels_bounded(busy_backend):
    (first, resident), (second, resident_later) = in_new_process(stats_and_memory_after_500_shapes_twice, busy_backend)
    assert first == second
    assert first["plans"] == 128
    assert first["memory_bytes"] < 16 * 2**20
    assert first["programs_built"] + first["programs_from_cache"] < 20
    assert resident_later - resident < 4 * 2**20


def reported_and_resident_growth():
    inputs = picture(1000, 1000)
    session = ferrule.load(MODEL, threads=1)
    session.run(picture())
    out = {session.outputs[0].name: np.ones_like(inputs["x"])}
    reported, resident = session.stats()["memory_bytes"], resident_bytes()
    session.run(inputs, out=out)
    return session.stats()["memory_bytes"] - reported, resident_bytes() - resident


def test_memory_bytes_is_what_a_run_took():
    reported, resident = in_new_process(reported_and_resident_growth)
    assert reported == pytest.approx(resident, rel=0.2)


INTERRUPTED = """
import signal, sys, traceback, numpy as np, ferrule
from tests.onnx_builder import assert_same, oracle
from tests.stress.networks import convolutions, picture

def once_compiling(number, frame):
    stack = [(caller.f_globals.get("__package__"), caller.f_code.co_name) for caller, _ in traceback.walk_stack(frame)]
    if (f"ferrule_{backend}", "compile") in stack:
        raise KeyboardInterrupt
    signal.setitimer(signal.ITIMER_REAL, 0.01)

def interrupted(work, handler=signal.default_int_handler):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        work()
    except KeyboardInterrupt:
        return True

phase, backend = sys.argv[1:]
if phase == "load":
    model = convolutions(20_000, size=(4, 4))
    assert interrupted(lambda: ferrule.load(model, backend=backend))  # still in the reader
    model = convolutions(1000, size=(4, 4))
    assert interrupted(lambda: ferrule.load(model, backend=backend), once_compiling)
    assert_same(ferrule.load(convolutions(), backend=backend).run(picture()), oracle(convolutions())(picture()))
else:
    session = ferrule.load(convolutions(60, channels=64), backend=backend, threads=2)
    small, large = picture(channels=64), picture(500, 500, channels=64)
    before = session.run(small)
    session.placement({"x": large["x"].shape})
    out = np.full_like(large["x"], 7)
    assert interrupted(lambda: session.run(large, out={session.outputs[0].name: out}))
    assert_same(session.run(small), before)
    assert (out == 7).all(), "the run went on to its end"
"""


def test_ctrl_c_stops_a_long_run_and_leaves_the_session_usable(busy_backend):
    assert subprocess.run([sys.executable, "-c", INTERRUPTED, "run", busy_backend]).returncode == 0


@pytest.mark.slow
def test_ctrl_c_stops_a_long_load(backend):
    assert subprocess.run([sys.executable, "-c", INTERRUPTED, "load", backend]).returncode == 0


def test_importing_prints_nothing_and_leaves_the_process_alone():
    script = (
        "import signal, sys, threading, ferrule\n"
        "slow = {'onnx', 'ml_dtypes', 'ferrule_opencl', 'ferrule_cpu', 'ferrule.system.libraries', 'rich'}\n"
        "assert not slow & sys.modules.keys()\n"
        "assert signal.getsignal(signal.SIGINT) is signal.default_int_handler and threading.active_count() == 1"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_a_run_leaves_the_floating_point_mode_alone(backend):
    m = OnnxBuilder()
    ferrule.load(m.finish(m.Exp(m.input("x", [99]))), backend=backend).run(np.zeros(99, np.float32))
    assert np.float32(1e-38) / np.float32(8) > 0  # flush-to-zero would make this 0
