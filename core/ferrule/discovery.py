"""Finds the installed backends and opens them. Each plugin is loaded by itself, so a broken one stops no other."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any

import pluggy

from ferrule.errors import BackendUnavailable, ConfigError, FerruleError
from ferrule.plugin import API_VERSION
from ferrule.plugin.contract import Backend, Device
from ferrule.records import Attempt, BackendInfo
from ferrule.setting_values import suggestion
from ferrule.settings import Settings, load_settings

#: Our own backends, with the package that holds each and its folder in a checkout.
FIRST_PARTY = {
    "cpu": ("ferrule", "."),
    "reference": ("ferrule", "."),
    "opencl": ("ferrule-opencl", "./plugins/opencl"),
    "nnapi": ("ferrule-nnapi", "./plugins/nnapi"),
}
_ACCELERATORS = ("gpu", "accelerator")

hookspec = pluggy.HookspecMarker("ferrule")


class _Hooks:
    @hookspec
    def ferrule_backends(self) -> Any:
        """Give the backends of this plugin: a list of `Backend` objects."""


@dataclass
class _Broken(Backend):
    """Stands for a plugin that did not load, and says why when it is opened."""

    name: str
    reason: str
    tried: list[Attempt]
    fix: str

    def open(self, settings: Settings) -> Device:
        raise BackendUnavailable(self.name, self.reason, self.tried, self.fix)


def backends(config: Mapping[str, Any] | None = None) -> list[BackendInfo]:
    """Every backend, usable or not, with its devices or the reason why it has none."""
    return describe_backends(load_settings(config))


def describe_backends(settings: Settings) -> list[BackendInfo]:
    found = _all_backends(settings)
    return [_describe(found.get(name) or _not_installed(name), settings) for name in {**FIRST_PARTY, **found}]


def installed_names(settings: Settings) -> list[str]:
    return list(_all_backends(settings))


def open_backend(name: str, settings: Settings) -> Device:
    """Open one backend, or raise `BackendUnavailable`."""
    # A plugin's entry point is nearly always named after its backend, and then no other plugin is imported.
    for entry in _entry_points():
        if entry.name == name:
            for backend in _load(entry):
                if backend.name == name:
                    return _open(backend, settings)
    found = _all_backends(settings)
    if name not in found and name not in FIRST_PARTY:
        broken = [attempt for backend in found.values() if isinstance(backend, _Broken) for attempt in backend.tried]
        advice = suggestion(name, {*FIRST_PARTY, *found, "auto"})
        fix = f"{advice} For any other backend, install its package or add its library to plugin_path."
        raise BackendUnavailable(name, "no installed plugin has a backend of this name", broken, fix)
    return _open(found.get(name) or _not_installed(name), settings)


def open_preferred(settings: Settings) -> dict[str, Device]:
    """Open the backends that the settings name, in order of preference."""
    opened: dict[str, Device] = {}
    with ExitStack() as on_failure:
        for wanted in settings.backend:
            if wanted in opened:
                continue
            chosen = _auto(settings, set(opened)) if wanted == "auto" else [(wanted, open_backend(wanted, settings))]
            for name, device in chosen:
                on_failure.callback(device.close)
                opened[name] = device
        on_failure.pop_all()
    return opened


def _auto(settings: Settings, already_open: set[str]) -> Iterator[tuple[str, Device]]:
    """Every usable GPU or accelerator, then `cpu`, then `reference`: whatever runs each node best."""
    for name, backend in _all_backends(settings).items():
        if name in ("cpu", "reference") or name in already_open:
            continue
        try:
            device = _open(backend, settings)
        except BackendUnavailable:
            continue
        if device.info.kind in _ACCELERATORS and not device.info.emulated:
            yield name, device
        else:
            device.close()
    if "cpu" not in already_open:
        try:
            yield "cpu", open_backend("cpu", settings)
        except BackendUnavailable:
            if "reference" not in already_open:
                yield "reference", open_backend("reference", settings)


def _open(backend: Backend, settings: Settings) -> Device:
    try:
        return backend.open(settings)
    except (BackendUnavailable, ConfigError):
        raise
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, FerruleError) else f"its plugin failed while opening: {error!r}"
        raise BackendUnavailable(backend.name, reason, fix="Report this to the backend's authors.") from error


def _describe(backend: Backend, settings: Settings) -> BackendInfo:
    try:
        device = _open(backend, settings)
    except BackendUnavailable as error:
        return BackendInfo(backend.name, False, error.reason, error.tried, error.fix, [])
    except ConfigError as error:
        return BackendInfo(backend.name, False, str(error), [], "Correct that setting.", [])
    try:
        return BackendInfo(backend.name, True, None, list(device.tried), None, [device.info, *device.others])
    finally:
        device.close()


def _all_backends(settings: Settings) -> dict[str, Backend]:
    found: dict[str, Backend] = {}
    for entry in _entry_points():
        for backend in _load(entry):
            found.setdefault(backend.name, backend)
    return found


def _entry_points() -> list[metadata.EntryPoint]:
    return _entry_points_on(tuple(sys.path))


@cache
def _entry_points_on(search_path: tuple[str, ...]) -> list[metadata.EntryPoint]:
    """Ours come first, so that no other plugin takes their names."""
    return sorted(metadata.entry_points(group="ferrule"), key=lambda entry: (entry.name not in FIRST_PARTY, entry.name))


def _load(entry: metadata.EntryPoint) -> list[Backend]:
    package = entry.dist.name if entry.dist else entry.module

    def broken(reason: str, fix: str) -> list[Backend]:
        return [_Broken(entry.name, f"its plugin {reason}", [Attempt(f"{entry.value} ({package})", reason)], fix)]

    reinstall = f"Reinstall the package {package}, or remove it: pip uninstall {package}"
    try:
        plugin = entry.load()
    except (Exception, SystemExit) as error:
        return broken(f"failed to import: {type(error).__name__}: {error}", reinstall)
    try:
        manager = pluggy.PluginManager("ferrule")
        manager.add_hookspecs(_Hooks)
        manager.register(plugin)
        results = manager.hook.ferrule_backends()
        found = [item for result in results for item in ([result] if isinstance(result, Backend) else result)]
    except (Exception, SystemExit) as error:
        return broken(f"failed in ferrule_backends(): {type(error).__name__}: {error}", reinstall)
    if not found or not all(isinstance(item, Backend) and isinstance(getattr(item, "name", 0), str) for item in found):
        fix = "Mark ferrule_backends() with @ferrule.plugin.hookimpl, and return a list of Backend objects with names."
        return broken("gave no backend", fix)
    return [_checked_version(backend, package) for backend in found]


def _checked_version(backend: Backend, package: str) -> Backend:
    needed = getattr(backend, "api_version", 1)
    if needed <= API_VERSION:
        return backend
    reason = f"its plugin was built for plugin API version {needed}, and this Ferrule has version {API_VERSION}"
    return _Broken(backend.name, reason, [Attempt(package, reason)], f"Upgrade Ferrule, or install an older {package}.")


def _not_installed(name: str) -> Backend:
    package, folder = FIRST_PARTY[name]
    fix = f"Install the package {package}; from a checkout of Ferrule: pip install {folder}"
    return _Broken(name, "its plugin is not installed", [], fix)
