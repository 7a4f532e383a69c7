"""Files that another process may move while they are open, which those from Python's `open` forbid."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref
from pathlib import Path
from typing import IO, Any

from ferrule.system.windows import api, security
from ferrule.system.windows.api import VoidPointer, Word

_READ, _WRITE = 0x80000000, 0x40000000
_SHARE_ALL = 1 | 2 | 4
_CREATE_NEW, _OPEN_EXISTING = 1, 3
_NORMAL, _TEMPORARY, _DELETE_ON_CLOSE = 0x80, 0x100, 0x04000000
_SET_SPARSE, _END_OF_FILE = 0x900C4, 6


def _open(path: str, access: int, attributes: Any, creation: int, flags: int) -> int:
    handle = api.attempt(
        "CreateFileW", path, Word(access), _SHARE_ALL, attributes, creation, flags, None, result=VoidPointer
    )
    if handle == VoidPointer(-1).value:
        raise api.failure()
    return api.descriptor_of(handle, os.O_RDWR if access & _WRITE else os.O_RDONLY)


def open_movable(path: str) -> int:
    """A descriptor for reading."""
    return _open(path, _READ, None, _OPEN_EXISTING, _NORMAL)


def create_private(path: str, flags: int = _NORMAL) -> int:
    """The descriptor of a new file that no other user can open."""
    return _open(path, _READ | _WRITE, byref(security.for_this_user_alone()), _CREATE_NEW, flags)


def passing_file(folder: Path) -> IO[bytes]:
    """It goes with its last mapping, even after a crash. In a folder that it may not write, tempfile never returns."""
    descriptor = create_private(str(folder / f"ferrule-{os.urandom(8).hex()}"), _TEMPORARY | _DELETE_ON_CLOSE)
    # Where the file system can, what is never written then takes no room.
    api.attempt("DeviceIoControl", api.handle_of(descriptor), _SET_SPARSE, None, 0, None, 0, byref(Word()), None)
    return open(descriptor, "r+b")


def lengthen(descriptor: int, size: int) -> None:
    """Python's `truncate` would write all the zeros."""
    api.call("SetFileInformationByHandle", api.handle_of(descriptor), _END_OF_FILE, byref(ctypes.c_int64(size)), 8)
