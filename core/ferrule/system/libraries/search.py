"""Turns files, folders and bare names into candidates, and keeps what happened to each."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule.records import Attempt
from ferrule.system.libraries import folders
from ferrule.system.libraries.loading import LibraryError, check_file
from ferrule.system.libraries.probe_cache import ProbeRecord
from ferrule.system.libraries.probe_child import LibraryProbe, file_of

if TYPE_CHECKING:
    from ferrule.settings import Settings

_AT_ONCE = 4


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
    probe: LibraryProbe,
    variables: Sequence[str] = (),
    watch: Sequence[str] = (),
) -> Iterator[Candidate]:
    """What became of each entry, in order: a file, a bare name, or a folder, in which `patterns` choose the files.

    `probe(path, stage)` is a module-level function, or a `functools.partial` of one with positional arguments that
    JSON can hold. It runs in a child process, beside those of the other libraries. It calls `stage("listing devices")`
    as it goes, and gives a dict that JSON can hold or raises `LibraryError`. Its result is kept until the library or
    one that it loads changes, or a path in `watch`, or an environment variable that matches one of `variables`.
    """
    prober = Prober(settings, probe, variables, watch)
    found: dict[str, Candidate | None] = {}
    files = set()
    for entry in map(str, entries):
        try:
            paths = _expand(entry, patterns)
        except LibraryError as error:
            found[entry] = Candidate(entry, error.outcome)
            continue
        for path in paths:
            file = os.path.realpath(path) if os.path.isabs(path) else path
            if file not in files:
                files.add(file)
                found[path] = prober.recall(path)
    if unknown := [path for path, candidate in found.items() if candidate is None]:
        found.update(_probed_side_by_side(prober, unknown))
    return filter(None, found.values())


def _probed_side_by_side(prober: Prober, paths: Sequence[str]) -> dict[str, Candidate]:
    """Not by an executor, which refuses work once the main thread has ended, and makes Ctrl-C wait for a hung probe."""
    # Imported here because a warm start needs no threads.
    from concurrent.futures import Future, wait
    from threading import Semaphore, Thread

    from ferrule.system.children import LONGEST_WAIT

    results: dict[str, Future[Candidate]] = {path: Future() for path in paths}
    turns = Semaphore(_AT_ONCE)

    def work(path: str) -> None:
        try:
            with turns:
                results[path].set_result(prober.run(path))
        except BaseException as error:
            results[path].set_exception(error)

    for path in paths:
        Thread(target=work, args=(path,), daemon=True).start()
    while wait(results.values(), LONGEST_WAIT).not_done:
        pass
    return {path: result.result() for path, result in results.items()}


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
    files = [os.path.join(path, name) for pattern in patterns for name in names if fnmatch(name, pattern)]
    if not files:
        raise LibraryError(f"is a folder with no library named like {' or '.join(patterns[:3])}")
    return files


@dataclass(frozen=True)
class Prober:
    """One probe, with what its results depend on."""

    settings: Settings
    probe: LibraryProbe
    variables: Sequence[str]
    watch: Sequence[str]

    def recall(self, path: str) -> Candidate | None:
        """What is known without starting a child."""
        try:
            if os.path.isabs(path):
                check_file(path)
        except LibraryError as error:
            return Candidate(path, error.outcome, error.fix)
        result = ProbeRecord(self.settings, self.probe, path, self.variables).read()
        return None if result is None else _candidate(path, result)

    def run(self, path: str) -> Candidate:
        # Imported here because a warm start needs no subprocess.
        from ferrule.system.libraries.probing import probe_library

        result = probe_library(self.probe, path, self.settings.probe_timeout)
        depends_on = [file_of(self.probe), *self.watch, *result.pop("files", ())]
        if os.path.isabs(path):
            depends_on.append(path)
        if "facts" not in result:
            # Installing what was missing changes one of these.
            depends_on += ["/etc/ld.so.cache", os.path.dirname(path), *folders.system_folders()]
        ProbeRecord(self.settings, self.probe, path, self.variables).write(result, depends_on)
        return _candidate(path, result)


def _candidate(path: str, result: Mapping[str, Any]) -> Candidate:
    if "facts" not in result:
        return Candidate(path, result["outcome"], result.get("fix"))
    note = " (probed in this process, since no child could be started)" if result.get("in_process") else ""
    return Candidate(path, f"works{note}", facts=result["facts"])
