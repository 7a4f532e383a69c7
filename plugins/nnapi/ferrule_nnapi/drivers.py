"""Finds the NNAPI library, lists its devices and chooses among them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule.plugin import (
    Attempt,
    BackendUnavailable,
    DeviceError,
    DeviceInfo,
    LibraryError,
    Settings,
    find_libraries,
    is_android,
)
from ferrule_nnapi.binding import NnapiLibrary, ffi, fork_guard
from ferrule_nnapi.codes import DeviceType, Op
from ferrule_nnapi.model import BYTES, INT8, NnapiOperation

LIBRARY = "libneuralnetworks.so"
_LIB = "lib64" if sys.maxsize > 2**32 else "lib"
DEFAULT_PATHS = (LIBRARY, f"/apex/com.android.neuralnetworks/{_LIB}/{LIBRARY}", f"/system/{_LIB}/{LIBRARY}")

#: Android's own slow CPU code, which claims every operation.
REFERENCE = "nnapi-reference"
#: With this many near-equal inputs its quantised softmax shifts by 32 bits, which is undefined or aborts.
_SOFTMAX_OVERFLOW = 512
_KINDS = {DeviceType.ACCELERATOR: "accelerator", DeviceType.GPU: "gpu", DeviceType.CPU: "cpu"}
_BEST_FIRST = ("accelerator", "gpu", "other", "cpu")


class Driver(NamedTuple):
    """One `ANeuralNetworksDevice`. Its handle belongs to the runtime."""

    handle: Any
    name: str
    kind: str
    version: str
    level: int

    @property
    def info(self) -> DeviceInfo:
        return DeviceInfo(self.name, self.kind, self.name == REFERENCE, f"{self.version}, feature level {self.level}")

    def gets_wrong(self, operation: NnapiOperation) -> bool:
        """Whether this is one of the known faults of Android's CPU code, which claims to support them."""
        op, inputs, (output, *_), _ = operation
        if self.name != REFERENCE or output.dtype not in BYTES:
            return False
        if op is Op.SOFTMAX:
            axis = -1 if len(inputs) < 3 else int(np.asarray(inputs[2].data))
            return output.shape[axis] >= _SOFTMAX_OVERFLOW
        return op is Op.RESIZE_BILINEAR and output.dtype == INT8  # negative results are up to two steps off


class FoundDrivers(NamedTuple):
    library: NnapiLibrary
    chosen: list[Driver]
    listed: list[Driver]
    tried: list[Attempt]


def list_drivers(library: NnapiLibrary) -> list[Driver]:
    def text(name: str, handle: Any) -> str:
        return ffi.string(library.get("const char *", name, handle)).decode(errors="replace")

    drivers = []
    for index in range(library.get("uint32_t", "_getDeviceCount")):
        handle = library.get("void *", "_getDevice", index)
        kind = _KINDS.get(library.get("int32_t", "Device_getType", handle), "other")
        level = library.get("int64_t", "Device_getFeatureLevel", handle)
        drivers.append(Driver(handle, text("Device_getName", handle), kind, text("Device_getVersion", handle), level))
    return drivers


def probe(path: str, stage: Callable[[str], None]) -> dict[str, Any]:
    """Runs in a child process, so that a library that crashes or hangs takes only the child with it."""
    library = NnapiLibrary(path)
    stage("listing devices")
    try:
        return {"level": library.level, "devices": [driver.name for driver in list_drivers(library)]}
    except DeviceError as error:
        raise LibraryError(f"failed while listing devices: {error}") from error


def choose(drivers: Sequence[Driver], wanted: int | str | None) -> list[Driver]:
    """The devices that a session may use, best first."""
    if isinstance(wanted, int):
        return [driver for index, driver in enumerate(drivers) if index == wanted]
    ranked = sorted(drivers, key=lambda driver: (driver.name == REFERENCE, _BEST_FIRST.index(driver.kind)))
    vendors = [driver for driver in ranked if driver.name != REFERENCE]
    if wanted is None:
        return [driver for driver in vendors if driver.kind != "cpu"] or vendors
    word = wanted.lower()
    if word in _BEST_FIRST:
        return [driver for driver in vendors if driver.kind == word]
    exact = [driver for driver in ranked if driver.name.lower() == word]
    return exact or [driver for driver in ranked if word in driver.name.lower()][:1]


def find(settings: Settings) -> FoundDrivers:
    """The first library that has a device to use. Raises `BackendUnavailable` if there is none."""
    section = settings.section("nnapi")
    entries, wanted = section["library_path"], section["device"]
    tried: list[Attempt] = []
    seen: list[Driver] | None = None
    fix = None
    for candidate in find_libraries(settings, entries or DEFAULT_PATHS, patterns=[f"{LIBRARY}*"], probe=probe):
        if candidate.facts is None:
            tried.append(candidate.attempt)
            fix = fix or candidate.fix
            continue
        fork_guard.claim()
        try:
            library = NnapiLibrary(candidate.path)
            seen = list_drivers(library)
        except (LibraryError, DeviceError) as error:
            tried.append(Attempt(candidate.path, str(error)))
            continue
        tried.append(Attempt(candidate.path, f"{candidate.outcome}, at feature level {library.level}"))
        if chosen := choose(seen, wanted):
            return FoundDrivers(library, chosen, seen, tried)
    reason, advice = _no_library(named=bool(entries)) if seen is None else _no_device(seen, wanted)
    raise BackendUnavailable("nnapi", reason, tried, fix if fix and seen is None else advice)


def _no_library(named: bool) -> tuple[str, str]:
    if named:
        return (
            "no entry of nnapi.library_path is a usable NNAPI library of feature level 29 (Android 10) or later",
            "Correct nnapi.library_path (FERRULE_NNAPI_LIBRARY_PATH), or unset it to try Android's own library.",
        )
    if is_android():
        return (
            f"no usable {LIBRARY} was found; the backend needs Android 10 or later",
            'Use backend="opencl" or "cpu", or name the library in nnapi.library_path (FERRULE_NNAPI_LIBRARY_PATH).',
        )
    return (
        "NNAPI is a part of Android, and this system is not Android",
        'Use backend="opencl" or "cpu" here. To use a build of NNAPI for this system, '
        "name it in nnapi.library_path (FERRULE_NNAPI_LIBRARY_PATH).",
    )


def _no_device(drivers: Sequence[Driver], wanted: int | str | None) -> tuple[str, str]:
    listed = "; ".join(f"{index}: {each.name} ({each.kind}, {each.info.version})" for index, each in enumerate(drivers))
    if wanted is not None:
        return (
            f"no NNAPI device matches {wanted!r}. The devices are {listed or 'none'}",
            "Set nnapi.device (FERRULE_NNAPI_DEVICE) to an index or a part of a name, or unset it.",
        )
    return (
        f"NNAPI has no accelerator here. Its devices are {listed or 'none'}",
        f'Use backend="opencl" or "cpu". To run on Android\'s slow CPU code, set FERRULE_NNAPI_DEVICE={REFERENCE}.',
    )
