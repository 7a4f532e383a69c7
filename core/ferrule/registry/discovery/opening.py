"""Opens backends, and describes them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from ferrule.errors import BackendUnavailable, ConfigError, FerruleError
from ferrule.first_party import DEFAULT_BACKEND, REFERENCE_BACKEND
from ferrule.interruptions import is_from_signal_handler
from ferrule.plugin.contract import Backend, Device
from ferrule.records import BackendInfo, DeviceInfo
from ferrule.registry.discovery.finding import AUTO, all_backends, find_backend
from ferrule.registry.discovery.sections import with_sections
from ferrule.registry.guard import guarded
from ferrule.settings import Settings, declare, load_settings

_REPORT = "Report this to the backend's authors."
_ACCELERATORS = ("gpu", "accelerator")


def backends(config: Mapping[str, Any] | None = None) -> list[BackendInfo]:
    """Every backend, usable or not, with its devices or the reason why it has none."""
    return describe_backends(with_sections(load_settings(config)))


def describe_backends(settings: Settings) -> list[BackendInfo]:
    return [_describe(backend, settings) for backend in all_backends(settings).values()]


def open_backend(name: str, settings: Settings) -> Device:
    """Open one backend, or raise `BackendUnavailable`."""
    return _open(find_backend(name, settings), settings)


def open_preferred(settings: Settings) -> dict[str, Device]:
    """Open the backends that the settings name, in order of preference."""
    opened: dict[str, Device] = {}
    with ExitStack() as on_failure:
        for wanted in settings.backend:
            if wanted in opened:
                continue
            chosen = _auto(settings, set(opened)) if wanted == AUTO else [(wanted, open_backend(wanted, settings))]
            for name, device in chosen:
                on_failure.callback(device.close)
                opened[name] = device
        on_failure.pop_all()
    return opened


def _auto(settings: Settings, already_open: set[str]) -> Iterator[tuple[str, Device]]:
    """Every usable GPU or accelerator, then the default backend, or the reference if even that is broken."""
    for name, backend in all_backends(settings).items():
        if name in (DEFAULT_BACKEND, REFERENCE_BACKEND) or name in already_open:
            continue
        try:
            device = _open(backend, settings)
        except BackendUnavailable:
            continue
        if device.info.kind in _ACCELERATORS and not device.info.emulated:
            yield name, device
        else:
            _discard(device)
    if DEFAULT_BACKEND not in already_open:
        try:
            yield DEFAULT_BACKEND, open_backend(DEFAULT_BACKEND, settings)
        except BackendUnavailable:
            if REFERENCE_BACKEND not in already_open:
                yield REFERENCE_BACKEND, open_backend(REFERENCE_BACKEND, settings)


def _open(backend: Backend, settings: Settings) -> Device:
    try:
        device = backend.open(declare(settings, backend.name, backend.declared_settings))
    except (BackendUnavailable, ConfigError):
        raise
    except (Exception, SystemExit) as error:
        if is_from_signal_handler(error):
            raise
        raise _failed_to_open(backend.name, error) from error
    if not isinstance(device, Device) or not isinstance(getattr(device, "info", None), DeviceInfo):
        raise BackendUnavailable(backend.name, "its plugin's open() gave no Device with an info", fix=_REPORT)
    return guarded(device, backend.name)


def _failed_to_open(name: str, error: BaseException) -> BackendUnavailable:
    if isinstance(error, FerruleError):
        fix = "Do as that message says. If it gives no remedy, report it with the output of `ferrule doctor --json`."
        return BackendUnavailable(name, str(error), fix=fix)
    return BackendUnavailable(name, f"its plugin failed while opening: {error!r}", fix=_REPORT)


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
        if is_from_signal_handler(error):
            raise
        warnings.warn(f"The device {device.info.name!r} failed to close. {error}", RuntimeWarning, stacklevel=2)
