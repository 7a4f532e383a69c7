"""Keeps weights in a file with no name, where they take no memory once a backend has its own form of them.

A model's own file will not do for that: people overwrite it while a session is alive.
"""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from ferrule.graph.mapped import FileMapping, owner_of, span_of
from ferrule.interruptions import ignoring, is_interruption
from ferrule.settings import Settings

if sys.platform == "win32":
    from ferrule.system.windows import files

#: Less than this in all is not worth a file.
SMALLEST_SPILL = 2**20
#: An array smaller than this stays in memory.
SMALLEST_ARRAY = 2**14

_SMALLEST_MAPPING = 2**26
_LEFT_FREE = 2**28


class Spill:
    """`folders` are tried in order, and None is the system's temporary folder. With none that works, nothing moves."""

    def __init__(self, folders: Sequence[Path | None]) -> None:
        self._folders = list(folders)
        self._file: IO[bytes] | None = None
        self._folder = Path()
        self._mapping: FileMapping | None = None
        self._mapped_from = self._used = self._capacity = 0

    def is_worthwhile(self, total: int) -> bool:
        """For arrays that have this many bytes in all."""
        return total >= SMALLEST_SPILL or self._file is not None

    def keep(self, length: int, pieces: Iterable[Any]) -> np.ndarray | None:
        """The pieces, which have `length` bytes in all, as one read-only array. None if no folder has room."""
        try:
            if not self._make_room(length):
                return None
            assert self._file is not None and self._mapping is not None
            self._file.seek(self._used)
            for piece in pieces:
                self._file.write(piece)
            self._file.flush()
        except OSError as error:
            if is_interruption(error):
                raise
            self.close()
            return None
        kept = np.frombuffer(self._mapping, np.uint8, length, self._used - self._mapped_from)
        self._used += _rounded_up(length, mmap.PAGESIZE)
        return kept

    def moved(self, array: np.ndarray) -> np.ndarray:
        """The same values with the same strides, in the file if that frees memory."""
        if not is_worth_moving(array):
            return array
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        dense = np.ascontiguousarray(array.transpose(order))
        kept = self.keep(dense.nbytes, [dense.reshape(-1).view(np.uint8).data])
        return array if kept is None else kept.view(array.dtype).reshape(dense.shape).transpose(np.argsort(order))

    def close(self) -> None:
        """No more is added. The file lasts as long as any array in it."""
        if self._file is not None:
            with ignoring(OSError):
                self._file.close()
        self._folders, self._file, self._mapping = [], None, None

    def _make_room(self, length: int) -> bool:
        if self._file is None and not self._open():
            return False
        assert self._file is not None
        if _free_bytes(self._file, self._folder) < length + _LEFT_FREE:
            return False
        if self._used + length > self._capacity:
            # A process may have only so many mappings, so they are large. What is never written takes no room.
            size = max(_rounded_up(length, mmap.ALLOCATIONGRANULARITY), _SMALLEST_MAPPING, self._capacity)
            self._mapped_from = self._used = self._capacity
            self._capacity += size
            if sys.platform == "win32":
                files.lengthen(self._file.fileno(), self._capacity)
            else:
                self._file.truncate(self._capacity)
            self._mapping = FileMapping.of(self._file.fileno(), size, self._mapped_from)
        return True

    def _open(self) -> bool:
        import tempfile

        while self._file is None and self._folders:
            folder = self._folders.pop(0)
            with ignoring(OSError):
                if folder is not None:
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if sys.platform == "win32":
                    self._folder = folder or Path(tempfile.gettempdir())
                    self._file = files.passing_file(self._folder)
                else:
                    self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        return self._file is not None


def spill_folders(settings: Settings) -> list[Path | None]:
    """The cache's folder comes first, since the temporary one is often kept in memory."""
    return [settings.cache_dir, None] if settings.cache_bytes else [None]


def is_worth_moving(array: np.ndarray) -> bool:
    """Not a small array, a broadcast one, or one that shows a file or a caller's bytes."""
    if array.nbytes < SMALLEST_ARRAY or array.dtype.hasobject or not isinstance(owner_of(array), np.ndarray):
        return False
    start, end = span_of(array)
    return end - start >= array.nbytes


def _free_bytes(file: IO[bytes], folder: Path) -> int:
    if sys.platform == "win32":
        import shutil

        return shutil.disk_usage(folder).free
    disk = os.fstatvfs(file.fileno())
    return disk.f_bavail * disk.f_frsize


def _rounded_up(length: int, unit: int) -> int:
    return length + -length % unit
