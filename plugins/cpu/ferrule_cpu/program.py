"""A finished plan, in the form that csrc/runtime/replay.c runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.plugin import InputError, Program, StepTime
from ferrule_cpu.linking import link
from ferrule_cpu.native import ffi, runtime
from ferrule_cpu.plan import Plan

if TYPE_CHECKING:
    from ferrule_cpu.device import CpuDevice

_FAULTED, _PAUSED = 1, 2


class CpuProgram(Program):
    def __init__(self, device: CpuDevice, plan: Plan) -> None:
        words, self.labels, self._kept, self.arena_bytes = link(plan)
        #: Until the next program of the family takes them.
        self.fragments = plan.fragments
        self._device = device
        self._words = ffi.new("intptr_t[]", words)
        self._bases = ffi.new("char *[]", 1 + len(plan.graph.inputs) + len(plan.graph.outputs))
        self._fault = ffi.new("int64_t[]", 3)
        self._replay = runtime().ferrule_replay

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any], times: Any = ffi.NULL) -> None:
        device, bases = self._device, self._bases
        if device.arena.nbytes < self.arena_bytes:
            device.arena.reserve(self.arena_bytes)
        bases[0 : len(bases)] = [device.arena.pointer, *map(ffi.from_buffer, inputs), *map(ffi.from_buffer, outputs)]
        done = 0
        while (status := self._replay(device.pool, self._words, bases, done, self._fault, times)) == _PAUSED:
            done = self._fault[0]
        if status == _FAULTED:
            step, index, size = self._fault
            names = ", ".join(map(repr, self.labels[step].names))
            raise InputError(f"Index {index} is out of range for an axis of size {size}, in node {names}.")

    def profile(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[StepTime]:
        times = np.zeros(len(self.labels), np.int64)
        self.run(inputs, outputs, ffi.from_buffer(times))
        return [
            StepTime(label.names, label.op, "cpu", nanoseconds / 1e9, label.kernel)
            for label, nanoseconds in zip(self.labels, times.tolist())
        ]
