"""The steps of a plan: a node that Python runs, or a program that a device runs."""

from __future__ import annotations

import time
from collections.abc import Container, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import starmap
from typing import Any

import numpy as np

from ferrule.compiler.arrays import Held, OnDevice, on_host
from ferrule.compiler.parts import HOST, Part
from ferrule.compiler.trace import Arrays, run_in_numpy
from ferrule.graph.ir import Node, Shape
from ferrule.graph.symbolic import Sizes, is_symbolic
from ferrule.plugin.contract import Program
from ferrule.records import StepTime
from ferrule.runtime.workbench import Workbench


def _step_time(nodes: Sequence[Node], backend: str, started: float) -> StepTime:
    names = tuple(dict.fromkeys(node.name for node in nodes))
    return StepTime(names, nodes[0].kind if len(nodes) == 1 else "program", backend, time.perf_counter() - started)


class HostStep:
    def __init__(self, node: Node, sizes: Sizes) -> None:
        self._node = replace(node, attrs=sizes.of(node.attrs)) if is_symbolic(node.attrs) else node

    def run(self, arrays: Arrays) -> None:
        run_in_numpy(self._node, arrays)

    def run_fully(
        self, arrays: Arrays, targets: Mapping[int, Any], times: list[StepTime] | None, given_up: Container[int]
    ) -> None:
        started = time.perf_counter()
        arrays.update({value.id: on_host(arrays[value.id]) for value in self._node.inputs if value.data is None})
        self.run(arrays)
        if times is not None:
            times.append(_step_time([self._node], HOST, started))


class ProgramStep:
    def __init__(self, part: Part, program: Program, sizes: Sizes, workbench: Workbench) -> None:
        self._part = part
        self._program = program
        self._sizes = sizes
        self._workbench = workbench
        self.device = workbench.devices.opened[part.backend]
        self._has_lanes = self.device.has_lanes
        self.input_ids, self.output_ids = part.input_ids, part.output_ids
        self._output_types = [(sizes.of(value.shape), value.dtype) for value in part.graph.outputs]

    def run(self, arrays: Arrays) -> None:
        inputs = [*map(arrays.__getitem__, self.input_ids)]
        outputs = [*starmap(np.empty, self._output_types)]
        self.call(inputs, outputs)
        arrays.update(zip(self.output_ids, outputs))

    def call(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if self._has_lanes:
            self._program.run(inputs, outputs)
        else:
            with self._workbench.calling:
                self._program.run(inputs, outputs)

    def run_fully(
        self, arrays: Arrays, targets: Mapping[int, Any], times: list[StepTime] | None, given_up: Container[int]
    ) -> None:
        """As `run`, with arrays on devices, the caller's own arrays to fill, timing, and caches to overwrite."""
        caches = self._caches(arrays, given_up) if given_up else {}
        inputs = [caches[i] if i in caches else self._for_device(arrays[i]) for i in self.input_ids]
        for value_id, (shape, dtype) in zip(self.output_ids, self._output_types):
            if value_id not in caches:
                target = targets.get(value_id)
                arrays[value_id] = target if self._can_write(target, shape, dtype) else np.empty(shape, dtype)
        outputs = [caches[i] if i in caches else self._for_device(arrays[i]) for i in self.output_ids]
        turn: AbstractContextManager[Any] = nullcontext() if self._has_lanes else self._workbench.calling
        with turn:
            steps = None if times is None else self._program.profile(inputs, outputs)
            if steps is None:
                started = time.perf_counter()
                self._program.run(inputs, outputs)
                steps = [] if times is None else [_step_time(self._part.graph.nodes, self._part.backend, started)]
        if times is not None:
            times.extend(steps)

    @cached_property
    def _in_place(self) -> list[tuple[int, int]]:
        """The ids of each cache and its result, where the device can take one object for both."""
        if not self.device.keeps_state:
            return []
        shapes = {value_id: shape for value_id, (shape, _) in zip(self.output_ids, self._output_types)}
        writes = [(node.inputs[0], node.output) for node in self._part.graph.nodes if node.kind == "cache_write"]
        return [(old.id, new.id) for old, new in writes if shapes.get(new.id) == self._sizes.of(old.shape)]

    def _caches(self, arrays: Arrays, given_up: Container[int]) -> dict[int, Any]:
        """The device's object for each cache that it writes in place, under both of its ids."""
        objects = {}
        for old, new in self._in_place:
            if old in given_up:
                cache = arrays[old]
                if type(cache) is not Held or cache.device is not self.device:
                    with self._workbench.calling:
                        cache = self._held(on_host(cache))
                arrays[new] = cache
                objects[old] = objects[new] = cache.handle
        return objects

    def _held(self, array: np.ndarray) -> Held:
        return Held(array.dtype, array.shape, self.device.hold(array), self.device)

    def is_own(self, array: Any) -> bool:
        return type(array) is OnDevice and array.device is self.device

    def _for_device(self, array: Any) -> Any:
        return array.handle if self.is_own(array) else on_host(array)

    def _can_write(self, target: Any, shape: Shape, dtype: np.dtype) -> bool:
        is_in_reach = isinstance(target, np.ndarray) or self.is_own(target)
        return is_in_reach and (target.shape, target.dtype) == (shape, dtype)
