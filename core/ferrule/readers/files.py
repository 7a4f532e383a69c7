"""The files that a model is read from.

They are copied into memory, never mapped: people overwrite a model while a session of it is alive.
"""

from __future__ import annotations

import io
import os
import stat
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ferrule.errors import ModelError
from ferrule.interruptions import is_interruption

# The coarsest clock of a file system, FAT's. A file as young as this could change again and keep its stamp.
_CLOCK_TICK_NS = 2 * 10**9


class Stamp(NamedTuple):
    """What changes with a file. A program can set the time of modification back, but not the time of change."""

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@dataclass
class ModelFile:
    """A file as it was when a model was read from it. `path` is absolute, and keeps its links."""

    path: Path
    stamp: Stamp
    _digest: str | None = None

    def digest(self) -> str:
        """The SHA-256 of what was read. A load does not wait for it, so it is an error if the file has changed."""
        if self._digest is None:
            try:
                with self.path.open("rb") as stream:
                    digest = _sha256(stream)
                    is_same = Stamp.of(os.fstat(stream.fileno())) == self.stamp
            except OSError as error:
                if is_interruption(error):
                    raise
                is_same = False
            if not is_same:
                raise ModelError(f"{str(self.path)!r} has changed or gone since the model was loaded. Load it again")
            self._digest = digest
        return self._digest


def _sha256(stream: io.BufferedReader | io.BytesIO) -> str:
    import hashlib  # which loads OpenSSL

    stream.seek(0)
    return hashlib.file_digest(stream, "sha256").hexdigest()


class Contents:
    """The bytes of a model that is in memory already. Readers get every byte through these three methods."""

    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self._data = data

    def read(self, offset: int, length: int) -> bytes:
        """A few bytes, or fewer at the end."""
        return self._data[offset : offset + length]

    def part(self, offset: int, length: int) -> np.ndarray:
        """A range that lies inside, as an array of bytes that will never change."""
        return np.frombuffer(self._data, np.uint8, length, offset)

    def whole(self) -> memoryview:
        """All of it, for a format whose weights can be used where they lie."""
        return self.part(0, self.size).data


class FileContents(Contents):
    """The bytes of a file. Each part has memory of its own, so that a weight is freed when its last user lets go."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            self._piped = None if stat.S_ISREG(status.st_mode) else stream.read()
        self._stamp = Stamp.of(status)
        self.size = status.st_size if self._piped is None else len(self._piped)
        self._stream: io.BufferedReader | io.BytesIO | None = None
        self._parts: dict[tuple[int, int], np.ndarray] = {}
        self._bytes_left = self.size

    def read(self, offset: int, length: int) -> bytes:
        return self._at(offset).read(max(min(length, self.size - offset), 0))

    def part(self, offset: int, length: int) -> np.ndarray:
        if (offset, length) not in self._parts:
            # Parts that overlap could fill any memory, so once they outgrow the file they share one copy of it.
            if length > self._bytes_left and length != self.size:
                return self.part(0, self.size)[offset : offset + length]
            self._bytes_left -= length
            part = self._parts[offset, length] = np.empty(length, np.uint8)
            if self._at(offset).readinto(part.data) != length:
                raise self._changed()
            part.flags.writeable = False
        return self._parts[offset, length]

    def pause(self) -> None:
        """Close the file until more is asked for. A model may have more files than a process can keep open."""
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def record(self) -> ModelFile:
        """What was read, once all of it has been."""
        stream = self._at(0)
        is_young = time.time_ns() - self._stamp.changed_ns < _CLOCK_TICK_NS
        has_telling_stamp = not is_young and self._piped is None and os.name == "posix"
        digest = None if has_telling_stamp else _sha256(stream)
        if self._piped is None:
            now = Stamp.of(os.fstat(stream.fileno()))
            # A new link or owner moves the time of change too, and harms nothing.
            if now._replace(changed_ns=self._stamp.changed_ns) != self._stamp:
                raise self._changed()
        self.pause()
        return ModelFile(self._path, self._stamp, digest)

    def _at(self, offset: int) -> io.BufferedReader | io.BytesIO:
        if self._stream is None:
            self._stream = self._path.open("rb") if self._piped is None else io.BytesIO(self._piped)
        self._stream.seek(offset)
        return self._stream

    def _changed(self) -> ModelError:
        return ModelError(f"{self._path.name!r} changed while it was read. Load it again once it is written")
