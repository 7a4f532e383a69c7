"""Aligned arrays, and the memory that all programs of a device share."""

from __future__ import annotations

import contextlib
import math
import mmap
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.plugin import Value, let_go
from ferrule_cpu.native import as_word, enum, ffi

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

ALIGNMENT = enum("ALIGNMENT")
HUGE_PAGE = 2 << 20
SLAB = 32 << 20


def _address(array: np.ndarray) -> int:
    return as_word(ffi.from_buffer(array))


def aligned_zeros(shape: Sequence[int], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An array of zeros that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -_address(raw) % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def huge_zeros(size: int) -> np.ndarray:
    """Zero bytes, on huge pages where the system has them: streaming through small ones keeps missing the TLB."""
    if size < HUGE_PAGE // 2 or not hasattr(mmap, "MADV_HUGEPAGE"):
        return aligned_zeros([size], np.uint8)
    try:
        mapping = mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"No memory for {size} bytes of tensors.") from error
    with contextlib.suppress(OSError):  # a kernel built without them
        mapping.madvise(mmap.MADV_HUGEPAGE)
    raw = np.frombuffer(mapping, np.uint8)
    start = -_address(raw) % HUGE_PAGE
    return raw[start : start + size]


def aligned(array: np.ndarray) -> np.ndarray:
    """The array itself if it is contiguous and starts on a cache line, else such a copy."""
    if array.flags.c_contiguous and _address(array) % ALIGNMENT == 0:
        return array
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


class PackedWeights:
    """Constants in the forms that kernels read. Each is made once, and lives as long as its constant."""

    def __init__(self) -> None:
        self._packed: weakref.WeakKeyDictionary[Value, dict[Hashable, Any]] = weakref.WeakKeyDictionary()
        self._slab = np.empty(0, np.uint8)
        self._allocated = 0

    def zeros(self, floats: int) -> np.ndarray:
        """Room for packed weights. Those of a large model lie one after another, in the order of their use."""
        size = -(-floats * 4 // ALIGNMENT) * ALIGNMENT
        self._allocated += size
        if self._allocated < HUGE_PAGE // 2:
            return aligned_zeros([floats])
        if size > len(self._slab):
            self._slab = huge_zeros(max(size, SLAB))
        taken, self._slab = self._slab[: floats * 4], self._slab[size:]
        return taken.view(np.float32)

    def get(self, constant: Value, key: Hashable, make: Callable[[], Any]) -> Any:
        forms = self._packed.setdefault(constant, {})
        if key not in forms:
            forms[key] = make()
            let_go(constant)
        return forms[key]

    def adopt(self, forms: Mapping[tuple[Value, Hashable], Any]) -> None:
        """Take what another process has packed."""
        for (constant, key), form in forms.items():
            self._packed.setdefault(constant, {}).setdefault(key, form)
            let_go(constant)

    @property
    def nbytes(self) -> int:
        entries = [entry for forms in self._packed.values() for entry in forms.values()]
        parts = [part for entry in entries for part in (entry if isinstance(entry, tuple) else (entry,))]
        return sum(getattr(part, "nbytes", 0) for part in parts)


class Arena:
    """All that one run writes, besides its outputs. It grows to fit the largest program that has used it."""

    nbytes: int

    def __init__(self, number: int) -> None:
        self.number = number
        self.fault = ffi.new("struct fault *")
        self.release()

    def reserve(self, size: int) -> None:
        # Sizes that grow a little at a time, as a text does, should not each take new pages.
        size = max(size, self.nbytes + self.nbytes // 4)
        self.release()
        self.block = huge_zeros(size)
        self.pointer = ffi.from_buffer(self.block)
        self.nbytes = size

    def release(self) -> None:
        self.nbytes = 0
        self.block = np.empty(0, np.uint8)
        self.pointer = ffi.from_buffer(self.block)


class Arenas:
    """One arena for each run in progress. It needs no lock, so a fork or a signal handler may come at any time."""

    def __init__(self) -> None:
        self._all: list[Arena] = []
        self._idle: list[Arena] = []
        self.give_back = self._idle.append

    def take(self, size: int) -> Arena:
        """The one that was used last, which is likely to be in the cache."""
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = Arena(len(self._all))
            self._all.append(arena)
        if arena.nbytes < size:
            try:
                arena.reserve(size)
            except MemoryError:
                self.give_back(arena)
                raise
        return arena

    @property
    def nbytes(self) -> int:
        return sum(arena.nbytes for arena in self._all)

    def release(self) -> None:
        for arena in self._all:
            arena.release()
