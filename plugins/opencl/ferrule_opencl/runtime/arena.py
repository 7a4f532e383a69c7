"""The scratch memory of one lane. Its programs run one at a time, so they all use the same buffers."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass

from ferrule_opencl.compiler.codegen.access import IMAGE_WIDTH
from ferrule_opencl.compiler.codegen.sizes import ceil_div, ceil_power_of_two
from ferrule_opencl.compiler.slots import Form
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver.context import MemoryObject, Purpose
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.runtime.transfers import PINNED_MEMORY, Pinned

#: With room to spare, no buffer is smaller than this. Replacing one takes longer than a small model's run.
SMALLEST_ROOMY_BYTES = 64 << 10


@dataclass
class _Holding:
    memory: MemoryObject | Pinned
    #: The number of the last program that needed most of it.
    keeper: int


class LaneArena:
    """A buffer grows when a program needs more, and goes when the last one that needed most of it is closed."""

    def __init__(self, queue: CommandQueue, target: Target) -> None:
        self._queue, self._target = queue, target
        self._held: dict[Hashable, _Holding] = {}
        #: Grows whenever a buffer goes, after which nothing that was given before may be used.
        self.version = 0

    def buffer(self, name: tuple[Form, int], nbytes: int, program: int, roomy: bool) -> MemoryObject:
        """With `roomy`, the next larger input finds its buffer already there."""
        memory = self._kept(name, nbytes, program)
        if memory is None:
            wanted = min(_rounded_up(nbytes), self._target.max_allocation) if roomy else nbytes
            memory = self._allocate(name[0], wanted)
            self._held[name] = _Holding(memory, program)
        assert isinstance(memory, MemoryObject)
        return memory

    def pinned(self, name: str, nbytes: int, program: int, roomy: bool) -> Pinned | None:
        """None if the driver refuses."""
        memory, refusals = self._kept(name, nbytes, program), self._queue.context.refusals
        if memory is None and PINNED_MEMORY not in refusals:
            with refusals.noting(PINNED_MEMORY):
                memory = Pinned(self._queue, _rounded_up(nbytes) if roomy else max(nbytes, SMALLEST_ROOMY_BYTES))
                self._held[name] = _Holding(memory, program)
        assert not isinstance(memory, MemoryObject)
        return memory

    def keep_for(self, programs: Collection[int]) -> None:
        """Release what none of these open programs has kept."""
        for name in [name for name, holding in self._held.items() if holding.keeper not in programs]:
            self._release(name)

    def _kept(self, name: Hashable, nbytes: int, program: int) -> MemoryObject | Pinned | None:
        holding = self._held.get(name)
        if holding is None:
            return None
        capacity = holding.memory.nbytes
        if capacity < nbytes:
            self._release(name)
            return None
        if capacity <= max(2 * nbytes, SMALLEST_ROOMY_BYTES):
            holding.keeper = program
        return holding.memory

    def _release(self, name: Hashable) -> None:
        self.version += 1
        del self._held[name]

    def _allocate(self, form: Form, nbytes: int) -> MemoryObject:
        if form in (Form.BUFFER, Form.CACHE, Form.ARRIVAL):
            return self._queue.context.buffer(nbytes, Purpose.SCRATCH)
        half = form is Form.HALF_IMAGE
        rows = ceil_div(nbytes, IMAGE_WIDTH * (8 if half else 16))
        return self._queue.context.image(IMAGE_WIDTH, min(rows, self._target.image_rows), half)


def _rounded_up(nbytes: int) -> int:
    return max(ceil_power_of_two(nbytes), SMALLEST_ROOMY_BYTES)
