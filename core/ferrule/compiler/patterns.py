"""Which sizes of its inputs a new trace takes as given, and which become symbols."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

Declared = Sequence[int | str | None]

_MOST_TIGHT_PATTERNS = 8


class FreeSize(NamedTuple):
    """Axes with the same `number` share a symbol."""

    number: int
    may_be_zero: bool


class Pattern(NamedTuple):
    """A row for each input. Unless `is_loose`, sizes of 0 and 1 are given: fewer nodes are then needed."""

    rows: tuple[tuple[int | FreeSize, ...], ...]
    is_loose: bool
    #: As the builder's.
    defers_branches: bool


class Patterns:
    """The first few patterns are tight. After those, many inputs that each may be 0 or 1 long would need too many."""

    def __init__(self, declared: Sequence[Declared | None]) -> None:
        #: Set once the data have taken so many ways through the model that a trace for each will not do.
        self.defers_branches = False
        self._declared = declared
        self._seen: dict[int, Declared] = {}
        self._tight: set[Pattern] = set()
        self._were_zero: set[tuple[int, int]] = set()

    def of(self, inputs: Sequence[Any]) -> Pattern:
        declared = [self._free(index, array) for index, array in enumerate(inputs)]
        for index, array in enumerate(inputs):
            self._were_zero.update((index, axis) for axis, size in enumerate(array.shape) if size == 0)
        tight = self._pattern(inputs, declared, is_loose=False)
        if len(self._tight) < _MOST_TIGHT_PATTERNS:
            self._tight.add(tight)
        return tight if tight in self._tight else self._pattern(inputs, declared, is_loose=True)

    def _free(self, index: int, array: Any) -> Declared:
        declared = self._declared[index] if index < len(self._declared) else None
        if declared is not None:
            return declared
        seen = self._seen.get(index, array.shape)
        seen = seen if len(seen) == len(array.shape) else array.shape
        self._seen[index] = [size if size == earlier else None for size, earlier in zip(array.shape, seen)]
        return self._seen[index]

    def _pattern(self, inputs: Sequence[Any], declared: Sequence[Declared], is_loose: bool) -> Pattern:
        free: dict[Any, FreeSize] = {}

        def entry(index: int, axis: int, name: int | str | None) -> int | FreeSize:
            shape = inputs[index].shape
            if isinstance(name, int) or (not is_loose and (shape[axis] == 1 or 0 in shape)):
                return shape[axis]
            size = FreeSize(len(free), is_loose and (index, axis) in self._were_zero)
            return free.setdefault((index, axis) if name is None else (name, shape[axis]), size)

        rows = [
            tuple(entry(index, axis, name) for axis, name in enumerate(names[: len(inputs[index].shape)]))
            for index, names in enumerate(declared)
        ]
        return Pattern(tuple(rows), is_loose, self.defers_branches)
