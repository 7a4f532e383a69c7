"""Loads one library, or says in words why it does not load."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

from ferrule.errors import FerruleError
from ferrule.system.libraries import folders, headers

NOT_FOUND = "not found"

# Every symbol resolves now, none leaks into other libraries, and the library is never unloaded:
# drivers start threads and register exit handlers.
_FLAGS = sum(getattr(os, name, 0) for name in ("RTLD_NOW", "RTLD_LOCAL", "RTLD_NODELETE"))
_REINSTALL = "Reinstall the package that this file belongs to."
# As glibc, Android, musl and macOS word it.
_MISSING = r'^(.+): cannot open shared object file: No such|library "(.+?)" not found|shared library (.+): No such'
_MISSING += r"|Library not loaded: (.+)"


class LibraryError(FerruleError):
    """A library cannot be used. `outcome` says what happened, without the library's path."""

    def __init__(self, outcome: str, fix: str | None = None) -> None:
        super().__init__(outcome)
        self.outcome = outcome
        self.fix = fix


def open_library(ffi: Any, path: str, symbols: Iterable[str] = ()) -> Any:
    """`ffi.dlopen` for drivers. Raises `LibraryError` if the library does not load or lacks one of `symbols`.

    cffi keeps all that it opens for good, so a repeated call with the same `ffi` gives the first one's result.
    """
    return _open_once(ffi, path, tuple(symbols))


@cache
def _open_once(ffi: Any, path: str, symbols: tuple[str, ...]) -> Any:
    # ctypes goes first because cffi, on a failure, runs compilers to look for the library and rewrites the message.
    import ctypes

    if os.path.isabs(path):
        check_file(path)
    try:
        exports = ctypes.CDLL(path, _FLAGS)
    except OSError as error:
        if sys.platform == "win32":
            raise _explain_dll_failure(path, error) from None
        raise explain_load_failure(path, str(error)) from None
    if missing := [name for name in symbols if not hasattr(exports, name)]:
        raise LibraryError(f"lacks the symbol{'s' * (len(missing) > 1)} {', '.join(missing)}")
    return ffi.dlopen(path, _FLAGS)


def check_file(path: str) -> None:
    """Raise `LibraryError` for whatever can be seen to be wrong without loading."""
    own = headers.own_architecture()
    if own is None:
        # macOS keeps system libraries in a shared cache, with no file at their paths.
        if not os.path.exists(path) and not path.startswith("/System/Library/"):
            raise LibraryError(NOT_FOUND)
        return
    if not os.path.exists(path):
        if os.path.islink(path):
            raise LibraryError(f"is a link to {os.readlink(path)}, which does not exist", _REINSTALL)
        raise LibraryError(NOT_FOUND)
    if not os.path.isfile(path):
        raise LibraryError("is not a regular file")
    try:
        header, size = headers.read_header(path), os.path.getsize(path)
    except OSError as error:
        command = f'icacls "{path}" /reset' if sys.platform == "win32" else f"sudo chmod a+r {path}"
        raise LibraryError(f"cannot be read: {error.strerror}", f"Make it readable: {command}") from None
    if header is None:
        raise LibraryError("is not a shared library for this system" if size else "is an empty file", _REINSTALL)
    if size < header.extent:
        raise LibraryError(f"is truncated: loading needs {header.extent} bytes, and it has {size}", _REINSTALL)
    # The DLLs of Windows on Arm say that they are for aarch64, and many hold code for x86_64 as well.
    may_hold_both = sys.platform == "win32" and (header.architecture, own) == ("aarch64", "x86_64")
    if header.architecture != own and not may_hold_both:
        raise _built_for(header.architecture)


def _built_for(other: str) -> LibraryError:
    own = headers.own_architecture()
    return LibraryError(
        f"is built for {other}, and this Python is {own}",
        f"Install the {own} build of the library, or use a Python for {other}.",
    )


def _explain_dll_failure(path: str, error: OSError) -> LibraryError:
    header = headers.read_header(path) if os.path.isabs(path) else None
    if header is None:
        return LibraryError(NOT_FOUND if isinstance(error, FileNotFoundError) else f"failed while loading: {error}")
    if header.architecture != headers.own_architecture():
        return _built_for(header.architecture)
    if isinstance(error, FileNotFoundError):
        missing = _missing_import(path, set()) or "a DLL"
        return LibraryError(
            f"failed while loading: it needs {missing}, which was not found",
            f"Put {missing} in {os.path.dirname(path)}. Python does not look for DLLs on PATH.",
        )
    return LibraryError(f"failed while loading: {error.strerror or error}")


def _missing_import(path: str, seen: set[str]) -> str | None:
    """One that the DLL needs, itself or through those beside it."""
    import ctypes

    header = headers.read_header(path)
    for name in header.imports if header else ():
        if name.lower() in seen:
            continue
        seen.add(name.lower())
        if os.path.isfile(beside := os.path.join(os.path.dirname(path), name)):
            if missing := _missing_import(beside, seen):
                return missing
            continue
        try:
            ctypes.CDLL(name)
        except OSError:
            return name
    return None


def explain_load_failure(path: str, message: str) -> LibraryError:
    """Turn the system loader's message into an outcome and a fix."""
    name = os.path.basename(path)
    declare = (
        f'In an app for Android 12 or later, add <uses-native-library android:name="{name}" '
        'android:required="false"/> to the <application> in AndroidManifest.xml.'
    )
    if "not accessible for the namespace" in message:
        folder = os.path.dirname(path) or "/vendor/lib64"
        return LibraryError(
            "is not accessible for the namespace that Android's linker gives this process",
            f"Android lets an app load only the vendor libraries in /vendor/etc/public.libraries.txt. {declare} "
            f"In Termux or adb shell, start Python with LD_LIBRARY_PATH={folder}.",
        )
    if match := re.search(_MISSING, message):
        missing = match[match.lastindex or 0]
        if os.path.basename(missing) == name:
            return LibraryError(NOT_FOUND, declare if folders.is_android() else None)
        variable = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
        return LibraryError(
            f"failed while loading: it needs {missing}, which was not found",
            f"Install the package that has {missing}, or add its folder to {variable}.",
        )
    fix = None
    if re.search(r"version .(GLIBCXX|CXXABI)_.* not found", message):
        fix = "It needs a newer libstdc++ than this Python loads. In conda: conda install -c conda-forge libstdcxx-ng"
    return LibraryError(f"failed while loading: {message.removeprefix(f'{path}: ')}", fix)
