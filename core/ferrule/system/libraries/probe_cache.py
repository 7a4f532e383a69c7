"""Keeps each probe's result until something that it depended on changes."""

from __future__ import annotations

import json
import os
import stat
import sys
import time
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule.system.libraries.folders import child_environment
from ferrule.system.libraries.probe_child import LibraryProbe, describe_probe
from ferrule.system.store import Store

if TYPE_CHECKING:
    from ferrule.settings import Settings

_FORMAT = "ferrule probe 2"
_MAX_BYTES = 4 << 20
# PATH is here because drivers run compilers and linkers.
_VARIABLES = ("LD_*", "DYLD_*", "PATH")

# Records that could not be written, so that a read-only folder costs one probe for each process.
_unwritten: dict[tuple[Path, str], bytes] = {}


class ProbeRecord:
    """The place of one library's result, under the present environment."""

    def __init__(self, settings: Settings, probe: LibraryProbe, path: str, variables: Iterable[str]) -> None:
        patterns = (*_VARIABLES, *variables)
        environment = {
            k: v for k, v in child_environment().items() if any(fnmatchcase(k, pattern) for pattern in patterns)
        }
        lasting = {name: _lasting(value) for name, value in environment.items()}
        key = [_lasting(path), describe_probe(probe), sys.executable, settings.probe_timeout, lasting]
        self._store, self._key = _store(settings), json.dumps(key, sort_keys=True)
        self._place = (settings.cache_dir, self._key)

    def read(self) -> dict[str, Any] | None:
        body = _unwritten.get(self._place) or self._store.read(self._key)
        if body is None:
            return None
        record = json.loads(body)
        result = record["result"]
        if record["machine"] != _machine() or result.get("expires", float("inf")) < time.time():
            return None
        return result if record["stamps"] == _stamps(record["stamps"]) else None

    def write(self, result: dict[str, Any], depends_on: Iterable[str]) -> None:
        # A frozen program's own files change only with its executable.
        depends_on = [path if _lasting(path) == path else sys.executable for path in depends_on]
        body = json.dumps({"machine": _machine(), "stamps": _stamps(depends_on), "result": result}).encode()
        if self._store.write(self._key, body):
            _unwritten.pop(self._place, None)
        else:
            _unwritten[self._place] = body


def forget_probes(settings: Settings) -> None:
    """Have every library probed again."""
    _unwritten.clear()
    _store(settings).clear()


def _lasting(text: str) -> str:
    """Without the folder of a PyInstaller build's files, which may be another at each start."""
    return text.replace(sys._MEIPASS, "<program>") if hasattr(sys, "_MEIPASS") else text


def _store(settings: Settings) -> Store:
    return Store(settings.cache_dir / "probes", "probe", _FORMAT, _MAX_BYTES)


def _machine() -> list[Any]:
    """What decides which devices a driver sees: the host (homes are shared), its boot, and the user's groups."""
    if sys.platform == "win32":
        return [os.environ.get("COMPUTERNAME"), *sys.getwindowsversion()[:3]]
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        boot = os.uname().version  # The drivers of macOS change with it, and have no files.
    return [os.uname().nodename, boot, sorted(os.getgroups())]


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
