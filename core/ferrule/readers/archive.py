"""Zip archives in a model's file."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from ferrule.errors import ModelError
from ferrule.interruptions import is_interruption
from ferrule.readers.files import Contents

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


class _Stream(io.RawIOBase):
    """Contents as a file, so that a large archive of something else is refused without being read."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._at = contents, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._contents.size)[whence]
        if at < 0:
            raise OSError("an offset points outside the file")
        self._at = at
        return at

    def read(self, size: int = -1) -> bytes:
        data = self._contents.read(self._at, self._contents.size if size < 0 else size)
        self._at += len(data)
        return data


def open_archive(contents: Contents) -> zipfile.ZipFile:
    """Other bytes may come before it. Use it, and its members, under `reporting_damage`."""
    return zipfile.ZipFile(_Stream(contents))


@contextmanager
def reporting_damage(what: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if is_interruption(error):
            raise
        raise ModelError(f"{what} is damaged or cut short ({error}). Download it again") from None
