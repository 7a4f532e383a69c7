"""Caches on disk. Whatever is kept here can be made again, so no failure to read or write is an error."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from ferrule.interruptions import ignoring

if sys.platform == "win32":
    from ferrule.system.windows import files, security

#: Bytes, a memoryview or a contiguous array.
BytesLike = Any

_DIGEST_NAME = "[0-9a-f]" * 64
_DRAFT_SUFFIX = ".partial"
# A draft this old was left by a writer that was killed.
_ABANDONED_SECONDS = 3600
_SMALLEST_RESERVATION = 2**17


class Store:
    """Entries by key, as files named `*.kind` in a folder that other stores and processes may share.

    An entry is `format`, a checksum and the contents. It appears whole or not at all, and is never changed in place.
    One that is damaged, has another format or could have been written by another user is absent. Those that were
    used longest ago go when the entries of this kind pass `max_bytes`.
    """

    def __init__(self, folder: Path, kind: str, format: str, max_bytes: int) -> None:
        self._folder, self._kind, self._max_bytes = folder, kind, max_bytes
        self._first_line = f"{format}\n".encode()
        self._header_bytes = len(self._header("", ()))
        #: What may be written before the folder is measured again.
        self._allowance = 0

    def read(self, key: str) -> bytes | None:
        path = self._path(key)
        with ignoring(OSError), open_trusted(path) as file:
            header, contents = file.read(self._header_bytes), file.read()
            if self._accept(path, header, contents):
                return contents
        return None

    def write(self, key: str, *parts: BytesLike) -> bool:
        """Keep the parts, one after another. Gives whether that could be done."""
        path = self._path(key)
        size = self._header_bytes + sum(memoryview(part).nbytes for part in parts)
        if size > self._max_bytes:
            return False
        with ignoring(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _is_own(self._folder):
                return False
            self._make_room(size, replaced=path)
            _write_atomically(path, chain([self._header(path.name, parts)], self._one_by_one(parts)), size)
            return True
        return False

    def clear(self) -> None:
        for path, _ in self._files(f"{_DIGEST_NAME}.{self._kind}"):
            _remove(path)

    def _path(self, key: str) -> Path:
        return self._folder / f"{self._name(key.encode(errors='surrogatepass'))}.{self._kind}"

    def _name(self, key: bytes) -> str:
        return _sha256(key).hexdigest()

    def _header(self, name: str, parts: Iterable[BytesLike]) -> bytes:
        checksum = _sha256(name.encode())
        for part in parts:
            checksum.update(part)
        return self._first_line + checksum.digest()

    def _one_by_one(self, parts: Iterable[BytesLike]) -> Iterable[BytesLike]:
        return parts

    def _accept(self, path: Path, header: bytes, contents: BytesLike) -> bool:
        if not header.startswith(self._first_line) or header != self._header(path.name, [contents]):
            return False
        with ignoring(OSError):
            os.utime(path)
        return True

    def _make_room(self, size: int, replaced: Path) -> None:
        if size <= self._allowance:
            self._allowance -= size
            return
        for path, status in self._files(f"{_DIGEST_NAME}.*{_DRAFT_SUFFIX}"):
            if status.st_mtime < time.time() - _ABANDONED_SECONDS:
                _remove(path)
        entries = dict(self._files(f"{_DIGEST_NAME}.{self._kind}"))
        entries.pop(replaced, None)
        room = self._max_bytes - size - sum(status.st_size for status in entries.values())
        for path in sorted(entries, key=lambda path: entries[path].st_mtime_ns):
            if room >= 0:
                break
            _remove(path)
            room += entries[path].st_size
        # Other processes write too, so not all of the room is taken on trust.
        self._allowance = min(room, self._max_bytes // 16)

    def _files(self, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
        with ignoring(OSError):
            for path in self._folder.glob(pattern):
                with contextlib.suppress(FileNotFoundError):
                    yield path, path.lstat()


def _sha256(start: bytes) -> Any:
    import hashlib  # which loads OpenSSL

    return hashlib.sha256(start)


def _is_own(folder: Path) -> bool:
    if sys.platform == "win32":
        return security.has_trusted_owner(str(folder))
    return folder.stat().st_uid == os.geteuid()


def _is_trusted(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return False
    if sys.platform == "win32":
        return security.has_only_trusted_writers(descriptor)
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & stat.S_IWOTH


def _open_entry(name: str, flags: int) -> int:
    if sys.platform == "win32":
        return files.open_movable(name)
    return os.open(name, flags | os.O_NONBLOCK)  # or opening a pipe would wait


def _create_draft(name: str, flags: int) -> int:
    if sys.platform == "win32":
        return files.create_private(name)
    return os.open(name, flags, 0o600)


@contextlib.contextmanager
def open_trusted(path: Path) -> Iterator[BinaryIO]:
    """A checksum stops accidents alone. Entries hold code, so they must also come from this user or from root."""
    with open(path, "rb", opener=_open_entry) as file:
        if not _is_trusted(file.fileno()):
            raise PermissionError(path)
        yield file


def _reserve(file: BinaryIO, length: int) -> None:
    """Before a large write: finding room for all of it at once saves a third of the time."""
    if length >= _SMALLEST_RESERVATION and hasattr(os, "posix_fallocate"):
        with ignoring(OSError):  # if there is no room, the write says so
            os.posix_fallocate(file.fileno(), 0, length)


def _draft_beside(path: Path) -> Path:
    return path.with_suffix(f".{os.urandom(8).hex()}{_DRAFT_SUFFIX}")


def _write_atomically(path: Path, parts: Iterable[BytesLike], size: int) -> None:
    draft = _draft_beside(path)
    try:
        with open(draft, "xb", opener=_create_draft) as file:
            _reserve(file, size)
            for part in parts:
                file.write(part)
        try:
            os.replace(draft, path)
        except PermissionError:  # on Windows, while a process has the old entry open
            remove_entry(path)
            os.replace(draft, path)
    except BaseException:
        _remove(draft)
        raise


def remove_entry(path: Path) -> None:
    """Frees the name at once. On Windows a file in use can only be moved, and goes later with the old drafts."""
    with contextlib.suppress(FileNotFoundError):
        if sys.platform != "win32":
            path.unlink()
            return
        aside = path if path.suffix == _DRAFT_SUFFIX else path.rename(_draft_beside(path))
        with contextlib.suppress(PermissionError):
            aside.unlink()


def _remove(path: Path) -> None:
    with ignoring(OSError):
        remove_entry(path)
