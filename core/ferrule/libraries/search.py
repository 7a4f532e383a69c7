"""Turns files, folders and bare names into candidates, and keeps what happened to each."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule.libraries import folders
from ferrule.libraries.loading import LibraryError, check_file
from ferrule.libraries.probe_cache import ProbeRecord
from ferrule.records import Attempt

if TYPE_CHECKING:
    from ferrule.libraries.probe_child import Probe
    from ferrule.settings import Settings


@dataclass(frozen=True)
class Candidate:
    """One library. `facts` is what its probe gave, or None if it cannot be used; then `fix` may say what to do."""

    path: str
    outcome: str
    fix: str | None = None
    facts: Mapping[str, Any] | None = None

    @property
    def attempt(self) -> Attempt:
        return Attempt(self.path, self.outcome)


def find_libraries(
    settings: Settings,
    entries: Iterable[str | Path],
    *,
    patterns: Sequence[str],
    probe: Probe,
    variables: Sequence[str] = (),
    watch: Sequence[str] = (),
) -> Iterator[Candidate]:
    """Probe each entry in turn: a file, a bare name, or a folder, in which `patterns` choose the files.

    `probe(path, stage)` is a module-level function, run in a child process. It calls `stage("listing devices")` as
    it goes, and gives a dict that JSON can hold or raises `LibraryError`. Its result is kept until the library or one
    that it loads changes, or a path in `watch`, or an environment variable that matches one of `variables`.
    """
    seen = set()
    for entry in map(str, entries):
        try:
            paths = _expand(entry, patterns)
        except LibraryError as error:
            yield Candidate(entry, error.outcome)
            continue
        for path in paths:
            identity = os.path.realpath(path) if os.path.isabs(path) else path
            if identity not in seen:
                seen.add(identity)
                yield examine(settings, path, probe, variables, watch)


def resolve_library(name: str) -> str:
    """The file that a bare name stands for. A name that is in no system folder is left for the system's loader."""
    if os.path.dirname(name):
        return os.path.abspath(name)
    # Android grants a public library to an app by its name, and may refuse the same file by its path.
    if folders.is_android():
        return name
    files = [path for folder in folders.system_folders() if os.path.lexists(path := os.path.join(folder, name))]
    for path in files:
        with contextlib.suppress(LibraryError):
            check_file(path)
            return path
    return files[0] if files else name


def _expand(entry: str, patterns: Sequence[str]) -> list[str]:
    path = resolve_library(entry)
    if not (os.path.isabs(path) and os.path.isdir(path)):
        return [path]
    try:
        names = sorted(os.listdir(path))
    except OSError as error:
        raise LibraryError(f"is a folder that cannot be read: {error.strerror}") from None
    files = [os.path.join(path, name) for pattern in patterns for name in names if fnmatchcase(name, pattern)]
    if not files:
        raise LibraryError(f"is a folder with no library named like {' or '.join(patterns[:3])}")
    return files


def examine(settings: Settings, path: str, probe: Probe, variables: Sequence[str], watch: Sequence[str]) -> Candidate:
    """What became of one probe, now or the last time that it ran."""
    try:
        if os.path.isabs(path):
            check_file(path)
    except LibraryError as error:
        return Candidate(path, error.outcome, error.fix)
    record = ProbeRecord(settings, probe, path, variables)
    result = record.read()
    if result is None:
        # Imported here because a warm start needs no subprocess.
        from ferrule.libraries.probing import probe_library

        result = probe_library(probe, path, settings.probe_timeout)
        depends_on = [sys.modules[probe.__module__].__file__ or "", *watch, *result.pop("files", ())]
        if os.path.isabs(path):
            depends_on.append(path)
        if "facts" not in result:
            # Installing what was missing changes one of these.
            depends_on += ["/etc/ld.so.cache", os.path.dirname(path), *folders.system_folders()]
        record.write(result, depends_on)
    if "facts" not in result:
        return Candidate(path, result["outcome"], result.get("fix"))
    note = " (probed in this process, since no child could be started)" if result.get("in_process") else ""
    return Candidate(path, f"works{note}", facts=result["facts"])
