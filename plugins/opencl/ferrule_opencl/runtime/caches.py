"""What the backend keeps on disk."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path

from ferrule.plugin import Store

#: Tuning results of every release have this format, and must keep opening.
FORMAT = "ferrule opencl cache 1"
#: Tuning results take minutes to make again, so programs never crowd them out.
PROGRAM_BYTES, TUNING_BYTES = 256 << 20, 2 << 20


class DeviceCache:
    """The entries of a store that belong to one device and driver."""

    def __init__(self, store: Store, identity: str) -> None:
        self._store, self._identity = store, identity

    def read(self, key: str) -> bytes | None:
        return self._store.read(f"{self._identity}\0{key}")

    def write(self, key: str, contents: bytes) -> None:
        self._store.write(f"{self._identity}\0{key}", contents)


def program_cache(cache_dir: Path, identity: str) -> DeviceCache:
    return DeviceCache(Store(cache_dir / "opencl", "program", FORMAT, PROGRAM_BYTES), identity)


def tuning_cache(cache_dir: Path, identity: str) -> DeviceCache:
    return DeviceCache(Store(cache_dir / "opencl", "tuning", FORMAT, TUNING_BYTES), identity)


@cache
def generator_stamp() -> str:
    """Changes with any of the backend's code, which a saved schedule is the work of."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
