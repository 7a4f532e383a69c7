"""Brings what backends declare to the sections of the settings."""

from __future__ import annotations

from collections.abc import Mapping

from ferrule.first_party import FIRST_PARTY
from ferrule.plugin.contract import Backend
from ferrule.registry.discovery.finding import all_backends, find_without_search
from ferrule.settings import Settings, check_names, declare, live_objects, written_names


def with_sections(settings: Settings) -> Settings:
    """Check every section that was written, and fill in those of the backends that were asked for."""
    return _declaring(settings, _concerned(settings))


def with_all_sections(settings: Settings) -> Settings:
    """As `with_sections`, for every backend that is installed."""
    return _declaring(settings, all_backends(settings))


def given_objects(settings: Settings) -> list[str]:
    """The dotted names of the settings that hold an object of this process."""
    found = _concerned(settings)
    return [
        name
        for section, backend in found.items()
        for name in live_objects(settings, section, backend.declared_settings)
    ]


def _concerned(settings: Settings) -> dict[str, Backend]:
    """The backends that the settings mention. It takes a search of all to explain a name that is none's."""
    written = written_names(settings)
    if not all("." in name for name in written):
        return all_backends(settings)
    found = {}
    for name in dict.fromkeys([*settings.backend, *(name.partition(".")[0] for name in written)]):
        if backend := find_without_search(name, settings):
            found[name] = backend
        elif name not in FIRST_PARTY:
            return all_backends(settings)
    return found


def _declaring(settings: Settings, found: Mapping[str, Backend]) -> Settings:
    """One of our own sections may be there without its plugin, so that one file serves several machines."""
    declared = {section: backend.declared_settings for section, backend in found.items()}
    names = [f"{section}.{setting.name}" for section, own in declared.items() for setting in own or ()]
    check_names(settings, {*FIRST_PARTY, *found}, names)
    for section, own in declared.items():
        settings = declare(settings, section, own)
    return settings
