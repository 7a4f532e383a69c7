"""Listings at work: loaded into this process, bound to sizes, and run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.plugin import InputError, Program, ProgramRange, StepTime, check_stop
from ferrule_cpu.listing import Label, Listing
from ferrule_cpu.memory import Arenas
from ferrule_cpu.native import as_word, enum, ffi, runtime
from ferrule_cpu.processor import Processor

_FINISHED, _PAUSED = enum("FINISHED"), enum("PAUSED")
_OUT_OF_RANGE, _OUT_OF_MEMORY = enum("OUT_OF_RANGE"), enum("OUT_OF_MEMORY")


class CpuRange(ProgramRange):
    def __init__(self, listing: Listing, processor: Processor, arenas: Arenas) -> None:
        self.listing = listing
        self.processor = processor
        self.arenas = arenas
        addresses = [*map(processor.kernels.address, listing.functions)]
        addresses += (as_word(ffi.from_buffer(array)) for array in listing.constants)
        self._addresses = ffi.new("word[]", addresses)
        members = {
            "words": ffi.from_buffer("word[]", listing.words),
            "word_count": len(listing.words),
            "step_count": len(listing.labels),
            "buffer_count": listing.buffer_count,
            "links": ffi.from_buffer("struct link[]", listing.links),
            "link_count": len(listing.links),
            "addresses": self._addresses,
            "address_count": len(addresses),
            "array_count": listing.array_count,
            "size_count": listing.size_count,
            "numbers": ffi.from_buffer("int64_t[]", listing.numbers),
            "number_count": len(listing.numbers),
            "tape": ffi.from_buffer("struct tape_instruction[]", listing.tape),
            "tape_length": len(listing.tape),
            "guards": ffi.from_buffer("struct guard[]", listing.guards),
            "guard_count": len(listing.guards),
            "patches": ffi.from_buffer("struct patch[]", listing.patches),
            "patch_count": len(listing.patches),
        }
        self._program = ffi.new("struct program *", members)

    def bind(self, sizes: Sequence[int]) -> CpuProgram | None:
        numbers = ffi.new("int64_t[]", [sizes[place] for place in range(self.listing.size_count)])
        result = ffi.new("struct binding **")
        status = runtime().ferrule_bind(self._program, numbers, self.processor.sharing, result)
        if status == _OUT_OF_MEMORY:
            raise MemoryError("No memory for a program of these sizes.")
        if status == _OUT_OF_RANGE:
            return None
        return CpuProgram(self, ffi.gc(result[0], runtime().ferrule_unbind))

    def save(self) -> tuple[Listing, bool]:
        """The listing, and whether it is a range's."""
        return self.listing, True


class CpuProgram(Program):
    """Nothing in it changes, so any number of threads may run it."""

    def __init__(self, origin: CpuRange, binding: Any) -> None:
        self._origin = origin
        self._binding = binding
        self._replay = runtime().ferrule_replay
        self.memory_bytes: int = binding.bytes
        self.arena_bytes: int = binding.arena_bytes

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any], times: Any = ffi.NULL) -> None:
        origin, binding = self._origin, self._binding
        arena = origin.arenas.take(self.arena_bytes)
        try:
            bases = [arena.pointer, *map(ffi.from_buffer, inputs), *map(ffi.from_buffer, outputs)]
            pools = origin.processor.pools
            pool, fault, done = pools[arena.number % len(pools)], arena.fault, 0
            while (status := self._replay(pool, binding, bases, done, fault, times)) == _PAUSED:
                done = fault.step
                check_stop()
            if status != _FINISHED:
                names = ", ".join(map(repr, self._label(fault.step).names))
                raise InputError(
                    f"Index {fault.index} is out of range for an axis of size {fault.size}, in node {names}."
                )
        finally:
            origin.arenas.give_back(arena)

    def _label(self, place: int) -> Label:
        step = self._binding.steps[place]
        labels = self._origin.listing.labels[step.number : step.number + 1 + step.followers]
        op = next((label.op for label in labels if label.op != "pool"), "pool")
        return Label(labels[0].kernel, op, tuple(dict.fromkeys(name for label in labels for name in label.names)))

    def profile(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[StepTime]:
        times = np.zeros(self._binding.step_count, np.int64)
        self.run(inputs, outputs, ffi.from_buffer("int64_t[]", times))
        return [
            StepTime(label.names, label.op, "cpu", nanoseconds / 1e9, label.kernel)
            for label, nanoseconds in zip(map(self._label, range(len(times))), times.tolist())
        ]

    def save(self) -> tuple[Listing, bool] | None:
        listing = self._origin.listing
        return None if listing.size_count else (listing, False)
