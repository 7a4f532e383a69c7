import signal
import sys

import numpy as np
import pytest

import ferrule
from ferrule.plugin import Declined, Device, Program, ProgramRange
from ferrule.reference import ReferenceDevice, ReferenceProgram
from ferrule.registry.guard import guarded
from tests.discovery.support import Acme, negation

X = np.ones(3, np.float32)
CALLS = {
    ReferenceDevice: ["declines", "compile", "precision", "stats", "describe", "close"],
    ReferenceProgram: ["run", "profile", "close"],
}
EVERY_CALL = [(owner, call) for owner, calls in CALLS.items() for call in calls]


def use_everything():
    with ferrule.load(negation(), backend=Acme()) as session:
        session.run(X)
        session.profile(memoryview(X))
        session.stats()


def raising(error):
    def call(*_):
        raise error

    return call


@pytest.mark.parametrize("error", [KeyError("lost"), SystemExit(3), ferrule.DeviceError("lost")], ids=repr)
@pytest.mark.parametrize(("owner", "call"), EVERY_CALL)
def test_an_exception_names_the_backend_and_the_call(monkeypatch, owner, call, error):
    monkeypatch.setattr(owner, call, raising(error))
    with pytest.raises(ferrule.DeviceError, match=rf"'acme' failed in {call}\(\).*{error.args[0]}") as caught:
        use_everything()
    assert caught.value.__cause__ is error


class OwnError(ferrule.DeviceError):
    pass


@pytest.mark.parametrize("error", [ferrule.InputError("no"), OwnError("no"), KeyboardInterrupt()], ids=repr)
def test_an_error_with_a_meaning_of_its_own_stays_itself(monkeypatch, error):
    monkeypatch.setattr(ReferenceProgram, "run", raising(error))
    with pytest.raises(type(error)) as caught:
        use_everything()
    assert caught.value is error


def test_it_is_too_late_to_decline_in_a_run(monkeypatch):
    monkeypatch.setattr(ReferenceProgram, "run", raising(Declined([], "too late")))
    with pytest.raises(ferrule.DeviceError, match="too late"):
        use_everything()


@pytest.mark.parametrize("call", ["declines", "compile", "stats"])
def test_a_forgotten_return_is_explained(monkeypatch, call):
    monkeypatch.setattr(ReferenceDevice, call, lambda *_: None)
    with pytest.raises(ferrule.DeviceError, match=rf"'acme' failed in {call}\(\): it gave NoneType"):
        use_everything()


@pytest.mark.parametrize(
    ("handler", "error"), [(raising(TimeoutError()), TimeoutError), (lambda *_: sys.exit(), SystemExit)]
)
@pytest.mark.parametrize(("owner", "call"), [(Acme, "open"), *EVERY_CALL])
def test_a_signal_handlers_exception_is_the_callers_own(monkeypatch, owner, call, handler, error):
    monkeypatch.setattr(owner, call, lambda *_: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(error):
            use_everything()
    finally:
        signal.signal(signal.SIGUSR1, before)


class FailingRange(ProgramRange):
    save = close = raising(OSError("lost"))

    def bind(self, sizes):
        return FailingProgram() if sizes else None


class FailingProgram(Program):
    run = save = raising(OSError("lost"))


class RangeDevice(ReferenceDevice):
    has_lanes = True

    def compile_range(self, graph, symbols):
        return FailingRange()

    def restore(self, saved):
        return saved()


def test_the_optional_parts_are_guarded_too():
    device = guarded(RangeDevice(), "acme")
    programs = device.compile_range(None, None)
    assert isinstance(device, Device) and device.has_lanes
    assert isinstance(device.restore(FailingRange), ProgramRange)
    assert programs.bind([]) is None
    for call, use in [
        ("run", lambda: programs.bind([1]).run([], [])),
        ("save", programs.bind([1]).save),
        ("save", programs.save),
        ("close", device.restore(FailingRange).close),
        ("restore", lambda: device.restore(raising(OSError("lost")))),
    ]:
        with pytest.raises(ferrule.DeviceError, match=rf"'acme' failed in {call}\(\): OSError: lost"):
            use()
