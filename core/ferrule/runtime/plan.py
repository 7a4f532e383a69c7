"""One stage of a trace, compiled for given sizes."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule.compiler.arrays import OnDevice, on_host
from ferrule.compiler.partition import HOST, Part, Partitioner, Refusal
from ferrule.compiler.template import Template
from ferrule.compiler.trace import Arrays, Numbers, Stage, Trace, run_in_numpy
from ferrule.errors import DeviceError
from ferrule.graph.ir import Graph, Node, Shape, Value
from ferrule.graph.symbolic import Sizes
from ferrule.plugin.contract import Declined, Device
from ferrule.records import StepTime
from ferrule.registry.devices import Devices


def _step_time(nodes: Sequence[Node], backend: str, started: float) -> StepTime:
    names = tuple(dict.fromkeys(node.name for node in nodes))
    return StepTime(names, nodes[0].kind if len(nodes) == 1 else "program", backend, time.perf_counter() - started)


class _HostStep:
    def __init__(self, node: Node, sizes: Sizes) -> None:
        self._node = replace(node, attrs=sizes.of(node.attrs))

    def run(self, arrays: Arrays) -> None:
        run_in_numpy(self._node, arrays)

    def run_fully(self, arrays: Arrays, targets: Mapping[int, Any], times: list[StepTime] | None) -> None:
        started = time.perf_counter()
        arrays.update({value.id: on_host(arrays[value.id]) for value in self._node.inputs if value.data is None})
        self.run(arrays)
        if times is not None:
            times.append(_step_time([self._node], HOST, started))


class _ProgramStep:
    def __init__(self, part: Part, device: Device, graph: Graph) -> None:
        self._part = part
        self._device = device
        self._input_ids = [value.id for value in graph.inputs]
        self.output_ids = [value.id for value in graph.outputs]
        self._output_types = [(value.shape, value.dtype) for value in graph.outputs]
        self.program = device.compile(graph)

    def run(self, arrays: Arrays) -> None:
        outputs = [np.empty(shape, dtype) for shape, dtype in self._output_types]
        self.program.run([arrays[value_id] for value_id in self._input_ids], outputs)
        arrays.update(zip(self.output_ids, outputs))

    def run_fully(self, arrays: Arrays, targets: Mapping[int, Any], times: list[StepTime] | None) -> None:
        """As `run`, with arrays on devices, the caller's own arrays to fill, and timing."""
        inputs = [self._for_device(arrays[value_id]) for value_id in self._input_ids]
        for value_id, (shape, dtype) in zip(self.output_ids, self._output_types):
            target = targets.get(value_id)
            arrays[value_id] = target if self._can_write(target, shape, dtype) else np.empty(shape, dtype)
        outputs = [self._for_device(arrays[value_id]) for value_id in self.output_ids]
        steps = None if times is None else self.program.profile(inputs, outputs)
        if steps is None:
            started = time.perf_counter()
            self.program.run(inputs, outputs)
            steps = [] if times is None else [_step_time(self._part.template.graph.nodes, self._part.backend, started)]
        if times is not None:
            times.extend(steps)

    def _is_own(self, array: Any) -> bool:
        return isinstance(array, OnDevice) and array.device is self._device

    def _for_device(self, array: Any) -> Any:
        return array.handle if self._is_own(array) else on_host(array)

    def _can_write(self, target: Any, shape: Shape, dtype: np.dtype) -> bool:
        is_in_reach = isinstance(target, np.ndarray) or self._is_own(target)
        return is_in_reach and (target.shape, target.dtype) == (shape, dtype)


class _PartDeclined(Exception):
    def __init__(self, refusals: dict[tuple[str, int], Refusal]) -> None:
        self.refusals = refusals


class Plan:
    """It uses the trace's partition, unless a backend turns down these sizes: then it has one of its own."""

    def __init__(self, trace: Trace, stage: Stage, numbers: Numbers, devices: Devices) -> None:
        sizes = trace.sizes(numbers)
        self.derived = trace.derive(stage, sizes)  # first, so that its failure leaves no program open
        trace.check_limit(_foreseen_on_host(stage), sizes)
        self.parts = stage.parts
        refusals: dict[tuple[str, int], Refusal] = {}
        while True:
            try:
                were_offered = self.parts is not stage.parts or numbers == trace.hints
                self._compile(sizes, devices, were_offered)
                break
            except _PartDeclined as declined:
                refusals.update(declined.refusals)
                # The sizes that this stage's barrier will find are not known yet, and no backend reads them.
                all_sizes = trace.sizes(numbers + trace.hints[len(numbers) :])
                graph = Template(stage.graph).at(all_sizes, trace.max_tensor_bytes)
                self.parts = Partitioner(graph, sizes, devices, refusals).parts()
                devices.warn_of_fallback([record for part in self.parts for record in part.records])
        #: Values whose arrays are new in each run, and so can be handed to the caller.
        self.fresh = {i for step in self.steps if isinstance(step, _ProgramStep) for i in step.output_ids}

    def _compile(self, sizes: Sizes, devices: Devices, were_offered: bool) -> None:
        """`were_offered` if the backends have accepted their parts at these very sizes."""
        self.steps: list[_HostStep | _ProgramStep] = []
        with ExitStack() as closing:
            for part in self.parts:
                if part.backend == HOST:
                    self.steps += [_HostStep(node, sizes) for node in part.template.graph.nodes]
                    continue
                device = devices.opened[part.backend]
                graph = part.template.at(sizes, devices.settings.limits.tensor_bytes)
                if not were_offered and device.declines(graph):
                    raise _PartDeclined({})
                try:
                    step = _ProgramStep(part, device, graph)
                except Declined as declined:
                    raise _PartDeclined(_refusals(part, declined)) from None
                closing.callback(step.program.close)
                self.steps.append(step)
            self.close = closing.pop_all().close


def _foreseen_on_host(stage: Stage) -> Iterator[Value]:
    """What Python will compute, but for the results whose sizes only the run finds."""
    nodes = (node for part in stage.parts if part.backend == HOST for node in part.template.graph.nodes)
    return (value for node in nodes if node.attrs.get("results", ()) is not None for value in node.outputs)


def _refusals(part: Part, declined: Declined) -> dict[tuple[str, int], Refusal]:
    ids = {node.id for node in part.template.graph.nodes}.intersection(declined.nodes)
    if not ids:
        raise DeviceError(f"Backend {part.backend!r} could not compile, and named no node: {declined.reason}")
    return {(part.backend, part.origins.get(i, i)): Refusal(declined.reason, i in part.origins) for i in ids}
