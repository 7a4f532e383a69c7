"""A checksum of the libraries' sources. The build runs this file alone, so it imports nothing of Ferrule's."""

from __future__ import annotations

import os
import zlib


def fingerprint(folder: str | os.PathLike[str]) -> int:
    paths: list[str] = []
    for parent, _, names in os.walk(folder):
        suffixes = (".py",) if os.path.basename(parent) == "assembly" else (".c", ".h")
        paths += [os.path.join(parent, name) for name in names if name.endswith(suffixes) and name[0] != "."]
    checksum = 0
    for path in sorted(paths, key=lambda path: path.split(os.sep)):
        with open(path, "rb", buffering=0) as source:
            checksum = zlib.crc32(source.read(), checksum)
    return checksum
