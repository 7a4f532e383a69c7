"""Finds the installed backends and opens them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ferrule.errors import BackendUnavailable, ConfigError, FerruleError
from ferrule.plugin.contract import Backend, Device
from ferrule.records import Attempt, BackendInfo, DeviceInfo
from ferrule.registry.discovery.plugins import FIRST_PARTY, Broken, entry_points, load_native, load_plugin
from ferrule.settings import Settings, load_settings
from ferrule.spelling import suggestion

_REPORT = "Report this to the backend's authors."
_RESERVED = ("auto", "host")
#: What other engines call their GPU backends. By spelling alone, the nearest to "gpu" would be "cpu".
_GPU_WORDS = ("gpu", "cuda", "vulkan", "metal", "opengl")
_ACCELERATORS = ("gpu", "accelerator")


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
    for entry in entry_points():
        if entry.name == name:
            for backend in load_plugin(entry, settings):
                if backend.name == name and not isinstance(backend, Broken):
                    return _open(backend, settings)
    found = _all_backends(settings)
    if name not in found and name not in FIRST_PARTY:
        raise _unknown(name, found)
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
    """Every usable GPU or accelerator, then `cpu`, or `reference` if even that is broken."""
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
            _discard(device)
    if "cpu" not in already_open:
        try:
            yield "cpu", open_backend("cpu", settings)
        except BackendUnavailable:
            if "reference" not in already_open:
                yield "reference", open_backend("reference", settings)


def _open(backend: Backend, settings: Settings) -> Device:
    try:
        device = backend.open(settings)
    except (BackendUnavailable, ConfigError):
        raise
    except FerruleError as error:
        fix = "Do as that message says. If it gives no remedy, report it with the output of `ferrule doctor --json`."
        raise BackendUnavailable(backend.name, str(error), fix=fix) from error
    except (Exception, SystemExit) as error:
        raise BackendUnavailable(backend.name, f"its plugin failed while opening: {error!r}", fix=_REPORT) from error
    if not isinstance(device, Device) or not isinstance(getattr(device, "info", None), DeviceInfo):
        raise BackendUnavailable(backend.name, "its plugin's open() gave no Device with an info", fix=_REPORT)
    return device


def _describe(backend: Backend, settings: Settings) -> BackendInfo:
    try:
        device = _open(backend, settings)
    except BackendUnavailable as error:
        return BackendInfo(backend.name, False, error.reason, error.tried, error.fix, [])
    except ConfigError as error:
        return BackendInfo(backend.name, False, str(error), [], "Correct that setting.", [])
    info = BackendInfo(backend.name, True, None, list(device.tried), None, [device.info, *device.others])
    _discard(device)
    return info


def _discard(device: Device) -> None:
    """Close a device that was opened only to look at it. Its failure must not stop the others."""
    try:
        device.close()
    except Exception as error:
        warnings.warn(f"The device {device.info.name!r} failed to close: {error!r}", RuntimeWarning, stacklevel=2)


def _all_backends(settings: Settings) -> dict[str, Backend]:
    """By name. The first to have a name keeps it, unless it is broken and a later one is not."""
    offered = [(entry.value, backend) for entry in entry_points() for backend in load_plugin(entry, settings)]
    offered += [("plugin_path", backend) for backend in load_native(settings, settings.plugin_path)]
    found: dict[str, Backend] = {}
    for origin, backend in sorted(offered, key=lambda pair: isinstance(pair[1], Broken)):
        if backend.name in found or backend.name in _RESERVED:
            name = f"{backend.name} ({origin})"
            reason = f"the name {backend.name!r} is taken"
            taken = Broken(name, reason, [Attempt(origin, reason)], "Rename the backend, or remove one of the two.")
            backend = replace(backend, name=name) if isinstance(backend, Broken) else taken
        found.setdefault(backend.name, backend)
    return found


def _unknown(name: str, found: Mapping[str, Backend]) -> BackendUnavailable:
    broken = {key: backend for key, backend in found.items() if isinstance(backend, Broken)}
    tried = [attempt for backend in broken.values() for attempt in backend.tried]
    reason = "no backend of this name is installed" + (", unless in a plugin that did not load" if tried else "")
    if name.lower() in _GPU_WORDS:
        advice = "For a GPU, use 'opencl', or 'auto' to take one only if there is one."
    else:
        advice = suggestion(name, {*FIRST_PARTY, *(found.keys() - broken.keys()), "auto"})
    fix = f"{advice} For any other backend, install its package or add its library to plugin_path."
    return BackendUnavailable(name, reason, tried, fix)


def _not_installed(name: str) -> Backend:
    package, folder = FIRST_PARTY[name]
    fix = f"Install the package {package}; from a checkout of Ferrule: pip install {folder}"
    return Broken(name, "its plugin is not installed", [], fix)
