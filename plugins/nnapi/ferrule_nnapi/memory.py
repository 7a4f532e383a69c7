"""Memory that is shared with the drivers, which run in other processes."""

from __future__ import annotations

import mmap
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from ferrule.plugin import DeviceError, LibraryError, Node, is_android, open_library
from ferrule_nnapi.binding import NnapiLibrary, ffi
from ferrule_nnapi.model import NnapiOperand

ALIGNMENT = 64  # what the runtime prefers unless a driver says otherwise
LIBANDROID = "libandroid.so"


class SharedMemory:
    """One `ANeuralNetworksMemory` with room for some operands, each seen here as an array."""

    def __init__(self, library: NnapiLibrary, operands: Sequence[NnapiOperand], nodes: Sequence[Node]) -> None:
        self.offsets = []
        self.size = 0
        for operand in operands:
            self.offsets.append(self.size)
            self.size += -(-operand.nbytes // ALIGNMENT) * ALIGNMENT
        with ExitStack() as owner:
            try:
                descriptor = _open_region(owner, self.size)
                region = mmap.mmap(descriptor, self.size)  # unmapped when the last array goes
            except (OSError, LibraryError) as error:
                raise DeviceError(f"NNAPI needs {self.size:,} bytes of shared memory: {error}") from error
            self.arrays = [
                np.frombuffer(region, operand.dtype, operand.size, offset).reshape(operand.shape)
                for operand, offset in zip(operands, self.offsets)
            ]
            access = mmap.PROT_READ | mmap.PROT_WRITE
            self.handle = library.create(owner, "Memory_createFromFd", self.size, access, descriptor, 0, nodes=nodes)
            self._owner = owner.pop_all()

    def close(self) -> None:
        self._owner.close()
        self.arrays = []


def _open_region(owner: ExitStack, size: int) -> int:
    if not is_android():
        descriptor = os.memfd_create("ferrule")
        owner.callback(os.close, descriptor)
        os.ftruncate(descriptor, size)
        return descriptor
    # This is the kind of memory that every driver is allowed to map.
    descriptor = open_library(ffi, LIBANDROID, ["ASharedMemory_create"]).ASharedMemory_create(b"ferrule", size)
    if descriptor < 0:
        raise OSError(ffi.errno, "ASharedMemory_create failed")
    owner.callback(os.close, descriptor)
    return descriptor


class SharedWeights:
    """The large constants of a device's models. Models that differ in their input sizes alone share one copy."""

    def __init__(self, library: NnapiLibrary) -> None:
        self._library = library
        self._memories: dict[tuple[str, ...], SharedMemory] = {}
        self._users: Counter[tuple[str, ...]] = Counter()

    @property
    def nbytes(self) -> int:
        return sum(memory.size for memory in self._memories.values())

    def borrow(self, owner: ExitStack, constants: Sequence[NnapiOperand], nodes: Sequence[Node]) -> SharedMemory:
        """Memory that holds `constants`, in order, until `owner` closes."""
        key = tuple(constant.description for constant in constants)
        is_new = key not in self._memories
        if is_new:
            self._memories[key] = SharedMemory(self._library, constants, nodes)
        self._users[key] += 1
        owner.callback(self._give_back, key)  # before the copy, so that one that is interrupted is not kept
        if is_new:
            for array, constant in zip(self._memories[key].arrays, constants):
                array[...] = constant.data
        return self._memories[key]

    def _give_back(self, key: tuple[str, ...]) -> None:
        self._users[key] -= 1
        if not self._users[key]:
            del self._users[key]
            self._memories.pop(key).close()
