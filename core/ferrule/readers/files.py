"""The files that a model is read from.

What is read is copied, and the file itself is never mapped: people overwrite a model while a session of it is alive.
"""

from __future__ import annotations

import bisect
import io
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ferrule.errors import ModelError
from ferrule.graph.mapped import drop_pages, span_of
from ferrule.interruptions import is_interruption
from ferrule.system.spill import SMALLEST_ARRAY, SMALLEST_SPILL, Spill

#: Bytes of a file, with the offset that they lie at.
PlacedArray = tuple[int, np.ndarray]

_BUFFER_BYTES = 2**18  # small enough to stay in the processor's cache between a read and a write
_HASHED_AT_ONCE = 2**23


def digest_of(blocks: Iterable[Any]) -> str:
    checksum = xxhash.xxh3_128()
    for block in blocks:
        checksum.update(block)
    return checksum.hexdigest()


@dataclass(eq=False, repr=False)
class ModelFile:
    """A file as it was when a model was read from it. `path` is absolute, and keeps its links."""

    path: Path
    size: int
    #: In order of their offsets: all of a file that holds structure, and what is used of one that holds only weights.
    pieces: list[PlacedArray]
    #: What the model calls it, if it is a weights file.
    names: list[str] = field(default_factory=list)
    _digest: str | None = None

    def digest(self) -> str:
        """Of what was read. A load does not wait for it."""
        if self._digest is None:
            self._digest = digest_of(block for _, piece in self._disjoint() for block in _blocks(piece))
        return self._digest

    def is_unchanged(self) -> bool:
        """By its contents, since a file can change and keep its size and its time."""
        try:
            if not self.path.is_file() or self.path.stat().st_size != self.size:
                return False
            with self.path.open("rb", buffering=0) as stream:
                ranges = [(offset, len(piece)) for offset, piece in self._disjoint()]
                return digest_of(block for span in ranges for block in _read_blocks(stream, *span)) == self.digest()
        except OSError as error:
            if is_interruption(error):
                raise
            return False

    def forget_contents(self) -> None:
        self.digest()
        self.pieces = []

    def _disjoint(self) -> Iterator[PlacedArray]:
        reached = 0
        for offset, piece in self.pieces:
            skipped = max(reached - offset, 0)
            yield offset + skipped, piece[skipped:]
            reached = max(reached, offset + len(piece))


def _blocks(piece: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(piece), _HASHED_AT_ONCE):
        block = piece[start : start + _HASHED_AT_ONCE]
        yield block
        drop_pages(block)


def _read_blocks(stream: Any, offset: int, length: int) -> Iterator[memoryview]:
    """Each block is overwritten by the next. They end early if the file does."""
    buffer = np.empty(min(length, _BUFFER_BYTES), np.uint8).data
    stream.seek(offset)
    while length and (count := stream.readinto(buffer[:length])):
        yield buffer[:count]
        length -= count


class Contents:
    """The bytes of a model that is in memory already. Readers get every byte through these three methods."""

    def __init__(self, data: bytes | memoryview, spill: Spill | None = None) -> None:
        self.size = len(data)
        self._data = data
        self._spill = spill if self.size >= SMALLEST_SPILL else None

    def read(self, offset: int, length: int) -> bytes:
        """A few bytes, or fewer at the end."""
        return bytes(self._data[offset : offset + length])

    def part(self, offset: int, length: int) -> np.ndarray:
        """A range that lies inside, as an array of bytes that will never change."""
        part = np.frombuffer(self._data, np.uint8, length, offset)
        if self._spill is None or length < SMALLEST_ARRAY or span_of(part)[0] % 4 == 0:
            return part
        aligned = self._spill.keep(length, [part.data])
        return part if aligned is None else aligned

    def whole(self) -> memoryview:
        """All of it, for a format whose weights can be used where they lie."""
        return self.part(0, self.size).data

    def pause(self) -> None:
        """Close the file until more is asked for. A model may have more files than a process can keep open."""


class KeptContents(Contents):
    """The bytes of a file that was read before, and may be another by now."""

    def __init__(self, file: ModelFile) -> None:
        self.size = file.size
        self._exact = {(offset, len(piece)): piece for offset, piece in file.pieces}
        self._pieces = [(offset, piece) for offset, piece in file._disjoint() if len(piece)]

    def read(self, offset: int, length: int) -> bytes:
        first = max(bisect.bisect_right(self._pieces, offset, key=lambda piece: piece[0]) - 1, 0)
        last = bisect.bisect_left(self._pieces, offset + length, key=lambda piece: piece[0])
        chosen = self._pieces[first:last]
        return b"".join(piece[max(offset - start, 0) : offset + length - start].tobytes() for start, piece in chosen)

    def part(self, offset: int, length: int) -> np.ndarray:
        if (offset, length) in self._exact:
            return self._exact[offset, length]
        if (0, self.size) in self._exact:
            return self._exact[0, self.size][offset : offset + length]
        return np.frombuffer(self.read(offset, length), np.uint8)


class FileContents(Contents):
    """The bytes of a file. Each part is copied when it is asked for, and so is aligned."""

    def __init__(self, path: Path, spill: Spill | None = None) -> None:
        self._path = path
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            self._piped = None if stat.S_ISREG(status.st_mode) else stream.read()
        self._stamp = _stamp(status)
        self.size = status.st_size if self._piped is None else len(self._piped)
        self._spill = spill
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
            self._parts[offset, length] = self._copy(offset, length)
        return self._parts[offset, length]

    def pause(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def record(self, is_needed_whole: bool) -> ModelFile:
        """What was read, once all of it has been."""
        reached = 0
        for offset, length in [*sorted(self._parts), (self.size, 0)] if is_needed_whole else ():
            if offset > reached:
                self._parts[reached, offset - reached] = self._copy(reached, offset - reached)
            reached = max(reached, offset + length)
        if self._piped is None and _stamp(os.fstat(self._at(0).fileno())) != self._stamp:
            raise self._changed()
        self.pause()
        return ModelFile(self._path, self.size, [(span[0], self._parts[span]) for span in sorted(self._parts)])

    def _copy(self, offset: int, length: int) -> np.ndarray:
        if self._spill is not None and length >= SMALLEST_ARRAY and self._spill.is_worthwhile(self.size):
            stream = self._at(offset)
            if (kept := self._spill.keep(length, _read_blocks(stream, offset, length))) is not None:
                if stream.tell() != offset + length:
                    raise self._changed()
                return kept
        part = np.empty(length, np.uint8)
        if self._at(offset).readinto(part.data) != length:
            raise self._changed()
        part.flags.writeable = False
        return part

    def _at(self, offset: int) -> io.BufferedReader | io.BytesIO:
        if self._stream is None:
            self._stream = self._path.open("rb") if self._piped is None else io.BytesIO(self._piped)
        self._stream.seek(offset)
        return self._stream

    def _changed(self) -> ModelError:
        return ModelError(f"{self._path.name!r} changed while it was read. Load it again once it is written")


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
