"""onnxruntime's exceptions. What the stand-in raises is both of onnxruntime's class and of Ferrule's own."""

from __future__ import annotations

from functools import cache
from typing import Any

from ferrule.errors import DeviceError, FerruleError, InputError, ModelError, UnsupportedOperator

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(FerruleError):
    """Sizes do not fit inside the model, a run was terminated, or no other class says more."""


class InvalidArgument(InputError):
    """A name, a type or a shape is not the model's, or the model has no graph."""


class NoSuchFile(ModelError):
    """Nothing is at the path."""


class InvalidProtobuf(ModelError):
    """The file is not a model, or is cut short."""


class InvalidGraph(ModelError):
    """A node does not fit its operator."""


class NotImplemented(UnsupportedOperator):
    """No backend runs an operator."""


class EPFail(FerruleError):
    """A provider cannot be used."""


class RuntimeException(DeviceError):
    """A device or its driver failed."""


# Nothing in Ferrule matches the rest, but programs name them in `except`.
class EngineError(DeviceError): ...


class DeviceReset(DeviceError): ...


class NoModel(ModelError): ...


class NotFound(ModelError): ...


class ModelLoaded(ModelError): ...


class ModelLoadCanceled(ModelError): ...


class ModelRequiresCompilation(ModelError): ...


def also(error: Exception, *theirs: type[Exception]) -> Exception:
    """The same error, of a class that `except` with any of `theirs` catches too. It has the name of the first."""
    kinds = (*theirs, *getattr(error, "_kinds", [type(error)]))
    joined = _rebuilt(tuple(dict.fromkeys(kinds)), error.args, vars(error))
    joined.__cause__ = error.__cause__
    return joined.with_traceback(error.__traceback__)


def _rebuilt(kinds: tuple[type[Exception], ...], arguments: tuple[Any, ...], fields: dict[str, Any]) -> Exception:
    kind = _class_of_all(kinds)  # type: ignore[arg-type]  # mypy doubts that a class can be hashed
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(fields)
    return error


@cache
def _class_of_all(kinds: tuple[type[Exception], ...]) -> type[Exception]:
    bases = tuple(kind for kind in kinds if not any(other is not kind and issubclass(other, kind) for other in kinds))
    if len(bases) == 1:
        return bases[0]

    def for_pickle(error: Exception) -> tuple[Any, ...]:
        """Pools send errors between processes, and a class that is made here cannot be imported."""
        return _rebuilt, (kinds, error.args, vars(error))

    return type(kinds[0].__name__, bases, {"__module__": __name__, "__reduce__": for_pickle, "_kinds": kinds})
