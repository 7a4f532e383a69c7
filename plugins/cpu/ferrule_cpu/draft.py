"""A program under construction: what a lowering uses to add steps."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from ferrule.plugin import Graph, Node, Value, same
from ferrule_cpu.destination import Destination
from ferrule_cpu.listing import Label
from ferrule_cpu.memory import PackedWeights, aligned
from ferrule_cpu.processor import Processor
from ferrule_cpu.rules import rule_for
from ferrule_cpu.sizes import Length
from ferrule_cpu.structs import Members, Words, ctype_of

T = TypeVar("T")
BYTE = np.dtype(np.uint8)

_LENGTH = ctype_of("struct step").members["length"][0]


class Draft:
    """Steps, and the memory that they name. How each step is shared between threads is its kernel's to say."""

    def __init__(self, graph: Graph, processor: Processor, weights: PackedWeights, memory: str) -> None:
        self.graph = graph
        self.processor = processor
        self.kernels = processor.kernels
        self.lanes = processor.kernels.lanes
        self.threads = processor.shares
        self.memory = memory
        self.precision = processor.precision
        self.weights = weights
        #: The kind and the model's names of what is being lowered.
        self.subject: tuple[str, tuple[str, ...]] = ("", ())
        self.code = Words()
        self.labels: list[Label] = []
        self._start = 0  # of the latest step
        #: The buffers that are the caller's arrays, by their place among a run's inputs and outputs.
        self.arrays = {value: place for place, value in enumerate([*graph.inputs, *graph.outputs])}
        #: The values that are part of another, with their offsets.
        self.homes: dict[Value, tuple[Value, Length]] = {}
        #: The float32 values whose rows lie within those of another.
        self.spaced: dict[Value, Destination] = {}
        self.tables: set[Value] = set()
        #: From `may_overwrite`: the operand of each result.
        self.overwritten: dict[Value, Value] = {}
        #: The activations that have been rounded for a product, so that its siblings share them.
        self.rounded: dict[tuple[Value, Hashable], Value] = {}
        #: From `packed`.
        self.forms: dict[tuple[Value, Hashable], Any] = {}

    def step(self, kernel: str, /, **members: Any) -> None:
        """Add a call of a C kernel, with the members of its argument struct."""
        self._start = len(self.code.words)
        self.labels.append(Label(kernel, *self.subject))
        self.code.append("struct step", {"kernel": kernel})
        self.extend(self.kernels.struct_of(kernel), members)

    def extend(self, struct: str, members: Members) -> None:
        """Give the latest step a struct that follows its own."""
        self.code.append(struct, members)
        self.code.words[self._start + _LENGTH] = len(self.code.words) - self._start

    def temporary(self, nbytes: Length) -> Value:
        """A buffer in the arena, to pass data from one step to a later one."""
        return Value(BYTE, (nbytes,))

    def table(self, dtype: np.dtype, *shape: Length) -> Value:
        """A buffer that a table's step fills, once for each set of sizes."""
        table = Value(dtype, shape)
        self.tables.add(table)
        return table

    def packed(self, constant: Value, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, made once for all programs. It must not refer to `constant` itself, only to its data.

        Both it and the key are saved with the program.
        """
        form: T = self.weights.get(constant, key, make)
        self.forms[constant, key] = form
        return form

    def constant(self, value: Value) -> np.ndarray:
        """A constant's data, contiguous and in the constant's own dtype."""
        data: Any = value.data
        if data.flags.c_contiguous and data.flags.aligned and data.dtype == value.dtype:
            return data
        return self.packed(value, "contiguous", lambda: aligned(data.astype(value.dtype, copy=False)))

    def locate(self, value: Value, offset: Length = 0) -> tuple[Value, Length]:
        """The buffer that holds a value, and where in it."""
        while (home := self.homes.get(value)) is not None:
            value, offset = home[0], offset + home[1]
        return value, offset

    def rows_of(self, value: Value) -> Destination:
        """Where a float32 value lies, be it spaced or not."""
        return self.spaced.get(value) or Destination.of(value)

    def alias(self, value: Value, source: Value, offset: Length = 0) -> None:
        """Say that `value` is the bytes of `source` from `offset` on. It copies only if the caller needs both."""
        assert source not in self.spaced
        if value not in self.arrays and value not in self.homes:
            self.homes[value] = (source, offset)
            return
        buffer, start = self.locate(source, offset)
        is_in_arena = buffer.data is None and buffer not in self.arrays and buffer not in self.tables
        if value in self.arrays and is_in_arena and same(buffer.nbytes, value.nbytes):
            self.arrays[buffer] = self.arrays[value]
        else:
            self.step("copy", source=(buffer, start), target=value, bytes=value.nbytes)

    def may_overwrite(self, result: Value, operand: Value) -> None:
        """Say that the latest step reads each element of `operand` once, before it writes that element of `result`."""
        self.overwritten[result] = operand

    def work_in_place(self, node: Node) -> None:
        """Have a node's first input made in its result's memory, unless something else needs that input."""
        x = node.inputs[0]
        has_own_buffer = x in self.graph.producers and x not in self.arrays and x not in self.homes
        if has_own_buffer and self.graph.sole_consumer(x) is node:
            self.homes[x] = (node.output, 0)

    def lower(self, node: Node) -> None:
        """Add the steps of a node, which a lowering may have made up."""
        rule = rule_for(node)
        assert rule, f"no rule lowers {node.kind}"
        rule.lower(self, node)
