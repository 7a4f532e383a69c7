"""Finds native backends among files and folders."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ferrule.errors import BackendUnavailable
from ferrule.plugin.contract import Backend, Device
from ferrule.records import Attempt
from ferrule.registry.native.adapter import NativeDevice, probe
from ferrule.registry.native.declared import settings_of
from ferrule.settings import Settings
from ferrule.system.libraries import Candidate, LibraryError, find_libraries, headers


class NativeBackend(Backend):
    def __init__(self, name: str, found: Candidate) -> None:
        self.name = name
        self.path = found.path
        self.declared_settings = settings_of(name, (found.facts or {}).get("settings"))

    def open(self, settings: Settings) -> Device:
        try:
            return NativeDevice(self.path, settings, settings.section(self.name))
        except LibraryError as error:
            tried = [Attempt(self.path, error.outcome)]
            raise BackendUnavailable(self.name, f"{self.path}: {error.outcome}", tried, error.fix) from None


def native_libraries(settings: Settings, entries: Iterable[Path]) -> Iterator[tuple[str, Candidate]]:
    """Each library with its backend's name. One that does not work is named after its file."""
    candidates = list(find_libraries(settings, entries, patterns=("*.so", "*.dylib", "*.dll"), probe=probe))
    needed = _needed_dlls(candidates) if sys.platform == "win32" else set()
    for found in candidates:
        if found.facts is None and os.path.normcase(found.path) in needed:
            continue
        stem = Path(found.path).name.partition(".")[0].removeprefix("lib").removeprefix("ferrule_")
        yield found.facts["name"] if found.facts else stem or found.path, found


def _needed_dlls(candidates: list[Candidate]) -> set[str]:
    """What a DLL needs has to lie beside it, and is no broken backend."""
    needed = set()
    for found in candidates:
        with contextlib.suppress(OSError):
            if header := headers.read_header(found.path):
                needed |= {os.path.join(os.path.dirname(found.path), name) for name in header.imports}
    return set(map(os.path.normcase, needed))
