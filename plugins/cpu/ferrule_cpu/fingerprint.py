"""Checksums of Ferrule's own sources. The build runs this file alone, so it imports nothing of Ferrule's."""

from __future__ import annotations

import os
import zlib
from functools import cache


def _sources(folder: str | os.PathLike[str], *suffixes: str) -> list[str]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        found += [os.path.join(parent, name) for name in names if name.endswith(suffixes) and name[0] != "."]
    return sorted(found)


def fingerprint(folder: str | os.PathLike[str]) -> int:
    """Of the text of the C."""
    checksum = 0
    for path in _sources(folder, ".c", ".h"):
        with open(path, "rb", buffering=0) as source:
            checksum = zlib.crc32(source.read(), checksum)
    return checksum


@cache
def stamp(folder: str) -> int:
    """Of the sizes and times of the Python, which is how Python itself tells that a module has changed."""
    states = [(state.st_size, state.st_mtime_ns) for state in map(os.stat, _sources(folder, ".py"))]
    return zlib.crc32(repr(states).encode())
