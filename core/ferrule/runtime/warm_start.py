"""Prepared models on disk, so that a later process neither parses, traces nor packs."""

from __future__ import annotations

import functools
import io
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ferrule.interruptions import ignoring
from ferrule.registry.devices import Devices
from ferrule.system.mapped_store import MappedStore

FOLDER, KIND = "models", "prepared"

_FORMAT = "ferrule prepared model 1"
_LEFT_FREE = 2**30
#: An archive ends with the length of its index, in this many bytes.
LENGTH_BYTES = 8


@functools.cache
def _store(folder: Path, max_bytes: int) -> MappedStore:
    return MappedStore(folder, KIND, _FORMAT, max_bytes)


@functools.cache
def _state_of_code(package: str) -> str:
    """Tells one state of a package's files from another, as its version does not while it is being worked on."""
    module = sys.modules[package]
    folders = getattr(module, "__path__", ())
    files = [path for folder in folders for path in _sources(folder)] if folders else [getattr(module, "__file__", "")]
    return repr([getattr(module, "__version__", None), *map(_size_and_time, sorted(files))])


def _size_and_time(path: str | None) -> tuple[int, int] | None:
    try:
        status = os.stat(path or "")
    except (FileNotFoundError, NotADirectoryError):  # as in a frozen program
        return None
    return status.st_size, status.st_mtime_ns


def _sources(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from (parent + os.sep + name for name in names if name.endswith(".py"))


def format_of(devices: Devices, backend: str) -> str | None:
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

    @classmethod
    def of(cls, identity: str, devices: Devices) -> Shelf | None:
        """None if a backend that was asked for saves nothing, or the settings want no cache."""
        settings = devices.settings
        if not settings.cache_bytes or any(devices.opened[name].saved_format is None for name in devices.preferred):
            return None
        formats = [(name, format_of(devices, name)) for name in devices.preferred]
        key = repr([identity, formats, _state_of_code("ferrule"), sys.version, np.__version__])
        return cls(key, settings.cache_dir, settings.cache_bytes)

    def take(self) -> Any:
        """What was put there, or None."""
        contents = self._store.map(self._key)
        if contents is not None:
            with ignoring(Exception):  # it may name a package that has changed since
                return unarchived(contents)
        return None

    def put(self, parts: list[Any]) -> None:
        """A cache must not be what fills a disk."""
        import shutil

        existing = next(folder for folder in (self._folder, *self._folder.parents) if os.path.exists(folder))
        size = sum(memoryview(part).nbytes for part in parts)
        if os.path.isdir(existing) and shutil.disk_usage(existing).free >= size + min(4 * size, _LEFT_FREE):
            self._store.write(self._key, *parts)


def unarchived(contents: memoryview) -> Any:
    """What `archiving.archived` was given. `contents` must be trusted, and aligned to 64 bytes."""
    length = int.from_bytes(contents[-LENGTH_BYTES:], "little")
    table, pickled = pickle.loads(contents[-LENGTH_BYTES - length : -LENGTH_BYTES])
    whole = np.frombuffer(contents, np.uint8)
    arrays = [np.ndarray(shape, dtype, whole, offset, strides) for shape, dtype, offset, strides in table]
    return _Unpickler(pickled, arrays).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, arrays: list[np.ndarray]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._arrays = arrays

    def persistent_load(self, place: int) -> np.ndarray:
        return self._arrays[place]
