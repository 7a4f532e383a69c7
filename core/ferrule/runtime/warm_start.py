"""Prepared models on disk, so that a later process neither parses, traces nor packs."""

from __future__ import annotations

import functools
import io
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.graph.mapped import owner_of, span_of
from ferrule.interruptions import ignoring
from ferrule.registry.devices import Devices
from ferrule.system.mapped_store import MappedStore
from ferrule.system.store import remove_entry

if TYPE_CHECKING:
    from ferrule.runtime.archiving import Archive

FOLDER, KIND = "models", "prepared"

_FORMAT = "ferrule prepared model 2"
_LEFT_FREE = 2**30
#: An entry ends with the length of its index and with a random name, in this many bytes.
LENGTH_BYTES, NAME_BYTES = 8, 16


class Stretch:
    """Memory that an entry holds at `offset`. Once `owner` is gone, something else may lie at these addresses."""

    def __init__(self, start: int, end: int, offset: int, owner: weakref.ref[Any]) -> None:
        self.start, self.end, self.offset, self.owner = start, end, offset, owner


class Base:
    """An entry that stands by itself. A supplement to it is kept under its name, so it never meets another."""

    def __init__(self, name: bytes, size: int, stretches: list[Stretch]) -> None:
        self.name, self.size = name, size
        #: In the order of their starts.
        self.stretches = stretches


class _ModelStore(MappedStore):
    def touch(self, key: str) -> bool:
        """Count an entry as just used. Gives whether it is there."""
        with ignoring(OSError):
            os.utime(self._path(key))
            return True
        return False

    def remove(self, key: str) -> None:
        with ignoring(OSError):
            remove_entry(self._path(key))


@functools.cache
def _store(folder: Path, max_bytes: int) -> _ModelStore:
    return _ModelStore(folder, KIND, _FORMAT, max_bytes)


@functools.cache
def _state_of_code(package: str) -> str:
    """Tells one state of a package's files from another, as its version does not while it is being worked on."""
    module = sys.modules[package]
    if getattr(sys, "frozen", False):  # the code is inside the executable, and what that unpacks is always new
        return repr([sys.executable, _size_and_time(sys.executable)])
    folders = getattr(module, "__path__", ())
    files = [path for folder in folders for path in _sources(folder)] if folders else [getattr(module, "__file__", "")]
    return repr([getattr(module, "__version__", None), *map(_size_and_time, sorted(files))])


def _size_and_time(path: str | None) -> tuple[int, int] | None:
    try:
        status = os.stat(path or "")
    except (FileNotFoundError, NotADirectoryError):  # as in a zip of packages
        return None
    return status.st_size, status.st_mtime_ns


def _sources(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from (parent + os.sep + name for name in names if name.endswith(".py"))


def saved_format_of(devices: Devices, backend: str) -> str | None:
    """All that a device's saved programs depend on, or None if it saves none."""
    device = devices.device(backend)
    if device.saved_format is None:
        return None
    return device.saved_format + _state_of_code(device.__class__.__module__.partition(".")[0])


class Shelf:
    """The place in the cache of one model with one set of choices."""

    def __init__(self, key: str, folder: Path, max_bytes: int) -> None:
        self._key = key
        self._folder = folder
        self._store = _store(folder / FOLDER, max_bytes)
        self._max_bytes = max_bytes
        #: The entry that has the weights of this very prepared model, if there is one.
        self._base: Base | None = None

    @classmethod
    def of(cls, identity: str, devices: Devices) -> Shelf | None:
        """None if a backend that was asked for saves nothing, or the settings want no cache."""
        settings = devices.settings
        if not settings.cache_bytes or any(devices.opened[name].saved_format is None for name in devices.preferred):
            return None
        formats = [(name, saved_format_of(devices, name)) for name in devices.preferred]
        key = repr([identity, formats, _state_of_code("ferrule"), sys.version, np.__version__])
        return cls(key, settings.cache_dir, settings.cache_bytes)

    def take(self, is_current: Callable[[Any], bool]) -> Any:
        """What was put there last, or None."""
        base = self._store.map(self._key)
        if base is None:
            return None
        name, item = bytes(base[-NAME_BYTES:]), None
        supplement = self._store.map(self._supplement_key(name))
        with ignoring(Exception):  # it may name a package that has changed since
            item = unarchived(base, supplement)
        if item is None or not is_current(item):
            self._store.remove(self._supplement_key(name))
            return None
        whole = np.frombuffer(base, np.uint8)
        self._base = Base(name, len(base), [Stretch(*span_of(whole), 0, weakref.ref(owner_of(whole)))])
        return item

    def put(self, archive: Archive) -> None:
        """Weights are written once. What follows goes into a supplement, until that would outgrow them."""
        base = self._base
        if base is not None and self._store.touch(self._key):
            parts, _ = archive.laid_out(base)
            if _size_of(parts) <= min(base.size, (self._max_bytes - base.size) // 2):
                self._write(self._supplement_key(base.name), parts)
                return
        parts, written = archive.laid_out(None)
        if self._write(self._key, parts):
            self._base = written
            if base is not None:
                self._store.remove(self._supplement_key(base.name))

    def _supplement_key(self, name: bytes) -> str:
        return self._key + name.hex()

    def _write(self, key: str, parts: list[Any]) -> bool:
        """A cache must not be what fills a disk."""
        import shutil

        existing = next(folder for folder in (self._folder, *self._folder.parents) if os.path.exists(folder))
        size = _size_of(parts)
        has_room = os.path.isdir(existing) and shutil.disk_usage(existing).free >= size + min(4 * size, _LEFT_FREE)
        return has_room and self._store.write(key, *parts)


def _size_of(parts: list[Any]) -> int:
    return sum(memoryview(part).nbytes for part in parts)


def unarchived(base: memoryview, supplement: memoryview | None = None) -> Any:
    """What an `Archive` was made of. The entries must be trusted, and aligned to 64 bytes."""
    latest = base if supplement is None else supplement
    end = len(latest) - NAME_BYTES - LENGTH_BYTES
    length = int.from_bytes(latest[end : end + LENGTH_BYTES], "little")
    table, pickled = pickle.loads(latest[end - length : end])
    entries = {True: np.frombuffer(base, np.uint8), False: np.frombuffer(latest, np.uint8)}
    arrays = [np.ndarray(shape, dtype, entries[in_base], *place) for shape, dtype, in_base, *place in table]
    return _Unpickler(pickled, arrays).load()


def stored_array(place: int) -> np.ndarray:
    """Stands for an array in a pickle. A persistent id would cost a call for every object that is pickled."""
    raise pickle.UnpicklingError(f"array {place} lies in the entry that this pickle came from")


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, arrays: list[np.ndarray]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._arrays = arrays

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._arrays.__getitem__ if found is stored_array else found
