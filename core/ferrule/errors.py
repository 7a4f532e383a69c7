"""Every error and warning that Ferrule raises."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ferrule.records import Attempt


class FerruleError(Exception):
    """The base of all of Ferrule's errors."""


class BackendUnavailable(FerruleError):
    """A backend that was asked for cannot be used."""

    def __init__(self, backend: str, reason: str, tried: Iterable[Attempt] = (), fix: str | None = None) -> None:
        self.backend = backend
        self.reason = reason
        self.tried = list(tried)
        self.fix = fix
        lines = [f"Backend {backend!r} is unavailable: {reason}"]
        if self.tried:
            lines += ["Tried:", *(f"  {attempt.path}: {attempt.outcome}" for attempt in self.tried)]
        if fix:
            lines.append(f"Fix: {fix}")
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.backend, self.reason, self.tried, self.fix)


class ConfigError(FerruleError):
    """A setting or an argument has a name or a value that Ferrule does not know."""


class ModelError(FerruleError):
    """The model is missing, damaged, not a model, or past a limit."""


class Defect(ModelError):
    """Ferrule's own code failed on a model. Sound or damaged, no model should do that, so fuzzers fail on it."""

    #: How Python and numpy report a mistake in a program.
    SIGNS = (ArithmeticError, AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError)

    @classmethod
    def of(cls, error: Exception, place: str) -> Defect:
        return cls(
            f"{place}: Ferrule failed with {type(error).__name__}: {error}. This is a bug in Ferrule, which a damaged "
            "model may have set off. Please report it, with the model if you can"
        )


class UnsupportedOperator(FerruleError):
    """The model has operators that Ferrule lacks, or that the chosen backends decline."""


class InputError(FerruleError):
    """The inputs of a run do not fit the model."""


class DeviceError(FerruleError):
    """A device or its driver failed."""


class FallbackWarning(UserWarning):
    """Some nodes run on a backend that was not asked for."""
