"""Which backend a name stands for."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from ferrule.errors import ConfigError
from ferrule.first_party import FIRST_PARTY
from ferrule.plugin.contract import Backend
from ferrule.records import Attempt
from ferrule.registry.discovery import plugins
from ferrule.registry.discovery.plugins import Broken
from ferrule.settings import Settings, backend_objects
from ferrule.spelling import suggestion

AUTO = "auto"
_RESERVED = (AUTO, "host")


def find_backend(name: str, settings: Settings) -> Backend:
    """One that cannot be used says why when it is opened."""
    if backend := find_without_search(name, settings):
        return backend
    found = all_backends(settings)
    return found[name] if name in found else _unknown(name, found)


def find_without_search(name: str, settings: Settings) -> Backend | None:
    """A plugin's entry point is nearly always named after its backend, and then no other plugin is imported."""
    if name in backend_objects(settings):
        return _given(name, settings)
    # Reading every package's metadata would take as long as importing the rest of Ferrule.
    if name in FIRST_PARTY and (module := FIRST_PARTY[name].module):
        with suppress(ImportError):  # which its entry point then explains
            (backend,) = importlib.import_module(module).ferrule_backends()
            return backend
    for entry in plugins.entry_points():
        if entry.name == name:
            for backend in plugins.load_plugin(entry, settings):
                if backend.name == name and not isinstance(backend, Broken):
                    return backend
    return None


def all_backends(settings: Settings) -> dict[str, Backend]:
    """By name, ours first, installed or not.

    The first to have a name keeps it, unless it is broken and a later one is not. An object that the caller gave
    comes before all that are installed.
    """
    offered = [
        (entry.value, backend) for entry in plugins.entry_points() for backend in plugins.load_plugin(entry, settings)
    ]
    offered += [("plugin_path", backend) for backend in plugins.load_native(settings, settings.plugin_path)]
    found: dict[str, Backend] = {}
    for origin, backend in sorted(offered, key=lambda pair: isinstance(pair[1], Broken)):
        if backend.name in found or backend.name in _RESERVED:
            name = f"{backend.name} ({origin})"
            reason = f"the name {backend.name!r} is taken"
            taken = Broken(name, reason, [Attempt(origin, reason)], "Rename the backend, or remove one of the two.")
            backend = replace(backend, name=name) if isinstance(backend, Broken) else taken
        found.setdefault(backend.name, backend)
    given = {name: _given(name, settings) for name in backend_objects(settings)}
    return {name: _not_installed(name) for name in FIRST_PARTY} | found | given


def _given(name: str, settings: Settings) -> Backend:
    backend = backend_objects(settings)[name]
    if not isinstance(backend, Backend):
        raise ConfigError(f"A backend is a name or a ferrule.plugin.Backend, but got a {type(backend).__name__}.")
    if name in _RESERVED:
        raise ConfigError(f"A Backend cannot have the name {name!r}, which has a meaning already. Rename it.")
    return plugins.checked(backend, type(backend).__name__)


def _unknown(name: str, found: Mapping[str, Backend]) -> Backend:
    broken = {key: backend for key, backend in found.items() if isinstance(backend, Broken)}
    tried = [attempt for backend in broken.values() for attempt in backend.tried]
    reason = "no backend of this name is installed" + (", unless in a plugin that did not load" if tried else "")
    advice = suggestion(name, {*FIRST_PARTY, *(found.keys() - broken.keys()), AUTO})
    for ours, facts in FIRST_PARTY.items():
        if name.lower() in facts.gpu_words:  # by spelling alone, the nearest to "gpu" would be "cpu"
            advice = f"For a GPU, use {ours!r}, or {AUTO!r} to take one only if there is one."
    fix = f"{advice} For any other backend, install its package or add its library to plugin_path."
    return Broken(name, reason, tried, fix)


def _not_installed(name: str) -> Backend:
    facts = FIRST_PARTY[name]
    fix = f"Install the package {facts.package}; from a checkout of Ferrule: pip install {facts.folder}"
    return Broken(name, "its plugin is not installed", [], fix)
