"""Ranks the devices of every library that works, and opens the one that the settings ask for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ferrule.plugin import (
    Attempt,
    BackendUnavailable,
    Candidate,
    DeviceError,
    DeviceInfo,
    LibraryError,
    Settings,
    find_libraries,
    forget_probes,
)
from ferrule_opencl.binding import Handle, Library
from ferrule_opencl.discovery import advice, places
from ferrule_opencl.discovery.probe import list_devices, load, probe

_KINDS = ("gpu", "accelerator", "other", "cpu")


@dataclass(frozen=True)
class Choice:
    """The device to use, with the others that were found and every library that was tried."""

    library: Library
    platform: Handle
    device: Handle
    info: DeviceInfo
    others: list[DeviceInfo]
    tried: list[Attempt]


class _Found(NamedTuple):
    """A device that passed the probe, and the library to reach it through."""

    path: str
    facts: Mapping[str, Any]

    @property
    def info(self) -> DeviceInfo:
        return DeviceInfo(self.facts["name"], self.facts["kind"], self.facts["emulated"], self.facts["version"])


def choose_device(settings: Settings) -> Choice:
    """Raises `BackendUnavailable` with every path that was tried."""
    section = settings.section("opencl")
    registered = places.registrations()
    candidates = list(
        find_libraries(
            settings,
            section["library_path"] or places.default_entries(registered),
            patterns=(*places.LOADERS, *places.DRIVERS, "*OpenCL*.so*", "*opencl*.so*", "liboclgrind-rt*.so"),
            probe=probe,
            variables=places.VARIABLES,
            watch=[*places.registries(), *(entry.source for entry in registered), *advice.device_files()],
        )
    )
    tried = [_attempt(candidate) for candidate in candidates]
    if any(places.is_loader(candidate.path) for candidate in candidates):
        tried += advice.registration_faults(registered, candidates)
    devices = _ranked(candidates)
    if not devices:
        reason, fix = advice.explain(candidates, registered, configured=bool(section["library_path"]))
        raise BackendUnavailable("opencl", reason, tried, fix)
    chosen = _select(devices, section["device"], tried)
    try:
        library, platform, device = _open(chosen)
    except (LibraryError, DeviceError) as error:
        forget_probes(settings)
        reason = f"{chosen.path} passed its probe, but not in this process: {error}"
        raise BackendUnavailable("opencl", reason, tried, "Start the program again; it will probe afresh.") from error
    return Choice(library, platform, device, chosen.info, [d.info for d in devices if d is not chosen], tried)


def _attempt(candidate: Candidate) -> Attempt:
    if candidate.facts is None:
        return candidate.attempt
    devices = (f"{d['name']} ({d['problem'] or d['kind']})" for d in candidate.facts["devices"])
    return Attempt(candidate.path, f"{candidate.outcome}: {', '.join(devices)}")


def _ranked(candidates: Sequence[Candidate]) -> list[_Found]:
    """Each device once, best first: real before emulated, GPUs before the rest, cards before integrated ones."""
    unique: dict[tuple[Any, ...], _Found] = {}
    for candidate in candidates:
        for facts in candidate.facts["devices"] if candidate.facts else ():
            if not facts["problem"]:
                unique.setdefault(tuple(facts["identity"]), _Found(candidate.path, facts))
    return sorted(unique.values(), key=lambda d: (d.info.emulated, _KINDS.index(d.info.kind), d.facts["integrated"]))


def _select(devices: list[_Found], wanted: int | str | None, tried: list[Attempt]) -> _Found:
    if wanted is None:
        return devices[0]
    if isinstance(wanted, int):
        matches = devices[wanted : wanted + 1] if wanted >= 0 else []
    elif wanted.lower() in _KINDS:
        matches = [device for device in devices if device.info.kind == wanted.lower()]
    else:
        matches = [d for key in ("name", "platform") for d in devices if wanted.lower() in d.facts[key].lower()]
    if matches:
        return matches[0]
    listing = ", ".join(f"{index}: {device.info.name} ({device.info.kind})" for index, device in enumerate(devices))
    fix = "Set opencl.device (FERRULE_OPENCL_DEVICE) to one of those indices or to part of a name, or unset it."
    raise BackendUnavailable("opencl", f"no device matches {wanted!r}. The devices are {listing}", tried, fix)


def _open(chosen: _Found) -> tuple[Library, Handle, Handle]:
    library = load(chosen.path)
    for platform, device, facts in list_devices(library):
        if facts["identity"] == chosen.facts["identity"]:
            return library, platform, device
    raise LibraryError(f"it does not list {chosen.info.name}")
