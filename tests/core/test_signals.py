"""A signal handler runs on top of whatever a session is doing."""

import inspect
import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest

import ferrule
from ferrule import readers
from ferrule.ops.builder import Builder
from ferrule.reference import ReferenceProgram
from tests.core.support import ChoosyDevice, use_device
from tests.onnx_builder import OnnxBuilder, random_floats

X = random_floats(3, 4)


def relu(shape):
    m = OnnxBuilder()
    return m.finish(m.Relu(m.input("x", shape)))


@pytest.fixture
def interrupt(monkeypatch):
    """Has a real signal call a handler at the start of the next call of a function."""
    before = signal.getsignal(signal.SIGTERM)

    def at(owner, name, handler):
        original = getattr(owner, name)

        def interrupted(*arguments):
            monkeypatch.setattr(owner, name, original)
            signal.raise_signal(signal.SIGTERM)
            return original(*arguments)

        signal.signal(signal.SIGTERM, lambda *_: handler())
        monkeypatch.setattr(owner, name, interrupted)

    yield at
    signal.signal(signal.SIGTERM, before)


def test_close_waits_for_the_run(interrupt, monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    session, closed = ferrule.load(relu([3, 4])), []
    interrupt(ReferenceProgram, "run", lambda: (session.close(), session.reset(), closed.append(device.closed)))
    np.testing.assert_array_equal(session.run(X)["Relu0"], np.maximum(X, 0))
    assert (closed, device.closed) == ([False], True)
    with pytest.raises(ferrule.FerruleError, match="closed"):
        session.run(X)


def test_close_and_exit(interrupt, monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    session = ferrule.load(relu([3, 4]))
    interrupt(ReferenceProgram, "run", lambda: (session.close(), sys.exit(3)))
    with pytest.raises(SystemExit):
        session.run(X)
    assert device.closed


def test_a_handler_can_look_but_cannot_start_more_work(interrupt):
    session, seen = ferrule.load(relu(["n", 4]), backend="reference"), []
    session.run(X)

    def handler():
        for call in (session.run, session.profile, lambda _: session.placement({"x": (5, 4)})):
            with pytest.raises(ferrule.FerruleError, match="signal handler"):
                call(-X)
        seen.extend([session.stats()["plans"], len(session.placement())])

    interrupt(ReferenceProgram, "run", handler)
    np.testing.assert_array_equal(session.run(X)["Relu0"], np.maximum(X, 0))
    assert seen == [1, 1]


@pytest.mark.parametrize("kind", [TimeoutError, ValueError, KeyError, MemoryError, RecursionError, KeyboardInterrupt])
@pytest.mark.parametrize("place", [(readers, "format_of"), (Builder, "emit"), (ReferenceProgram, "run")], ids=str)
@pytest.mark.parametrize("shape", [[3, 4], ["n", 4]], ids=["fixed", "free"])
def test_a_handlers_exception_comes_out_as_itself(kind, place, shape, interrupt):
    own = kind("time is up")

    def handler():
        raise own

    interrupt(*place, handler)
    with pytest.raises(kind) as caught:
        ferrule.load(relu(shape), backend="reference").run(X)
    assert caught.value is own


def test_an_earlier_interruption_does_not_hide_a_new_error(interrupt):
    session = ferrule.load(relu([3, 4]), backend="reference")
    interrupt(ReferenceProgram, "run", lambda: 1 / 0)
    try:
        session.run(X)
    except ZeroDivisionError:
        with pytest.raises(ferrule.InputError, match="rank"):
            session.run(X[0])
    else:
        pytest.fail("the run was not interrupted")


STORM = """
import signal, sys, ferrule, numpy as np
first, second = (ferrule.load(sys.argv[1], backend="cpu", threads=2) for _ in range(2))
x = np.random.default_rng(0).random((1, 32, 160, 160), np.float32)
(expected,) = first.run(x).values()
(small,) = second.run(x[..., :8, :8]).values()
refusals = []

def handler(*_):
    try:
        first.run(x[..., :8, :8])
    except ferrule.FerruleError:
        refusals.append(first.stats())
    assert np.array_equal(*second.run(x[..., :8, :8]).values(), small)
    if len(refusals) < 5:
        signal.setitimer(signal.ITIMER_REAL, 0.003)
    else:
        first.close()

signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 0.003)
while len(refusals) < 5:
    assert np.array_equal(*first.run(x).values(), expected)
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_handlers_between_the_kernels_of_a_real_run(tmp_path):
    m = OnnxBuilder()
    x = m.input("x", [1, 32, "h", "w"])
    for seed in range(12):
        x = m.Add(x, m.Relu(m.Conv(x, random_floats(32, 32, 3, 3, seed=seed) / 100, pads=[1] * 4)))
    (tmp_path / "m.onnx").write_bytes(m.finish(x))
    child = subprocess.run([sys.executable, "-c", STORM, tmp_path / "m.onnx"], capture_output=True, timeout=120)
    assert (child.returncode, child.stderr) == (0, b"")


class Stop(BaseException):
    pass


def stopping_at(count):
    """A profiler that raises where a handler could: as a function of the runtime begins, or a call in it returns."""
    left = itertools.count(count, -1)

    def profiler(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith(("ferrule.runtime", "ferrule.session"))
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR  # one that is being dropped can raise nothing
        if is_ours and not is_generator and event in ("call", "c_return") and not next(left):
            raise Stop

    return profiler


def test_a_session_outlasts_an_exception_at_any_point_of_a_run():
    m = OnnxBuilder()
    model = m.finish(m.Exp(m.Compress(m.input("x", ["n"]), m.Greater("x", 0.0))))
    for count in itertools.count():
        with ferrule.load(model, backend="reference") as session:
            session.run(np.float32([1, -1]))
            session.run(np.float32([1]))  # another trace
            x = np.float32([1, 2, -3])
            sys.setprofile(stopping_at(count))
            try:
                session.run(x)
                break
            except Stop:
                pass
            finally:
                sys.setprofile(None)
            np.testing.assert_allclose(*session.run(x).values(), np.exp(x[:2]), rtol=1e-6)
    assert count > 50
