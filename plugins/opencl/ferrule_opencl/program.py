"""A compiled graph."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.plugin import Graph, InputError, Node, Program, StepTime
from ferrule_opencl import fork
from ferrule_opencl.chains import Chain
from ferrule_opencl.codegen.kernel import Tensor
from ferrule_opencl.compiler import Compiler
from ferrule_opencl.context import Context
from ferrule_opencl.launches import Launch, Launches
from ferrule_opencl.memory import Memory
from ferrule_opencl.planner import Schedule
from ferrule_opencl.steps import Storage
from ferrule_opencl.transfers import Staging, open_ports

#: A run that takes longer than this goes kernel by kernel, so that it can be interrupted.
LONG_RUN_SECONDS = 0.5


class OpenCLProgram(Program):
    def __init__(
        self,
        graph: Graph,
        storage: Storage,
        schedule: Schedule,
        context: Context,
        compiler: Compiler,
        memory: Memory,
        staging: Staging | None,
    ) -> None:
        self._context, self._checked = context, storage.checked
        self._may_be_long = True
        buffers = memory.place(
            schedule.kernels, map(Tensor, graph.inputs), map(Tensor, graph.outputs), bool(graph.free)
        )
        values = [*graph.inputs, *graph.outputs]
        self._flags = np.zeros(storage.flags.shape, storage.flags.dtype)
        if self._checked:
            # They come back as one more output.
            values.append(storage.flags)
            buffers[Tensor(storage.flags)] = context.filled_buffer(self._flags)
        for chain in schedule.launched:
            if isinstance(chain, Chain):
                buffers[chain.counters] = context.filled_buffer(np.zeros(chain.counters.nbytes, np.uint8))
        self._launches = Launches(context, compiler, schedule.launched, buffers)
        self._compiler, self._schedule = compiler, schedule
        ports = open_ports(context, staging, [(value, buffers[Tensor(value)]) for value in values])
        self._inputs, self._outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._run(inputs, outputs, self._launches.run_one_by_one if self._may_be_long else self._launches.enqueue)

    def profile(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[StepTime]:
        fork.check()
        # The stages of a chain have no events, so here each kernel is launched by itself.
        launches = Launches(self._context, self._compiler, self._schedule.kernels, self._launches.buffers)
        seconds: list[float] = []
        self._run(inputs, outputs, lambda: seconds.extend(launches.timed()[0]))
        return list(map(_step_time, launches.launches, seconds))

    def _run(self, inputs: Sequence[Any], outputs: Sequence[Any], launch: Callable[[], None]) -> None:
        fork.check()
        started = time.perf_counter()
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
        self._may_be_long = time.perf_counter() - started > LONG_RUN_SECONDS
        for port, target in results:
            port.collect(target)
        if self._checked and self._flags.any():
            self._raise_for_index()

    def _raise_for_index(self) -> None:
        node: Node = self._checked[int(self._flags.argmax())]
        self._context.write(self._outputs[-1].buffer, np.zeros_like(self._flags))
        size = int(node.inputs[0].shape[node.attrs.get("axis", 0)])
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
