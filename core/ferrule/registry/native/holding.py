"""Caches in a native library's own memory."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.errors import DeviceError
from ferrule.registry.native.abi import ffi
from ferrule.registry.native.programs import NativeCalls
from ferrule.registry.native.structs import address


@dataclass(eq=False)
class NativeCache:
    pointer: Any


class NativeCaches:
    """One that is dropped is released with the next call, since the collector may run in the middle of another."""

    def __init__(self, calls: NativeCalls, device: Any) -> None:
        self._calls, self._device = calls, device
        self._held: list[tuple[weakref.ref[NativeCache], Any]] = []

    def hold(self, array: np.ndarray) -> NativeCache:
        self._release([entry for entry in self._held if entry[0]() is None])
        pointer, error = ffi.new("void **"), ffi.new("ferrule_error *")
        self._calls.check(self._calls.table.hold(self._device, address(array), array.nbytes, pointer, error), error)
        cache = NativeCache(pointer[0])
        self._held.append((weakref.ref(cache), cache.pointer))
        return cache

    def fetch(self, cache: NativeCache, target: np.ndarray) -> None:
        if not self._held:
            raise DeviceError("the device that held this cache is closed")
        error = ffi.new("ferrule_error *")
        status = self._calls.table.fetch(self._device, cache.pointer, address(target), target.nbytes, error)
        self._calls.check(status, error)

    def close(self) -> None:
        self._release(list(self._held))

    def _release(self, entries: list[tuple[weakref.ref[NativeCache], Any]]) -> None:
        for entry in entries:
            self._held.remove(entry)
            self._calls.table.release(self._device, entry[1])
