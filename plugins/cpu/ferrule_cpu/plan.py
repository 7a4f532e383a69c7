"""A plan under construction: what a lowering uses to add steps."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ferrule.plugin import Graph, Node, Value
from ferrule_cpu.memory import Weights, address_of, aligned
from ferrule_cpu.native import Kernels
from ferrule_cpu.rules import rule_for

T = TypeVar("T")
BYTE = np.dtype(np.uint8)

#: Roughly how many simple element operations pay for handing work to another thread.
TASK_WORK = 16384
#: More tasks than threads let a thread that is late or slow be helped.
TASKS_PER_THREAD = 4
#: The vector operations that a thread does in about a tenth of a second.
ROUND_WORK = 2**28

#: A value, a value with an offset in bytes, a contiguous array that the plan keeps alive, or NULL.
Pointer = Value | tuple[Value, int] | np.ndarray | None
#: A pointer that is not known yet: its position among the words, its value, its offset and its step.
Link = tuple[int, Value, int, int]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def float_word(value: float) -> int:
    """A float32 as a step's number. C reads it back with `word_float`."""
    return struct.unpack("i", array("f", [value]))[0]


class Label(NamedTuple):
    """What a step computes, for profiles and errors."""

    kernel: str
    op: str
    names: tuple[str, ...]


@dataclass(slots=True)
class Fragment:
    """The steps of some nodes. Positions and step numbers count from its own start, so it can join any plan."""

    #: Another plan may use it for these very nodes. None if it also depends on what came before.
    nodes: list[Node] | None = None
    words: list[int] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    kept: list[np.ndarray] = field(default_factory=list)
    scratch: int = 0
    homes: dict[Value, tuple[Value, int]] = field(default_factory=dict)
    #: From `may_overwrite`: a result, an operand, and all that their step points to.
    overwrites: list[tuple[Value, Value, list[Value]]] = field(default_factory=list)


class Plan:
    """Steps, and the memory that they name."""

    def __init__(self, graph: Graph, kernels: Kernels, weights: Weights, threads: int, memory: str) -> None:
        self.graph = graph
        self.kernels = kernels
        self.lanes = kernels.lanes
        self.threads = threads
        self.memory = memory
        self.weights = weights
        #: The kind and the model's names of what is being lowered.
        self.subject: tuple[str, tuple[str, ...]] = ("", ())
        self.fragments: list[Fragment] = []
        self._start = 0  # of the latest step, in its fragment's words
        #: The buffers that are the caller's arrays, by their place among a run's bases. Base 0 is the arena.
        self.bases = {value: base for base, value in enumerate([*graph.inputs, *graph.outputs], 1)}
        #: The values that are part of another, with their offsets.
        self.homes: dict[Value, tuple[Value, int]] = {}

    def add(self, fragment: Fragment) -> None:
        """Take a fragment of an earlier plan, or an empty one for the steps that follow."""
        self.fragments.append(fragment)
        self.homes.update(fragment.homes)

    def step(
        self,
        kernel: str,
        tasks: int,
        pointers: Sequence[Pointer],
        numbers: Sequence[int],
        scratch: int = 0,
        rounds: int = 1,
    ) -> None:
        """Add a call of a C kernel, whose argument struct holds `pointers` and then `numbers`.

        The kernel runs `tasks` times in each of the `rounds`, and each thread gets `scratch` bytes of its own.
        """
        fragment = self.fragments[-1]
        self._start = len(fragment.words)
        fragment.words += (self.kernels[kernel], tasks, rounds, 0)
        fragment.labels.append(Label(kernel, *self.subject))
        fragment.scratch = max(fragment.scratch, scratch)
        self.extend(pointers, numbers)

    def shared_step(self, kernel: str, items: int, cost: int, pointers: Sequence[Pointer], numbers: list[int]) -> None:
        """Add a step that may be long, whose tasks share out `items` pieces of about `cost` operations each."""
        tasks = self.tasks(items, cost)
        self.step(kernel, tasks, pointers, numbers, rounds=self.rounds(items * cost, items // tasks))

    def extend(self, pointers: Sequence[Pointer], numbers: Sequence[int]) -> None:
        """Give the latest step more arguments: a struct that ends its own, or follows it."""
        fragment = self.fragments[-1]
        words = fragment.words
        for pointer in pointers:
            if pointer is None:
                words.append(0)
                continue
            if isinstance(pointer, np.ndarray):
                data, offset = pointer, 0
            else:
                buffer, offset = (pointer, 0) if isinstance(pointer, Value) else pointer
                if buffer.data is None:
                    fragment.links.append((len(words), buffer, offset, len(fragment.labels) - 1))
                    words.append(0)
                    continue
                data = self.constant(buffer)
            fragment.kept.append(data)
            words.append(address_of(data) + offset)
        words += numbers
        words[self._start + 3] = len(words) - self._start

    def tasks(self, items: int, cost: int = 1) -> int:
        """How many tasks suit `items` independent pieces of about `cost` element operations each."""
        if self.threads == 1:
            return 1
        count = min(items, items * cost // TASK_WORK, self.threads * TASKS_PER_THREAD)
        return count - count % self.threads if count > self.threads else max(count, 1)

    def rounds(self, work: int, most: int) -> int:
        """Into how many rounds to cut a step of `work` vector operations, so that Ctrl-C can come between them."""
        return max(1, min(most, work // (self.threads * ROUND_WORK)))

    def temporary(self, nbytes: int) -> Value:
        """A buffer in the arena, to pass data from one step to a later one."""
        return Value(BYTE, (nbytes,))

    def packed(self, constant: Value, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, made once for all plans. It must not refer to `constant` itself, only to its data."""
        return self.weights.get(constant, key, make)

    def constant(self, value: Value) -> np.ndarray:
        """A constant's data, contiguous."""
        data: Any = value.data
        if data.flags.c_contiguous and data.flags.aligned:
            return data
        return self.packed(value, "contiguous", lambda: aligned(data))

    def locate(self, value: Value, offset: int = 0) -> tuple[Value, int]:
        """The buffer that holds a value, and where in it."""
        while (home := self.homes.get(value)) is not None:
            value, offset = home[0], offset + home[1]
        return value, offset

    def alias(self, value: Value, source: Value, offset: int = 0) -> None:
        """Say that `value` is the bytes of `source` from `offset` on. It copies only if the caller needs both."""
        fragment = self.fragments[-1]
        if value not in self.bases and value not in self.homes:
            self.homes[value] = fragment.homes[value] = (source, offset)
            return
        fragment.nodes = None
        buffer, start = self.locate(source, offset)
        if value in self.bases and buffer.data is None and buffer not in self.bases and buffer.nbytes == value.nbytes:
            self.bases[buffer] = self.bases[value]
        else:
            self.step("copy", self.tasks(value.nbytes // 16), [(buffer, start), value], [value.nbytes])

    def may_overwrite(self, result: Value, operand: Value) -> None:
        """Say that the latest step reads each element of `operand` once, before it writes that element of `result`."""
        fragment = self.fragments[-1]
        named = [value for position, value, _, _ in fragment.links if position >= self._start]
        fragment.overwrites.append((result, operand, named))

    def lower(self, node: Node) -> None:
        """Add the steps of a node, which a lowering may have made up."""
        rule = rule_for(node)
        assert rule, f"no rule lowers {node.kind}"
        rule.lower(self, node)
