"""Moving a run's inputs to the device and its outputs back."""

from __future__ import annotations

import contextlib
import math
import os
import weakref
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, CallFailed, Handle, ffi, fork_guard
from ferrule_opencl.driver.context import MemoryObject, Purpose, pointer_to
from ferrule_opencl.driver.queues import CommandQueue

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

#: A large input goes in pieces, so that the device fetches one while the host copies the others.
PIECE_BYTES = 2 << 20
MOST_COPIERS = 6
ALIGNMENT = 256
PINNED_MEMORY = "pinned memory"


class Pinned:
    """Host memory that the device can reach by itself. Any other, the driver would first copy to such memory."""

    def __init__(self, queue: CommandQueue, nbytes: int) -> None:
        self.nbytes = nbytes
        self._buffer = queue.context.buffer(nbytes, Purpose.SCRATCH, cl.MEM_READ_WRITE | cl.MEM_ALLOC_HOST_PTR)
        mapping = (self._buffer.handle, True, cl.MAP_READ | cl.MAP_WRITE, 0, nbytes, 0, NULL, NULL)
        address = queue.context.library.create("clEnqueueMapBuffer", queue.handle, *mapping)
        self.address = ffi.cast("char *", address)
        self.bytes = np.frombuffer(ffi.buffer(address, nbytes), np.uint8)
        weakref.finalize(self, _unmap, queue, self._buffer, address).atexit = False


def _unmap(queue: CommandQueue, buffer: MemoryObject, address: Handle) -> None:
    if buffer.is_alive and not fork_guard.inherited:
        queue.context.library.function("clEnqueueUnmapMemObject")(queue.handle, buffer.handle, address, 0, NULL, NULL)


class EdgeArray:
    """An input or an output at the sizes of one program, and where it starts in pinned memory."""

    __slots__ = ("dtype", "nbytes", "shape", "start")

    def __init__(self, dtype: np.dtype, shape: tuple[int, ...], start: int) -> None:
        self.dtype, self.shape, self.start = dtype, shape, start
        self.nbytes = math.prod(shape) * dtype.itemsize


def lay_out(arrays: Iterable[tuple[np.dtype, tuple[int, ...]]]) -> tuple[list[EdgeArray], int]:
    """Arrays one after another, and the bytes that they take."""
    edges, start = [], 0
    for dtype, shape in arrays:
        edges.append(EdgeArray(dtype, shape, start))
        start += ceil_div(edges[-1].nbytes, ALIGNMENT) * ALIGNMENT
    return edges, start


class Port:
    """The way between host arrays and the buffer of one input or output. Copies are enqueued, not waited for."""

    def __init__(self, queue: CommandQueue, edge: EdgeArray, buffer: MemoryObject) -> None:
        self.edge, self.memory, self._queue = edge, buffer.handle, queue.handle
        #: Whether kernels take the caller's own buffer instead.
        self.is_bypassed = False
        self._write = queue.context.library.function("clEnqueueWriteBuffer")
        self._read = queue.context.library.function("clEnqueueReadBuffer")

    def send(self, source: np.ndarray) -> None:
        self._enqueue_write(0, self.edge.nbytes, pointer_to(source))

    def request(self, target: np.ndarray) -> None:
        self._enqueue_read(pointer_to(target))

    def collect(self, target: np.ndarray) -> None:
        """Complete `request`, once the queue has finished."""

    def _enqueue_write(self, start: int, nbytes: int, address: Handle) -> None:
        if code := self._write(self._queue, self.memory, False, start, nbytes, address, 0, NULL, NULL):
            raise CallFailed("clEnqueueWriteBuffer", code)

    def _enqueue_read(self, address: Handle) -> None:
        if code := self._read(self._queue, self.memory, False, 0, self.edge.nbytes, address, 0, NULL, NULL):
            raise CallFailed("clEnqueueReadBuffer", code)


class StagedPort(Port):
    """A port that goes by way of pinned memory, which the caller keeps alive."""

    def __init__(self, queue: CommandQueue, edge: EdgeArray, buffer: MemoryObject, block: Pinned) -> None:
        super().__init__(queue, edge, buffer)
        self._array: np.ndarray = np.ndarray(edge.shape, edge.dtype, block.bytes, edge.start)
        self._address = block.address + edge.start

    def send(self, source: np.ndarray) -> None:
        if self.edge.nbytes <= PIECE_BYTES:
            self._array[...] = source
            self._enqueue_write(0, self.edge.nbytes, self._address)
            return
        _copy_in_pieces(self._array, source, lambda at, nbytes: self._enqueue_write(at, nbytes, self._address + at))

    def request(self, target: np.ndarray) -> None:
        self._enqueue_read(self._address)

    def collect(self, target: np.ndarray) -> None:
        if self.edge.nbytes <= PIECE_BYTES:
            target[...] = self._array
        else:
            _copy_in_pieces(target, self._array)


def _copy_in_pieces(target: np.ndarray, source: np.ndarray, copied: Callable[[int, int], None] | None = None) -> None:
    """One core copies far slower than the bus does, so several do. `copied` gets each piece's start and bytes."""
    target, source, count = target.reshape(-1), source.reshape(-1), PIECE_BYTES // target.itemsize
    pieces = {at: (target[at : at + count], source[at : at + count]) for at in range(0, target.size, count)}
    copies: dict[int, Future[None]] = {}

    def copy_piece(first: int) -> None:
        # A `submit` that fails has queued its work all the same, which must then find nothing to do.
        if piece := pieces.get(first):
            np.copyto(*piece)

    try:
        # Once the main thread has ended, or if no thread can start, the rest is copied here.
        with contextlib.suppress(RuntimeError):
            for first in pieces:
                copies[first] = _copiers().submit(copy_piece, first)
        for first, piece in pieces.items():
            if first in copies:
                copies[first].result()
            else:
                copy_piece(first)
            if copied:
                copied(first * target.itemsize, piece[0].nbytes)
    finally:
        # After an error or Ctrl-C the pinned memory may go.
        pieces.clear()
        for copy in copies.values():
            copy.exception()


@cache
def _copiers() -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(min(MOST_COPIERS, os.cpu_count() or 1), "ferrule-copy")
