"""Ranks the devices of every library that works, and opens the one that the settings ask for."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ferrule.plugin import (
    Attempt,
    BackendUnavailable,
    Candidate,
    DeviceError,
    DeviceInfo,
    LibraryError,
    find_libraries,
    forget_probes,
)
from ferrule_opencl.driver.binding import Handle, Library
from ferrule_opencl.driver.discovery import advice, places
from ferrule_opencl.driver.discovery.probe import find_device, load_driver, survey, try_device

if TYPE_CHECKING:
    from ferrule.plugin import Settings

_PATTERNS: tuple[str, ...] = (*places.LOADERS, *places.DRIVERS, "*OpenCL*.so*", "*opencl*.so*", "liboclgrind-rt*.so")
#: The library in a framework's folder has no suffix.
_PATTERNS += ("OpenCL",) if sys.platform == "darwin" else ()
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
    """A device, and the libraries that list it."""

    facts: Mapping[str, Any]
    paths: list[str]

    @property
    def info(self) -> DeviceInfo:
        return DeviceInfo(self.facts["name"], self.facts["kind"], self.facts["emulated"], self.facts["version"])


def choose_device(settings: Settings) -> Choice:
    """The best device that gets a kernel right. Raises `BackendUnavailable` with every path that was tried."""
    section = settings.section("opencl")
    registered = places.registrations()
    watch = [*places.registries(), *(entry.source for entry in registered), *advice.device_files()]
    find = partial(find_libraries, settings, patterns=_PATTERNS, variables=places.VARIABLES, watch=watch)
    entries = section["library_path"] or places.default_entries(registered)
    candidates = list(find(entries, probe=partial(survey, section["device"] in (None, "gpu"))))
    proven = {candidate.path: candidate for candidate in candidates if candidate.facts and candidate.facts["worked"]}
    tried = list(map(_attempt, candidates))
    if any(places.is_loader(candidate.path) for candidate in candidates):
        tried += advice.registration_faults(registered, candidates)

    devices = _ranked(candidates)
    failures: list[Candidate] = []
    for found in _select(devices, section["device"], tried):
        # The order of `library_path` is the user's. Otherwise a library that needs no further trial goes first.
        for path in found.paths if section["library_path"] else sorted(found.paths, key=lambda p: p not in proven):
            trial = proven.get(path) or next(find([path], probe=partial(try_device, found.facts)))
            if trial.facts is not None:
                tried = _with_outcome(tried, path, f"{trial.outcome} on {found.info.name}")
                others = [other.info for other in devices if other is not found]
                return Choice(*_open(path, found, settings, tried), found.info, others, tried)
            tried = _with_outcome(tried, path, trial.outcome)
            failures.append(trial)
        devices = [other for other in devices if other is not found]
    reason, fix = advice.explain(failures or candidates, registered, configured=bool(section["library_path"]))
    raise BackendUnavailable("opencl", reason, tried, fix)


def _attempt(candidate: Candidate) -> Attempt:
    if candidate.facts is None:
        return candidate.attempt
    devices = (f"{device['name']} ({device['kind']})" for device in candidate.facts["devices"])
    return Attempt(candidate.path, f"lists {', '.join(devices)}")


def _with_outcome(tried: list[Attempt], path: str, outcome: str) -> list[Attempt]:
    return [Attempt(path, f"{old.outcome}; {outcome}") if old.path == path else old for old in tried]


def _ranked(candidates: Sequence[Candidate]) -> list[_Found]:
    """Each device once, best first: real before emulated, GPUs before the rest, cards before integrated ones."""
    unique: dict[tuple[Any, ...], _Found] = {}
    for candidate in candidates:
        for facts in candidate.facts["devices"] if candidate.facts else ():
            unique.setdefault(tuple(facts["identity"]), _Found(facts, [])).paths.append(candidate.path)
    return sorted(unique.values(), key=lambda d: (d.info.emulated, _KINDS.index(d.info.kind), d.facts["integrated"]))


def _select(devices: list[_Found], wanted: int | str | None, tried: list[Attempt]) -> list[_Found]:
    if wanted is None or not devices:
        return devices
    if isinstance(wanted, int):
        matches = devices[wanted : wanted + 1] if wanted >= 0 else []
    elif wanted.lower() in _KINDS:
        matches = [device for device in devices if device.info.kind == wanted.lower()]
    else:
        named = ([d for d in devices if wanted.lower() in d.facts[key].lower()] for key in ("name", "platform"))
        matches = next(filter(None, named), [])
    if matches:
        return matches
    listing = ", ".join(f"{index}: {device.info.name} ({device.info.kind})" for index, device in enumerate(devices))
    fix = "Set opencl.device (FERRULE_OPENCL_DEVICE) to one of those indices or to part of a name, or unset it."
    raise BackendUnavailable("opencl", f"no device matches {wanted!r}. The devices are {listing}", tried, fix)


def _open(path: str, found: _Found, settings: Settings, tried: list[Attempt]) -> tuple[Library, Handle, Handle]:
    try:
        library = load_driver(path)
        return library, *find_device(library, found.facts)
    except (LibraryError, DeviceError) as error:
        forget_probes(settings)
        reason = f"{path} passed its probe, but not in this process: {error}"
        raise BackendUnavailable("opencl", reason, tried, "Start the program again; it will probe afresh.") from error
