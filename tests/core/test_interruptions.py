import functools
import signal

import pytest

from ferrule.interruptions import is_interruption


def plain(number, frame):
    raise ValueError


def forgetful(number, frame):
    del number, frame
    raise ValueError


def once(*_):
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    raise ValueError


class Watchdog:
    def __call__(self, number, frame):
        del frame
        int("late")


@pytest.mark.parametrize(
    "handler", [plain, forgetful, once, Watchdog(), Watchdog().__call__, functools.partial(forgetful), lambda *_: 1 / 0]
)
def test_what_any_handler_raises_is_an_interruption(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises((ValueError, ZeroDivisionError)) as caught:
            signal.raise_signal(signal.SIGUSR1)
        assert is_interruption(caught.value)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_an_ordinary_failure_is_not():
    with pytest.raises(ValueError) as caught:
        plain(1, None)
    assert not is_interruption(caught.value)
