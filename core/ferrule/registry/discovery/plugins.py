"""Turns entry points and native libraries into backends. Each loads by itself, so a broken one stops no other."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule.errors import BackendUnavailable
from ferrule.first_party import FIRST_PARTY
from ferrule.interruptions import is_from_signal_handler
from ferrule.plugin import API_VERSION
from ferrule.plugin.contract import Backend, Device
from ferrule.records import Attempt
from ferrule.settings import Settings
from ferrule.settings.declared import fault_in

if TYPE_CHECKING:
    from importlib import metadata

#: The value of the entry point that stands in for those of a package whose metadata cannot be parsed.
DAMAGED = "entry_points.txt"
LIBRARY_PATTERNS = ("lib*.so", "lib*.dylib", "*.dll")
_WITH_THE_CORE = {facts.module for facts in FIRST_PARTY.values()}


@dataclass(eq=False, repr=False)
class Broken(Backend):
    """Stands for a plugin that did not load, and says why when it is opened."""

    name: str
    reason: str
    tried: list[Attempt]
    fix: str

    def open(self, settings: Settings) -> Device:
        raise BackendUnavailable(self.name, self.reason, self.tried, self.fix)


def load_native(settings: Settings, entries: Sequence[Path]) -> list[Backend]:
    if not entries:
        return []
    # Imported here because reading ferrule.h takes cffi's C parser.
    from ferrule.registry.native.search import NativeBackend, native_libraries

    fix = "Correct plugin_path (FERRULE_PLUGIN_PATH), or build the library there."
    return [
        NativeBackend(name, found)
        if found.facts
        else Broken(name, f"{found.path}: {found.outcome}", [found.attempt], found.fix or fix)
        for name, found in native_libraries(settings, entries)
    ]


def entry_points() -> list[metadata.EntryPoint]:
    return _entry_points_on(tuple(sys.path))


@cache
def _entry_points_on(search_path: tuple[str, ...]) -> list[metadata.EntryPoint]:
    """Ours come first, so that no other plugin takes their names. `search_path` is only the cache's key."""
    from importlib import metadata  # slow to import, and the default backend never needs it

    found: dict[tuple[str, str], metadata.EntryPoint] = {}
    # Package by package, because `metadata.entry_points` gives up at the first with damaged metadata.
    for package in metadata.distributions():
        for entry in _declared_by(package):
            found.setdefault((entry.name, entry.value), entry)
    return sorted(found.values(), key=lambda entry: (entry.name not in FIRST_PARTY, entry.name))


def _declared_by(package: metadata.Distribution) -> list[metadata.EntryPoint]:
    from importlib import metadata

    declared = ""
    try:
        declared = package.read_text("entry_points.txt") or ""
        return list(package.entry_points.select(group="ferrule")) if "[ferrule]" in declared else []
    except (OSError, TypeError, ValueError):
        return [metadata.EntryPoint(package.name, DAMAGED, "ferrule")] if declared else []


def load_plugin(entry: metadata.EntryPoint, settings: Settings) -> list[Backend]:
    from ferrule.plugin.hooks import call_hook  # slow to import, and the default backend never needs it

    package = entry.dist.name if entry.dist else entry.name

    def broken(reason: str, fix: str) -> list[Backend]:
        return [Broken(entry.name, f"its plugin {reason}", [Attempt(f"{entry.value} ({package})", reason)], fix)]

    reinstall = f"Reinstall the package {package}, or remove it: pip uninstall {package}"
    if entry.value == DAMAGED:
        return broken(f"has a damaged {DAMAGED}", reinstall)
    try:
        if fatal := _fatal_import(entry, settings):
            return broken(fatal, reinstall)
        plugin = entry.load()
    except (Exception, SystemExit) as error:
        if is_from_signal_handler(error):
            raise
        return broken(f"failed to import: {type(error).__name__}: {error}", reinstall)
    try:
        results = [plugin.ferrule_backends()] if entry.value in _WITH_THE_CORE else call_hook(plugin)
        found = [item for result in results for item in ([result] if isinstance(result, Backend) else result)]
    except (Exception, SystemExit) as error:
        if is_from_signal_handler(error):
            raise
        return broken(f"failed in ferrule_backends(): {type(error).__name__}: {error}", reinstall)
    if not results:
        found = load_native(settings, _libraries_in(plugin))
    if not found or not all(map(_is_named_backend, found)):
        fix = "Mark ferrule_backends() with @ferrule.plugin.hookimpl, and return a list of Backend objects with names."
        return broken("gave no backend", fix)
    return [checked(backend, package) for backend in found]


def _libraries_in(package: Any) -> list[Path]:
    """What a package with no hook stands for."""
    folders = map(Path, getattr(package, "__path__", ()))
    return sorted(file for folder in folders for pattern in LIBRARY_PATTERNS for file in folder.glob(pattern))


def _is_named_backend(item: object) -> bool:
    return isinstance(item, Backend) and isinstance(getattr(item, "name", None), str)


def checked(backend: Backend, package: str) -> Backend:
    """The backend, or what stands for it if this Ferrule cannot use it."""
    needed = backend.api_version
    if not isinstance(needed, int | float) or needed > API_VERSION:
        reason = f"its plugin was built for plugin API version {needed!r}, and this Ferrule has version {API_VERSION}"
        fix = f"Upgrade Ferrule, or install an older {package}."
    elif fault := fault_in(backend.name, backend.declared_settings):
        reason, fix = f"its declared_settings {fault}", f"Report this to the authors of {package}."
    else:
        return backend
    return Broken(backend.name, reason, [Attempt(package, reason)], fix)


def _fatal_import(entry: metadata.EntryPoint, settings: Settings) -> str | None:
    """What happened to a child process that imported the plugin, if it did not live."""
    top = entry.module.partition(".")[0]
    if entry.name in FIRST_PARTY or top in sys.modules:
        return None
    spec = importlib.util.find_spec(top)
    if spec is None or not spec.has_location:
        return None
    from ferrule.system.libraries.search import Prober  # slow to import, and our own plugins never need it

    watch = [str(spec.origin), *(spec.submodule_search_locations or ())]
    prober = Prober(settings, import_plugin, variables=(), watch=watch)
    found = prober.recall(entry.module) or prober.run(entry.module)
    return found.outcome if found.facts is None else None


def import_plugin(module: str, stage: Callable[[str], None]) -> dict[str, Any]:
    # Whatever Python can catch is reported when this process imports the plugin.
    with contextlib.suppress(Exception, SystemExit):
        importlib.import_module(module)
    return {}
