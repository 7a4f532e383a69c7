"""A compiled graph."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.plugin import InputError, Program, StepTime, Value
from ferrule_opencl.compiler.chains import COUNTERS, Chain
from ferrule_opencl.compiler.codegen.kernel import Tensor
from ferrule_opencl.compiler.codegen.sizes import Sizes
from ferrule_opencl.compiler.schedules import Schedule
from ferrule_opencl.compiler.steps import indexed_size
from ferrule_opencl.driver.binding import fork_guard
from ferrule_opencl.driver.context import Context
from ferrule_opencl.interop.device_objects import DeviceObjects
from ferrule_opencl.runtime.builder import Builder
from ferrule_opencl.runtime.launches import Launch, Launches
from ferrule_opencl.runtime.memory import Memory
from ferrule_opencl.runtime.transfers import Port, Staging, open_ports

if TYPE_CHECKING:
    from ferrule_opencl.interop.exchange import Exchange

#: A run that takes longer than this goes kernel by kernel, so that it can be interrupted.
LONG_RUN_SECONDS = 0.5


class OpenCLProgram(Program):
    def __init__(
        self,
        schedule: Schedule,
        sizes: Sizes,
        context: Context,
        builder: Builder,
        memory: Memory,
        staging: Staging | None,
        objects: DeviceObjects,
    ) -> None:
        self._schedule, self._sizes = schedule, sizes
        self._context, self._builder, self._objects = context, builder, objects
        self._may_be_long = True
        graph, flags = schedule.graph, schedule.storage.flags
        buffers, values = memory.place(schedule, sizes), [*graph.inputs, *graph.outputs]
        #: One for each node whose indices are checked. They come back as one more output.
        self._flags = np.zeros(flags.shape, flags.dtype)
        if self._flags.size:
            values.append(flags)
            buffers[Tensor(flags)] = context.filled_buffer(self._flags)
        if chain := next((kernel for kernel in schedule.launched if isinstance(kernel, Chain)), None):
            buffers[COUNTERS] = memory.constant(COUNTERS, chain)
        self._launches = Launches(context, builder, schedule.launched, sizes, buffers)
        places = [(Value(value.dtype, sizes.shape(value.shape)), buffers[Tensor(value)]) for value in values]
        ports = open_ports(context, staging, places)
        self._inputs, self._outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        in_steps = self._may_be_long and any(isinstance(output, np.ndarray) for output in outputs)
        self._run(inputs, outputs, self._launches.run_one_by_one if in_steps else self._launches.replay)

    def profile(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[StepTime]:
        fork_guard.check()
        # The stages of a chain have no events, so here each kernel is launched by itself.
        launches = Launches(self._context, self._builder, self._schedule.kernels, self._sizes, self._launches.buffers)
        seconds: list[float] = []
        self._run(inputs, outputs, lambda: seconds.extend(launches.timed()[0]))
        return list(map(_step_time, launches.launches, seconds))

    def _run(self, inputs: Sequence[Any], outputs: Sequence[Any], launch: Callable[[], None]) -> None:
        fork_guard.check()
        started = time.perf_counter()
        objects = [given for given in (*inputs, *outputs) if not isinstance(given, np.ndarray)]
        if not objects:
            self._run_on_arrays(inputs, outputs, launch)
        elif any(map(self._objects.goes_by_host, objects)):
            self._run_with_copied_textures(inputs, outputs, launch)
        else:
            assert self._objects.exchange
            with self._objects.exchange.ordered(objects):
                self._run_on_device_objects(self._objects.exchange, inputs, outputs, launch)
        self._may_be_long = time.perf_counter() - started > LONG_RUN_SECONDS

    def _run_on_arrays(self, inputs: Sequence[Any], outputs: Sequence[Any], launch: Callable[[], None]) -> None:
        results = list(zip(self._outputs, (*outputs, self._flags)))
        try:
            for port, source in zip(self._inputs, inputs):
                port.send(source)
            launch()
            for port, target in results:
                port.request(target)
        finally:
            # Even after an error, the device must be done with the caller's arrays.
            self._context.finish()
        self._collect(results)

    def _run_with_copied_textures(
        self, inputs: Sequence[Any], outputs: Sequence[Any], launch: Callable[[], None]
    ) -> None:
        """A host array stands in for each texture that the driver does not share."""

        def stand_in(port: Port, given: Any) -> Any:
            return np.empty(port.value.shape, port.value.dtype) if self._objects.goes_by_host(given) else given

        sources, targets = list(map(stand_in, self._inputs, inputs)), list(map(stand_in, self._outputs, outputs))
        for given, source in zip(inputs, sources):
            if source is not given:
                self._objects.copy_with_host(given, source, inward=True)
        self._run(sources, targets, launch)
        for given, target in zip(outputs, targets):
            if target is not given:
                self._objects.copy_with_host(given, target, inward=False)

    def _run_on_device_objects(
        self, exchange: Exchange, inputs: Sequence[Any], outputs: Sequence[Any], launch: Callable[[], None]
    ) -> None:
        """Waits only for what the host must have: its own arrays back, and the verdict on the indices."""
        results = [pair for pair in zip(self._outputs, (*outputs, self._flags)) if isinstance(pair[1], np.ndarray)]
        sent = None
        try:
            for port, source in zip(self._inputs, inputs):
                if isinstance(source, np.ndarray):
                    port.send(source)
                    sent = exchange.marker()
                else:
                    exchange.copy(source, port.buffer.handle, port.value, inward=True)
            launch()
            for port, target in zip(self._outputs, outputs):
                if not isinstance(target, np.ndarray):
                    exchange.copy(target, port.buffer.handle, port.value, inward=False)
            for port, target in results:
                port.request(target)
        except BaseException:
            self._context.finish()
            raise
        if results:
            self._context.finish()
        elif sent is not None:
            sent.wait()
        self._collect(results)

    def _collect(self, results: Sequence[tuple[Port, np.ndarray]]) -> None:
        for port, target in results:
            port.collect(target)
        if self._flags.size and self._flags.any():
            self._raise_for_index()

    def _raise_for_index(self) -> None:
        node = self._schedule.storage.checked[int(self._flags.argmax())]
        self._context.write(self._outputs[-1].buffer, np.zeros_like(self._flags))
        size = self._sizes.of(indexed_size(node))
        raise InputError(f"Node {node.name!r}: an index is out of range for an axis of size {size}.")

    def close(self) -> None:
        # What no other plan shares is released with the last reference to it.
        self._inputs = self._outputs = []
        self.__dict__.pop("_launches", None)


def _step_time(launch: Launch, seconds: float) -> StepTime:
    kernel, step = launch.kernel, launch.kernel.step
    fused = step.feeder and step.feeder.result not in {tensor.value for tensor in kernel.tensors}
    nodes = [*(step.feeder.nodes if step.feeder and fused else ()), *step.nodes]
    names = tuple(dict.fromkeys(node.name for node in nodes))
    return StepTime(names, step.node.kind, "opencl", seconds, kernel.name, (launch.global_size,), (kernel.group_size,))
