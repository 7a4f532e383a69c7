"""Turns a draft into a listing: it numbers what the steps point to, and writes the tape that gives their sizes."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from ferrule.plugin import Symbols, Tape, Value, same
from ferrule_cpu.draft import Draft
from ferrule_cpu.listing import Listing, records
from ferrule_cpu.native import enum

_OPERATIONS = {
    operator.add: "TAPE_ADD",
    operator.mul: "TAPE_MUL",
    operator.floordiv: "TAPE_DIVIDE",
    min: "TAPE_MIN",
    max: "TAPE_MAX",
    operator.eq: "TAPE_EQUAL",
    operator.lt: "TAPE_LESS",
    operator.le: "TAPE_AT_MOST",
}
#: The kinds of base, in the order in which `struct link` counts them.
_FUNCTION, _CONSTANT, _ARRAY, _BUFFER = range(4)


class _Bases:
    """What the steps point to, each with a number among its kind."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.functions: dict[str, int] = {}
        self.constants: list[np.ndarray] = []
        self.buffers: dict[Value, int] = {}
        self._constant_numbers: dict[Hashable, int] = {}

    def find(self, target: Any) -> tuple[int, int]:
        if isinstance(target, str):
            return _FUNCTION, self.functions.setdefault(target, len(self.functions))
        if isinstance(target, Value):
            assert target not in self._draft.spaced, "a step takes a spaced value for one with a buffer"
            if target in self._draft.arrays:
                return _ARRAY, self._draft.arrays[target]
            if target.data is None:
                return _BUFFER, self.buffers.setdefault(target, len(self.buffers))
            target = self._draft.constant(target)
        number = self._constant_numbers.setdefault(id(target), len(self.constants))
        if number == len(self.constants):
            self.constants.append(target)
        return _CONSTANT, number


def _link_pointers(draft: Draft, bases: _Bases, array_count: int) -> np.ndarray:
    code, found = draft.code, []
    for position, target in sorted(code.pointers, key=operator.itemgetter(0)):
        if isinstance(target, Value) and target in draft.homes:
            target, offset = draft.locate(target, code.get(position))
            code.set(position, offset)
        found.append((position, *bases.find(target)))
    counts = [len(bases.functions), len(bases.constants), array_count]
    firsts = [sum(counts[:kind]) for kind in range(_BUFFER + 1)]
    links = [(position, firsts[kind] + number) for position, kind, number in found]
    return records("struct link", links, "position", "base")


def _add_buffers(draft: Draft, buffers: dict[Value, int]) -> None:
    for buffer in buffers:
        heir_of = -1
        if operand := draft.overwritten.get(buffer):
            earlier = draft.locate(operand)[0]
            if same(earlier.nbytes, operand.nbytes) and earlier not in draft.tables:
                heir_of = buffers.get(earlier, -1)
        members = {"bytes": buffer.nbytes, "is_table": int(buffer in draft.tables), "heir_of": heir_of}
        draft.code.append("struct buffer", members)


def link(draft: Draft, symbols: Symbols) -> Listing:
    bases, array_count = _Bases(draft), len(draft.graph.inputs) + len(draft.graph.outputs)
    links = _link_pointers(draft, bases, array_count)
    _add_buffers(draft, bases.buffers)
    sizes = draft.code.symbols
    tape = Tape(symbols, sizes.values())
    codes = [enum(_OPERATIONS[operation]) for operation in Tape.OPERATIONS]
    instructions = [(codes[operation], left, right) for operation, left, right in tape.instructions]
    return Listing(
        words=np.array(draft.code.words, np.intp),
        labels=draft.labels,
        buffer_count=len(bases.buffers),
        links=links,
        functions=list(bases.functions),
        constants=bases.constants,
        array_count=array_count,
        size_count=tape.free,
        numbers=np.array(tape.constants, np.int64),
        tape=records("struct tape_instruction", instructions, "operation", "left", "right"),
        guards=records("struct guard", tape.checks, "slot", "outcome"),
        patches=records("struct patch", list(zip(sizes, tape.results)), "position", "slot"),
        forms=draft.forms,
    )
