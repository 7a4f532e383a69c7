"""Finds native backends among files and folders."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from ferrule.errors import BackendUnavailable
from ferrule.plugin.contract import Backend, Device
from ferrule.records import Attempt
from ferrule.registry.native.adapter import NativeDevice, probe
from ferrule.registry.native.declared import settings_of
from ferrule.settings import Settings
from ferrule.system.libraries import Candidate, LibraryError, find_libraries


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
    for found in find_libraries(settings, entries, patterns=("*.so", "*.dylib", "*.dll"), probe=probe):
        stem = Path(found.path).name.partition(".")[0].removeprefix("lib").removeprefix("ferrule_")
        yield found.facts["name"] if found.facts else stem or found.path, found
