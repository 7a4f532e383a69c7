"""A cache on disk whose entries are mapped, not read."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

import numpy as np
import xxhash

from ferrule.graph.mapped import FileMapping, drop_pages
from ferrule.interruptions import ignoring
from ferrule.system.store import BytesLike, Store, open_trusted

_CHECKED_AT_ONCE = 2**23


class MappedStore(Store):
    """A store of large entries, which processes share by mapping them."""

    #: The contents of a mapped entry start at a multiple of this.
    ALIGNMENT = 64

    def map(self, key: str) -> memoryview | None:
        """The contents, read-only. They outlast the entry's removal or replacement."""
        path = self._path(key)
        with ignoring(OSError, ValueError), open_trusted(path) as file:  # the second is for an empty file
            whole = memoryview(FileMapping.of(file.fileno(), os.fstat(file.fileno()).st_size))
            header, contents = bytes(whole[: self._header_bytes]), whole[self._header_bytes :]
            if self._accept(path, header, contents):
                return contents
        return None

    def _name(self, key: bytes) -> str:
        return xxhash.xxh3_128_hexdigest(key) + xxhash.xxh3_128_hexdigest(key, seed=1)

    def _header(self, name: str, parts: Iterable[BytesLike]) -> bytes:
        # SHA-256 would take longer than all the rest of a warm start.
        checksum = xxhash.xxh3_128(name.encode())
        for part in parts:
            whole = np.frombuffer(memoryview(part).cast("B"), np.uint8)
            for start in range(0, len(whole), _CHECKED_AT_ONCE):
                block = whole[start : start + _CHECKED_AT_ONCE]
                checksum.update(block.data)
                drop_pages(block)  # or all of it would be in memory at once
        header = self._first_line + checksum.digest()
        return header + bytes(-len(header) % self.ALIGNMENT)

    def _one_by_one(self, parts: Iterable[BytesLike]) -> Iterator[BytesLike]:
        for part in parts:
            yield part
            if isinstance(part, np.ndarray):
                drop_pages(part)
