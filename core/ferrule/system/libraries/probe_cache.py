"""Keeps each probe's result until something that it depended on changes."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import platform
import stat
import sys
import time
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule.system.libraries.folders import probe_environment
from ferrule.system.libraries.probe_child import Probe, describe_probe

if TYPE_CHECKING:
    from ferrule.settings import Settings

_FORMAT = 1
# PATH is here because drivers run compilers and linkers.
_VARIABLES = ("LD_*", "DYLD_*", "PATH")

# Records that could not be written, so that a read-only folder costs one probe for each process.
_unwritten: dict[Path, bytes] = {}


class ProbeRecord:
    """The place of one library's result, under the present environment."""

    def __init__(self, settings: Settings, probe: Probe, path: str, variables: Iterable[str]) -> None:
        patterns = (*_VARIABLES, *variables)
        environment = {
            k: v for k, v in probe_environment().items() if any(fnmatchcase(k, pattern) for pattern in patterns)
        }
        key = [_FORMAT, path, describe_probe(probe), sys.executable, settings.probe_timeout, environment]
        self._file = _folder(settings) / _digest(json.dumps(key, sort_keys=True).encode()).decode()[:32]

    def read(self) -> dict[str, Any] | None:
        try:
            content = _unwritten.get(self._file) or self._file.read_bytes()
        except OSError:
            return None
        digest, _, body = content.partition(b"\n")
        if digest != _digest(body):
            return None
        record = json.loads(body)
        result = record["result"]
        if record["machine"] != _machine() or result.get("expires", float("inf")) < time.time():
            return None
        return result if record["stamps"] == _stamps(record["stamps"]) else None

    def write(self, result: dict[str, Any], depends_on: Iterable[str]) -> None:
        body = json.dumps({"machine": _machine(), "stamps": _stamps(depends_on), "result": result}).encode()
        content = _digest(body) + b"\n" + body
        draft = self._file.with_suffix(f".{os.urandom(8).hex()}")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            draft.replace(self._file)
        except OSError:
            _unwritten[self._file] = content
            with contextlib.suppress(OSError):
                draft.unlink()


def forget_probes(settings: Settings) -> None:
    """Have every library probed again."""
    _unwritten.clear()
    for file in _folder(settings).glob("[0-9a-f]" * 32):
        with contextlib.suppress(OSError):
            file.unlink()


def _folder(settings: Settings) -> Path:
    return settings.cache_dir / "probes"


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _machine() -> list[Any]:
    """What decides which devices a driver sees: the host (homes are shared), its boot, and the user's groups."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        boot = None
    return [platform.node(), boot, sorted(os.getgroups()) if hasattr(os, "getgroups") else None]


def _stamps(paths: Iterable[str]) -> dict[str, list[int] | None]:
    def stamp(path: str) -> list[int] | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        if stat.S_ISCHR(status.st_mode):
            # Using a device can change its file's times.
            return [status.st_mode, status.st_gid, status.st_rdev]
        return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    return {path: stamp(path) for path in paths}
