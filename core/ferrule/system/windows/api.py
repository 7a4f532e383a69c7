"""Calls into Windows. Pass a handle or an address as a `VoidPointer`: a plain int is cut to 32 bits."""

from __future__ import annotations

import ctypes
import importlib
from functools import cache
from typing import Any

VoidPointer = ctypes.c_void_p
Word = ctypes.c_uint32

THIS_PROCESS = VoidPointer(-1)

# Type checkers see only the names that their own system has.
_ctypes: Any = ctypes


@cache
def _function(library: str, name: str, result: Any) -> Any:
    function = getattr(_ctypes.WinDLL(library, use_last_error=True), name)
    function.restype = result
    return function


def attempt(name: str, *arguments: Any, library: str = "kernel32", result: Any = ctypes.c_int) -> Any:
    return _function(library, name, result)(*arguments)


def call(name: str, *arguments: Any, library: str = "kernel32", result: Any = ctypes.c_int) -> Any:
    """For a function that gives 0 when it fails. That is raised as an `OSError`."""
    if outcome := attempt(name, *arguments, library=library, result=result):
        return outcome
    raise failure()


def failure(code: int | None = None) -> OSError:
    """With no code, that of this thread's last call."""
    return _ctypes.WinError(_ctypes.get_last_error() if code is None else code)


def handle_of(descriptor: int) -> VoidPointer:
    return VoidPointer(importlib.import_module("msvcrt").get_osfhandle(descriptor))


def descriptor_of(handle: int, flags: int) -> int:
    """Closing it closes the handle."""
    return int(importlib.import_module("msvcrt").open_osfhandle(handle, flags))
