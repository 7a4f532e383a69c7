"""Built programs and tuning results on disk. A damaged binary crashes drivers, so each file has a checksum."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

#: Starts every file. A file of another format is a miss, and is replaced.
FORMAT = b"ferrule opencl cache 1\n"
#: The most bytes of each kind. Tuning results take minutes to make again, so programs never crowd them out.
MAX_BYTES = {"program": 256 << 20, "tuning": 2 << 20, "partial": 64 << 20}


class DiskCache:
    """Failing to read or to write is never an error: the entry is made again."""

    def __init__(self, folder: Path, device_identity: str) -> None:
        self._folder, self._identity = folder, device_identity

    def _path(self, kind: str, key: str) -> Path:
        digest = hashlib.sha256(f"{self._identity}\0{key}".encode()).hexdigest()
        return self._folder / f"{digest}.{kind}"

    def get(self, kind: str, key: str) -> bytes | None:
        path = self._path(kind, key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        payload = stored[len(_header(path, b"")) :]
        if not stored.startswith(_header(path, payload)):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return payload

    def put(self, kind: str, key: str, payload: bytes) -> None:
        path = self._path(kind, key)
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, partial = tempfile.mkstemp(dir=self._folder, suffix=".partial")
            try:
                with open(descriptor, "wb") as file:
                    file.write(_header(path, payload) + payload)
                os.replace(partial, path)
            except OSError:
                os.unlink(partial)

    def trim(self, kind: str) -> None:
        """Remove the files of a kind that have gone unused longest, until the rest are within its limit."""
        # A writer that is killed leaves a partial file.
        for suffix in (kind, "partial"):
            with contextlib.suppress(OSError):
                files = [(path.stat(), path) for path in self._folder.glob(f"*.{suffix}")]
                total = 0
                for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
                    total += status.st_size
                    if total > MAX_BYTES[suffix]:
                        path.unlink(missing_ok=True)


def _header(path: Path, payload: bytes) -> bytes:
    return FORMAT + hashlib.sha256(path.name.encode() + payload).digest()
