"""Moving a run's inputs to the device and its outputs back."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import numpy as np

from ferrule.plugin import Value
from ferrule_opencl.compiler.codegen.sizes import ceil_div, ceil_power_of_two
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, CallFailed, Handle, ffi, fork_guard
from ferrule_opencl.driver.context import Buffer, Context, address_of

#: A large input goes in pieces, so that the device fetches one while the host copies the next.
PIECE_BYTES = 2 << 20
ALIGNMENT = 256


class Pinned:
    """Host memory that the device can reach by itself. Any other, the driver would first copy to such memory."""

    def __init__(self, context: Context, nbytes: int) -> None:
        self._buffer = Buffer(context, nbytes, cl.MEM_READ_WRITE | cl.MEM_ALLOC_HOST_PTR)
        mapping = (self._buffer.handle, True, cl.MAP_READ | cl.MAP_WRITE, 0, nbytes, 0, NULL, NULL)
        address = context.library.create("clEnqueueMapBuffer", context.queue, *mapping)
        self.bytes = np.frombuffer(ffi.buffer(address, nbytes), np.uint8)
        weakref.finalize(self, _unmap, context, self._buffer, address).atexit = False


def _unmap(context: Context, buffer: Buffer, address: Handle) -> None:
    if buffer.release.alive and not fork_guard.inherited:
        context.library.function("clEnqueueUnmapMemObject")(context.queue, buffer.handle, address, 0, NULL, NULL)


class Staging:
    """The pinned memory of a device, which its plans share."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._blocks: weakref.WeakSet[Pinned] = weakref.WeakSet()

    def block(self, nbytes: int) -> Pinned:
        found = next((block for block in self._blocks if block.bytes.size >= nbytes), None)
        if found is None:
            found = Pinned(self._context, ceil_power_of_two(nbytes))
            self._blocks.add(found)
        return found


class Port:
    """The way between host arrays and the buffer of one input or output. Copies are enqueued, not waited for."""

    def __init__(self, context: Context, value: Value, buffer: Buffer) -> None:
        self.value, self.buffer, self._context = value, buffer, context
        self._nbytes = value.nbytes
        self._write = context.library.function("clEnqueueWriteBuffer")
        self._read = context.library.function("clEnqueueReadBuffer")

    def send(self, source: np.ndarray) -> None:
        self._enqueue_write(0, self._nbytes, address_of(source))

    def request(self, target: np.ndarray) -> None:
        self._enqueue_read(address_of(target))

    def collect(self, target: np.ndarray) -> None:
        """Complete `request`, once the queue has finished."""

    def _enqueue_write(self, start: int, nbytes: int, address: Handle) -> None:
        if code := self._write(self._context.queue, self.buffer.handle, False, start, nbytes, address, 0, NULL, NULL):
            raise CallFailed("clEnqueueWriteBuffer", code)

    def _enqueue_read(self, address: Handle) -> None:
        if code := self._read(self._context.queue, self.buffer.handle, False, 0, self._nbytes, address, 0, NULL, NULL):
            raise CallFailed("clEnqueueReadBuffer", code)


class StagedPort(Port):
    """A port that goes by way of pinned memory."""

    def __init__(self, context: Context, value: Value, buffer: Buffer, block: Pinned, start: int) -> None:
        super().__init__(context, value, buffer)
        self._block = block
        flat = block.bytes[start : start + self._nbytes].view(value.dtype)
        self._array, self._address = flat.reshape(value.shape), address_of(flat)
        size = PIECE_BYTES // flat.itemsize
        self._pieces = [(slice(first, first + size), flat[first : first + size]) for first in range(0, flat.size, size)]

    def send(self, source: np.ndarray) -> None:
        if len(self._pieces) == 1:
            self._array[...] = source
            self._enqueue_write(0, self._nbytes, self._address)
            return
        for part, piece in self._pieces:
            piece[...] = source.reshape(-1)[part]
            self._enqueue_write(part.start * piece.itemsize, piece.nbytes, address_of(piece))

    def request(self, target: np.ndarray) -> None:
        self._enqueue_read(self._address)

    def collect(self, target: np.ndarray) -> None:
        target[...] = self._array


def open_ports(context: Context, staging: Staging | None, places: Sequence[tuple[Value, Buffer]]) -> list[Port]:
    if staging is None:
        return [Port(context, value, buffer) for value, buffer in places]
    starts = [0]
    for value, _ in places:
        starts.append(starts[-1] + ceil_div(value.nbytes, ALIGNMENT) * ALIGNMENT)
    block = staging.block(starts[-1])
    return [StagedPort(context, value, buffer, block, start) for (value, buffer), start in zip(places, starts)]
