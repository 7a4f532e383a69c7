"""A finished plan, in the form that csrc/runtime/replay.c runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.plugin import InputError, Program, StepTime, Value, plan_arena
from ferrule_cpu.memory import ALIGNMENT
from ferrule_cpu.native import ffi, runtime
from ferrule_cpu.plan import Plan

if TYPE_CHECKING:
    from ferrule_cpu.device import CpuDevice

_FAULTED, _PAUSED = 1, 2


def place_buffers(plan: Plan) -> tuple[dict[Value, int], int]:
    """An offset in the arena for each buffer, and the arena's size."""
    last = {buffer: step for _, buffer, _, step in plan.links}
    lives: dict[Value, tuple[int, int, int]] = {}
    owners: dict[Value, Value] = {}
    for _, buffer, _, step in plan.links:
        if buffer in owners or buffer in plan.bases:
            continue
        earlier = plan.heirs.get(buffer)
        if earlier in owners and last[earlier] == step:
            owner = owners[buffer] = owners[earlier]
            lives[owner] = (*lives[owner][:2], last[buffer])
        else:
            owners[buffer] = buffer
            lives[buffer] = (buffer.nbytes, step, last[buffer])
    offsets, size = plan_arena(lives, ALIGNMENT)
    return {buffer: offsets[owner] for buffer, owner in owners.items()}, size


class CpuProgram(Program):
    def __init__(self, device: CpuDevice, plan: Plan) -> None:
        offsets, size = place_buffers(plan)
        links: list[int] = []
        for position, buffer, offset, _ in plan.links:
            base = plan.bases.get(buffer, 0)
            links += (position, base, offset if base else offsets[buffer] + offset)
        scratch = -(-plan.scratch // ALIGNMENT) * ALIGNMENT
        header = [len(plan.labels), len(plan.words), len(plan.links), size, scratch]
        self.labels = plan.labels
        self.arena_bytes = size + scratch * plan.threads
        self._device = device
        self._kept = plan.kept
        self._words = ffi.new("intptr_t[]", header + plan.words + links)
        self._bases = ffi.new("char *[]", 1 + len(plan.graph.inputs) + len(plan.graph.outputs))
        self._fault = ffi.new("int64_t[]", 3)
        self._replay = runtime().ferrule_replay

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any], times: Any = ffi.NULL) -> None:
        device, bases = self._device, self._bases
        if device.arena.nbytes < self.arena_bytes:
            device.arena.reserve(self.arena_bytes)
        bases[0 : len(bases)] = [device.arena.pointer, *map(ffi.from_buffer, inputs), *map(ffi.from_buffer, outputs)]
        first = 0
        while (status := self._replay(device.pool, self._words, bases, first, self._fault, times)) == _PAUSED:
            first = self._fault[0]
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
