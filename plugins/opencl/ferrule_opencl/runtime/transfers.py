"""Moving a run's inputs to the device and its outputs back."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, CallFailed, Handle, ffi, fork_guard
from ferrule_opencl.driver.context import MemoryObject, Purpose, pointer_to
from ferrule_opencl.driver.queues import CommandQueue

if TYPE_CHECKING:
    from concurrent.futures import Executor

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


class Sending(NamedTuple):
    complete: Callable[[], None]
    close: Callable[[], None]


class Port:
    """The way between host arrays and the buffer of one input or output. Copies are enqueued, not waited for."""

    def __init__(self, queue: CommandQueue, edge: EdgeArray, buffer: Handle) -> None:
        self.edge, self.memory, self._queue = edge, buffer, queue.handle
        #: Whether kernels take the caller's own buffer instead.
        self.is_bypassed = False
        self._write = queue.context.library.function("clEnqueueWriteBuffer")
        self._read = queue.context.library.function("clEnqueueReadBuffer")

    def send(self, source: np.ndarray) -> None:
        self._enqueue_write(0, self.edge.nbytes, pointer_to(source))

    def begin_sending(self, source: np.ndarray) -> Sending:
        """As `send`, of which other threads may do a part until the result is completed."""
        return Sending(partial(self.send, source), close=lambda: None)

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

    def __init__(self, queue: CommandQueue, edge: EdgeArray, buffer: Handle, block: Pinned) -> None:
        super().__init__(queue, edge, buffer)
        self._array: np.ndarray = np.ndarray(edge.shape, edge.dtype, block.bytes, edge.start)
        self._address = block.address + edge.start

    def send(self, source: np.ndarray) -> None:
        if self.edge.nbytes <= PIECE_BYTES:
            self._array[...] = source
            self._enqueue_write(0, self.edge.nbytes, self._address)
            return
        with contextlib.closing(self.begin_sending(source)) as sending:
            sending.complete()

    def begin_sending(self, source: np.ndarray) -> Sending:
        if self.edge.nbytes <= PIECE_BYTES:
            return super().begin_sending(source)
        copy = _SharedCopy(self._array, source, self._write_piece)
        return Sending(copy.wait, copy.close)

    def _write_piece(self, start: int, nbytes: int) -> None:
        self._enqueue_write(start, nbytes, self._address + start)

    def request(self, target: np.ndarray) -> None:
        self._enqueue_read(self._address)

    def collect(self, target: np.ndarray) -> None:
        if self.edge.nbytes <= PIECE_BYTES:
            target[...] = self._array
            return
        with contextlib.closing(_SharedCopy(target, self._array)) as copy:
            copy.wait()


def open_port(queue: CommandQueue, edge: EdgeArray, buffer: Handle, block: Pinned | None) -> Port:
    return StagedPort(queue, edge, buffer, block) if block else Port(queue, edge, buffer)


class _SharedCopy:
    """One core copies far slower than the bus does, so several do. Helpers begin at once, and the caller in `wait`.

    Whoever has copied a piece gives its start and bytes to `copied`.
    """

    def __init__(
        self, target: np.ndarray, source: np.ndarray, copied: Callable[[int, int], None] | None = None
    ) -> None:
        self._target, self._source, self._copied = target.reshape(-1), source.reshape(-1), copied
        self._count = PIECE_BYTES // target.itemsize
        self._left = deque(range(0, target.size, self._count))
        self._changed, self._helping = threading.Condition(), 0
        self._errors: list[BaseException] = []
        try:
            # Once the main thread has ended, or if no thread can start, there is less help.
            with contextlib.suppress(RuntimeError):
                for _ in range(min(len(self._left), MOST_COPIERS, os.cpu_count() or 1) - 1):
                    _helpers().submit(self._help)
        except BaseException:
            self.close()
            raise

    def _copy_what_is_left(self) -> None:
        while True:
            try:
                first = self._left.popleft()
            except IndexError:
                return
            piece = self._target[first : first + self._count]
            np.copyto(piece, self._source[first : first + self._count])
            if self._copied:
                self._copied(first * piece.itemsize, piece.nbytes)

    def _help(self) -> None:
        with self._changed:
            self._helping += 1
        try:
            self._copy_what_is_left()
        except BaseException as error:
            self._errors.append(error)
        with self._changed:
            self._helping -= 1
            self._changed.notify()

    def wait(self) -> None:
        self._copy_what_is_left()
        self.close()
        if self._errors:
            raise self._errors.pop()

    def close(self) -> None:
        """After this nothing is read or written, so the pinned memory may go."""
        self._left.clear()
        with self._changed:
            self._changed.wait_for(lambda: not self._helping)


@cache
def _helpers() -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(MOST_COPIERS - 1, "ferrule-copy")
