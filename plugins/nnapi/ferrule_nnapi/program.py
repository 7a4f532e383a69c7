"""Runs a compiled model: arrays in, one burst computation, arrays out."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from ferrule.plugin import Graph, InputError, Node, Program, StepTime
from ferrule_nnapi.binding import NnapiLibrary, ffi, fork_guard
from ferrule_nnapi.codes import ANDROID_12, DURATION_UNAVAILABLE, Duration
from ferrule_nnapi.drivers import Driver
from ferrule_nnapi.memory import SharedMemory
from ferrule_nnapi.model import BYTES, NnapiModel


class Buffers:
    """The shared memory that a model's inputs and outputs pass through.

    An execution that is used again cannot be given new buffers, and the runtime would copy a caller's arrays
    into shared memory anyway.
    """

    def __init__(self, library: NnapiLibrary, owner: ExitStack, graph: Graph, model: NnapiModel) -> None:
        edges = [*model.inputs, *model.outputs]
        memory = owner.enter_context(closing(SharedMemory(library, edges, model.nodes)))
        self.memory = memory
        positions = {value: position for position, value in enumerate(graph.inputs)}
        self._inputs = [(positions[each.source], each.bound) for each in model.inputs if each.source]
        self._outputs = [edges.index(result) for result in model.results]
        places = [(memory.handle, offset, each.nbytes) for each, offset in zip(edges, memory.offsets)]
        self.input_places, self.output_places = places[: len(model.inputs)], places[len(model.inputs) :]

    def write(self, inputs: Sequence[np.ndarray]) -> None:
        for target, (position, bound) in zip(self.memory.arrays, self._inputs):
            source = inputs[position].reshape(target.shape)
            _convert(source if bound is None else _checked_indices(source, bound), target)

    def read(self, outputs: Sequence[np.ndarray]) -> None:
        for target, position in zip(outputs, self._outputs):
            _convert(self.memory.arrays[position].reshape(target.shape), target)


def _convert(source: np.ndarray, target: np.ndarray) -> None:
    """A cast, except between int8 and uint8, where the bytes move with their zero point."""
    if {source.dtype, target.dtype} == set(BYTES):
        np.bitwise_xor(source.view(np.uint8), np.uint8(128), out=target.view(np.uint8))
    else:
        target[...] = source


def _checked_indices(indices: np.ndarray, bound: int) -> np.ndarray:
    """A driver need not check indices, and counts none from the end."""
    outside = (indices < -bound) | (indices >= bound)
    if outside.any():
        raise InputError(f"Index {indices[outside][0]} is out of range for an axis of size {bound}")
    return indices % bound


def _weight_count(node: Node) -> int:
    return sum(value.size for value in node.inputs if value.data is not None)


class NnapiProgram(Program):
    """Takes over `owner`, which holds the compilation and whatever that needs."""

    def __init__(
        self,
        library: NnapiLibrary,
        owner: ExitStack,
        compilation: Any,
        buffers: Buffers,
        graph: Graph,
        drivers: Sequence[Driver],
    ) -> None:
        self._library = library
        self._compilation = compilation
        self._buffers = buffers
        self._nodes = list(graph.nodes)
        self._drivers = drivers
        self._burst = library.create(owner, "Burst_create", compilation, nodes=self._nodes)
        self._reusable = library.level >= ANDROID_12 and library.has("Execution_setReusable")
        self._execution: Any = None
        self._execution_owner = owner.enter_context(ExitStack())
        self._compute()  # on zeros, because some faults of a compilation show only when it runs
        self._owner = owner.pop_all()

    @property
    def nbytes(self) -> int:
        return self._buffers.memory.size if self._buffers.memory.arrays else 0

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        fork_guard.claim()
        self._buffers.write(inputs)
        self._compute()
        self._buffers.read(outputs)

    def profile(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[StepTime]:
        fork_guard.claim()
        self._buffers.write(inputs)
        with ExitStack() as owner:
            seconds, clock = self._time(self._new_execution(owner))
        self._buffers.read(outputs)
        names = tuple(dict.fromkeys(node.name for node in self._nodes))
        main = max(self._nodes, key=_weight_count)
        where = " + ".join(driver.name for driver in self._drivers)
        return [StepTime(names, main.kind, "nnapi", seconds, kernel=f"{where} ({clock})")]

    def close(self) -> None:
        if not fork_guard.inherited:
            self._owner.close()

    def _compute(self) -> None:
        keep = False
        try:
            if self._execution is None:
                self._execution = self._new_execution(self._execution_owner)
                if self._reusable:
                    self._call("Execution_setReusable", self._execution, True)
            self._call("Execution_burstCompute", self._execution, self._burst)
            keep = self._reusable
        finally:
            if not keep:
                self._execution = None
                self._execution_owner.close()

    def _time(self, execution: Any) -> tuple[float, str]:
        """Compute, and give the seconds by the clock that is nearest to the hardware."""
        measured = len(self._drivers) == 1  # NNAPI times no compilation for several devices
        if measured:
            self._call("Execution_setMeasureTiming", execution, True)
        start = time.perf_counter()
        self._call("Execution_burstCompute", execution, self._burst)
        elapsed = time.perf_counter() - start
        for clock in Duration if measured else ():
            nanoseconds = self._library.get("uint64_t", "Execution_getDuration", execution, clock, nodes=self._nodes)
            if nanoseconds != DURATION_UNAVAILABLE:
                return nanoseconds * 1e-9, clock.name.lower().replace("_", " ")
        return elapsed, "wall clock"

    def _new_execution(self, owner: ExitStack) -> Any:
        execution = self._library.create(owner, "Execution_create", self._compilation, nodes=self._nodes)
        for index, place in enumerate(self._buffers.input_places):
            self._call("Execution_setInputFromMemory", execution, index, ffi.NULL, *place)
        for index, place in enumerate(self._buffers.output_places):
            self._call("Execution_setOutputFromMemory", execution, index, ffi.NULL, *place)
        return execution

    def _call(self, name: str, *arguments: Any) -> None:
        self._library.call(name, *arguments, nodes=self._nodes)
