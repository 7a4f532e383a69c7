"""A compiled graph."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.plugin import Graph, InputError, Node, Program, StepTime
from ferrule_opencl import fork
from ferrule_opencl.codegen.kernel import Kernel, Tensor
from ferrule_opencl.compiler import Compiler
from ferrule_opencl.context import Context
from ferrule_opencl.launches import Launch, Launches
from ferrule_opencl.memory import Memory
from ferrule_opencl.steps import Storage
from ferrule_opencl.transfers import Staging, open_ports

#: A run that takes longer than this goes kernel by kernel, so that it can be interrupted.
LONG_RUN_SECONDS = 0.5


class OpenCLProgram(Program):
    def __init__(
        self,
        graph: Graph,
        storage: Storage,
        kernels: Sequence[Kernel],
        context: Context,
        compiler: Compiler,
        memory: Memory,
        staging: Staging | None,
    ) -> None:
        self._context, self._checked = context, storage.checked
        self._may_be_long = True
        buffers = memory.place(kernels, map(Tensor, graph.inputs), map(Tensor, graph.outputs), bool(graph.free))
        values = [*graph.inputs, *graph.outputs]
        self._flags = np.zeros(storage.flags.shape, storage.flags.dtype)
        if self._checked:
            # They come back as one more output.
            values.append(storage.flags)
            buffers[Tensor(storage.flags)] = context.filled_buffer(self._flags)
        self._launches = Launches(context, compiler, kernels, buffers)
        ports = open_ports(context, staging, [(value, buffers[Tensor(value)]) for value in values])
        self._inputs, self._outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._run(inputs, outputs, timed=False)

    def profile(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[StepTime]:
        return list(map(_step_time, self._launches.launches, self._run(inputs, outputs, timed=True)))

    def _run(self, inputs: Sequence[Any], outputs: Sequence[Any], timed: bool) -> list[float]:
        fork.check()
        seconds: list[float] = []
        started = time.perf_counter()
        results = list(zip(self._outputs, (*outputs, self._flags)))
        try:
            for port, source in zip(self._inputs, inputs):
                port.send(source)
            if timed:
                (seconds,) = self._launches.timed()
            elif self._may_be_long:
                self._launches.run_one_by_one()
            else:
                self._launches.enqueue()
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
        return seconds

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
