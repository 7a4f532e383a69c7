"""Stands between the core and a plugin, so that whatever goes wrong in the plugin says whose fault it is, and where."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, cast

from ferrule.errors import DeviceError, FerruleError
from ferrule.interruptions import is_from_signal_handler
from ferrule.plugin.contract import Declined, Device, Program, ProgramRange

#: Taken from the contract, so that a call which is added to it is guarded too.
_CALLS = frozenset(
    name
    for part in (Device, Program, ProgramRange)
    for name, member in vars(part).items()
    if callable(member) and not name.startswith("_")
)
#: The calls that make a program or a range, and what that must have.
_MAKERS = {"compile": ("run",), "compile_range": ("bind",), "bind": ("run",), "restore": ("run", "bind")}
_GIVE_MAPPINGS = ("declines", "stats", "try_features")


def guarded(device: Device, backend: str) -> Device:
    return cast(Device, Guarded(device, backend))


class Guarded:
    """A plugin's device, program or range. Attributes read through it."""

    def __init__(self, inner: Any, backend: str) -> None:
        self.inner = inner
        self._backend = backend

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` tells a program from a range."""
        return type(self.inner)

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Written out, since a tiny model would feel `_call`."""
        try:
            self.inner.run(inputs, outputs)
        except (Exception, SystemExit) as error:
            _blame(self._backend, "run", error)

    def __getattr__(self, name: str) -> Any:
        inner, backend = self.inner, self._backend
        member = getattr(inner, name)
        if name not in _CALLS:
            return member
        call = vars(self)[name] = _call(inner, backend, name)
        return call


def _call(inner: Any, backend: str, name: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            result = getattr(inner, name)(*arguments)
        except (Exception, SystemExit) as error:
            _blame(backend, name, error)
        return _checked(result, backend, name)

    return call


def _checked(result: Any, backend: str, call: str) -> Any:
    if call in _GIVE_MAPPINGS and not isinstance(result, Mapping):
        raise DeviceError(f"Backend {backend!r} failed in {call}(): it gave {type(result).__name__}, not a dict")
    is_out_of_range = call == "bind" and result is None
    if call not in _MAKERS or is_out_of_range:
        return result
    if not any(hasattr(result, needed) for needed in _MAKERS[call]):
        lacking = " or ".join(f"{needed}()" for needed in _MAKERS[call])
        raise DeviceError(f"Backend {backend!r} failed in {call}(): it gave {type(result).__name__}, with no {lacking}")
    return Guarded(result, backend)


def _blame(backend: str, call: str, error: BaseException) -> NoReturn:
    """Raise a DeviceError in place of `error`, unless that has a meaning of its own."""
    where = f"Backend {backend!r} failed in {call}()"
    if isinstance(error, Declined) and call in ("compile", "compile_range", "bind"):
        raise error
    # A warning is only raised where the caller has asked for that.
    if isinstance(error, MemoryError | Warning) or is_from_signal_handler(error):
        raise error
    if type(error) is DeviceError:
        raise DeviceError(f"{where}: {error}") from error
    if isinstance(error, FerruleError):
        if isinstance(error, DeviceError):  # of the plugin's own class, which its users may catch
            error.add_note(where)
        raise error
    raise DeviceError(f"{where}: {type(error).__name__}: {error}") from error
