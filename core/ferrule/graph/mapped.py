"""Constants that lie in a mapped file of Ferrule's own. They take memory only while something reads them."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from functools import cache, cached_property
from typing import Any

import numpy as np

from ferrule.graph.ir import Value

_SMALLEST_RELEASE = 2**14
_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs


class FileMapping(mmap.mmap):
    """A read-only mapping of a file that never changes, so its pages can be dropped at any time."""

    @classmethod
    def of(cls, descriptor: int, size: int, offset: int = 0) -> FileMapping:
        """It keeps no descriptor open. `mmap` does, and a process with a thousand sessions would run out of them."""
        if os.name != "posix" or sys.maxsize < 2**32:
            return cls(descriptor, size, access=mmap.ACCESS_READ, offset=offset)
        mapping = cls(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)  # the file then takes the place of these pages
        placed = _system_mmap()(mapping.address, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, offset)
        if placed != mapping.address:
            mapping.close()
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return mapping

    @cached_property
    def address(self) -> int:
        return span_of(np.frombuffer(self, np.uint8))[0]


@cache
def _system_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    function.restype = ctypes.c_void_p
    return function


def owner_of(array: Any) -> Any:
    """The object whose memory an array or a memoryview shows."""
    while True:
        base = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
        if base is None:
            return array
        array = base


def span_of(array: np.ndarray) -> tuple[int, int]:
    """The address of an array's first byte, and of the one after its last."""
    start = array.__array_interface__["data"][0]
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides)]
    before, after = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return start + before, start + after + array.itemsize


def let_go(constant: Value) -> None:
    """Say that runs will not read a constant's data, as after it is packed or uploaded. It stays readable."""
    constant._is_let_go = True
    drop_pages(constant.data)


def is_resident(constant: Value) -> bool:
    """Whether a constant's data takes memory: it lies in no file, or runs read it."""
    return not constant._is_let_go or not isinstance(owner_of(constant.data), FileMapping)


def drop_pages(array: np.ndarray | None) -> None:
    """Give back the memory of an array that lies in a `FileMapping`, until it is read again."""
    if array is None or array.nbytes < _SMALLEST_RELEASE:
        return
    mapping = owner_of(array)
    if not isinstance(mapping, FileMapping):
        return
    start, end = (address - mapping.address for address in span_of(array))
    start -= start % mmap.PAGESIZE
    if sys.platform == "win32":
        # Pages that were never locked leave the working set.
        ctypes.windll.kernel32.VirtualUnlock(ctypes.c_void_p(mapping.address + start), ctypes.c_size_t(end - start))
    elif hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED, start, end - start)
