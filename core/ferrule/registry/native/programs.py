"""A native library's programs and ranges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule.errors import ConfigError, DeviceError, InputError
from ferrule.graph.tape import Tape
from ferrule.plugin.contract import Program, ProgramRange
from ferrule.registry.native.abi import STATUS, ffi, text
from ferrule.registry.native.structs import address

_ERRORS = {STATUS["FERRULE_BAD_INPUT"]: InputError, STATUS["FERRULE_BAD_SETTING"]: ConfigError}


class NativeCalls(NamedTuple):
    table: Any
    name: str

    def check(self, status: int, error: Any) -> None:
        if status == STATUS["FERRULE_OK"]:
            return
        fix = f" Fix: {text(error.fix)}" if text(error.fix) else ""
        message = f"{text(error.text) or 'it gave no reason'} (code {status}).{fix}"
        if status in _ERRORS:
            raise _ERRORS[status](f"Backend {self.name!r}: {message}")
        raise DeviceError(message)  # the guard adds the backend and the call

    def saved_bytes(self, save: Any, handle: Any) -> np.ndarray | None:
        if save == ffi.NULL:
            return None
        length, error = ffi.new("size_t *"), ffi.new("ferrule_error *")
        self.check(save(handle, ffi.NULL, length, error), error)
        if not length[0]:
            return None
        content = np.zeros(length[0], np.uint8)
        self.check(save(handle, address(content), length, error), error)
        return content


def _pointers(objects: Sequence[Any]) -> list[Any]:
    """Of arrays, and of caches that the library holds."""
    return [address(item) if isinstance(item, np.ndarray) else item.pointer for item in objects]


class NativeProgram(Program):
    """`kept` owns the memory that the library may point into."""

    def __init__(self, calls: NativeCalls, handle: Any, kept: object) -> None:
        self._calls, self._handle, self._kept = calls, handle, kept

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        error = ffi.new("ferrule_error *")
        status = self._calls.table.run(self._handle, _pointers(inputs), _pointers(outputs), error)
        self._calls.check(status, error)

    def save(self) -> Any:
        content = self._calls.saved_bytes(self._calls.table.save_program, self._handle)
        return None if content is None else (content, None)

    def close(self) -> None:
        if self._kept is not None:
            self._calls.table.free_program(self._handle)
            self._kept = None


class NativeRange(ProgramRange):
    """`tape` computes the library's sizes from the free ones."""

    def __init__(self, calls: NativeCalls, handle: Any, kept: object, tape: Tape) -> None:
        self._calls, self._handle, self._kept, self._tape = calls, handle, kept, tape

    def bind(self, sizes: Sequence[int]) -> Program | None:
        numbers = self._tape.evaluate(sizes)
        if numbers is None:
            return None
        handle, error = ffi.new("ferrule_program **"), ffi.new("ferrule_error *")
        status = self._calls.table.bind(self._handle, numbers, handle, error)
        if status == STATUS["FERRULE_DECLINED"]:
            return None
        self._calls.check(status, error)
        return NativeProgram(self._calls, handle[0], self._kept)

    def save(self) -> Any:
        content = self._calls.saved_bytes(self._calls.table.save_range, self._handle)
        return None if content is None else (content, self._tape)

    def close(self) -> None:
        if self._kept is not None:
            self._calls.table.free_range(self._handle)
            self._kept = None
