"""Runs a batch from the host piece by piece, so that the device computes one piece while the next is on its way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property

import numpy as np

from ferrule_opencl.compiler.batches import BatchPieces
from ferrule_opencl.compiler.slots import Form
from ferrule_opencl.driver.binding import NULL
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.runtime.arena import LaneArena
from ferrule_opencl.runtime.loaded import SizedSchedule
from ferrule_opencl.runtime.rig import Rig
from ferrule_opencl.runtime.transfers import Port, lay_out, open_port


class Conveyor:
    """One lane's. Each piece arrives in buffers of its own, since two queues may not work on one buffer at once."""

    def __init__(self, queue: CommandQueue, arena: LaneArena) -> None:
        self._queue, self._arena = queue, arena

    @cached_property
    def _arrivals(self) -> CommandQueue:
        return CommandQueue(self._queue.context)

    def run(
        self,
        rig: Rig,
        sized: SizedSchedule,
        pieces: BatchPieces,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        launch: Callable[[], None],
    ) -> None:
        """`rig` is set for one piece."""
        queue, library = self._queue, self._queue.context.library
        sources, targets = _in_pieces(inputs, pieces), _in_pieces(outputs, pieces)
        ports = self._open_ports(rig, sized, len(sources))
        results = [pair for (_, leaving), arrays in zip(ports, targets) for pair in zip(leaving, arrays)]
        results += zip(rig.outputs[len(outputs) :], [rig.flags])
        with ExitStack() as under_way:
            # Even after an error, the device must be done with the caller's arrays.
            under_way.callback(queue.finish)
            under_way.callback(self._arrivals.finish)
            sendings = [
                [under_way.enter_context(closing(port.begin_sending(array))) for port, array in zip(arriving, arrays)]
                for (arriving, _), arrays in zip(ports, sources)
            ]
            for (arriving, leaving), begun, arrays in zip(ports, sendings, targets):
                for sending in begun:
                    sending.complete()
                self._arrivals.finish()
                for port, own in zip(arriving, rig.inputs):
                    extent = (0, 0, own.edge.nbytes)
                    library.call("clEnqueueCopyBuffer", queue.handle, port.memory, own.memory, *extent, 0, NULL, NULL)
                launch()
                for port, array in zip(leaving, arrays):
                    port.request(array)
                library.call("clFlush", queue.handle)
            for port in rig.outputs[len(outputs) :]:
                port.request(rig.flags)
        for port, array in results:
            port.collect(array)

    def _open_ports(self, rig: Rig, sized: SizedSchedule, count: int) -> list[tuple[list[Port], list[Port]]]:
        """For each piece, those of its inputs and of its outputs."""
        arena, roomy = self._arena, sized.loaded.roomy
        results = rig.outputs[: len(sized.loaded.schedule.outputs)]
        laid_out, nbytes = lay_out([(port.edge.dtype, port.edge.shape) for port in (*rig.inputs, *results)] * count)
        block, edges, ports = arena.pinned("pieces", nbytes, sized.number, roomy), iter(laid_out), []
        for piece in range(count):
            arriving = []
            for number, own in enumerate(rig.inputs, piece * len(rig.inputs)):
                buffer = arena.buffer((Form.ARRIVAL, number), own.edge.nbytes, sized.number, roomy)
                arriving.append(open_port(self._arrivals, next(edges), buffer.handle, block))
            ports.append((arriving, [open_port(self._queue, next(edges), own.memory, block) for own in results]))
        return ports


def _in_pieces(arrays: Sequence[np.ndarray], pieces: BatchPieces) -> list[tuple[np.ndarray, ...]]:
    return [*zip(*([array[part] for part in pieces.slices(len(array))] for array in arrays))]
