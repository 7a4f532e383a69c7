"""Symbolic sizes as a flat list of integer operations, which Python or C can run for each new set of sizes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ferrule.graph.symbolic import Guard, IntegerFunction, Monomial, Sym, Symbols

#: An instruction's first number is a place in this. Division rounds down, and a comparison gives 0 or 1.
OPERATIONS: tuple[IntegerFunction, ...] = (
    operator.add,
    operator.mul,
    operator.floordiv,
    min,
    max,
    operator.eq,
    operator.lt,
    operator.le,
)

_Operand = tuple[str, int]  # "free", "constant" or "step", and a place among those


class Tape:
    """Computes `sizes` from the free sizes of `symbols`, and tests guards: by default all that were recorded so far.

    It works on a row of slots: the `free` given sizes, then `constants`, then the result of each instruction. An
    instruction is an operation and two slots. The tape fails if a divisor is zero, or if a slot in `checks` does not
    hold the number beside it. `results` has the slot of each of `sizes`.
    """

    OPERATIONS = OPERATIONS

    def __init__(self, symbols: Symbols, sizes: Iterable[Any], guards: Iterable[Guard] | None = None) -> None:
        if guards is None:
            guards = [guard for stage in symbols.guards.values() for guard in stage.values()]
        recorder = _Recorder(symbols)
        checks = [(recorder.test(guard), int(guard.outcome)) for guard in guards]
        results = [*map(recorder.size, sizes)]
        self.free = recorder.free
        self.constants = list(recorder.constants)
        starts = {"free": 0, "constant": self.free, "step": self.free + len(self.constants)}

        def slot(operand: _Operand) -> int:
            return starts[operand[0]] + operand[1]

        self.instructions = [(OPERATIONS.index(op), slot(left), slot(right)) for op, left, right in recorder.steps]
        self.checks = [(slot(operand), outcome) for operand, outcome in checks]
        self.results = [*map(slot, results)]

    def evaluate(self, free: Sequence[int]) -> list[int] | None:
        """The sizes, or None if the tape fails. Free sizes after the last one that it reads are ignored."""
        slots = [*free[: self.free], *self.constants]
        try:
            for operation, left, right in self.instructions:
                slots.append(OPERATIONS[operation](slots[left], slots[right]))
        except ZeroDivisionError:
            return None
        for slot, outcome in self.checks:
            if slots[slot] != outcome:
                return None
        return [slots[slot] for slot in self.results]


class _Recorder:
    """Writes each distinct computation once."""

    def __init__(self, symbols: Symbols) -> None:
        self.free = 0
        self.constants: dict[int, _Operand] = {}
        self.steps: dict[tuple[IntegerFunction, _Operand, _Operand], _Operand] = {}
        self._atoms = symbols.atoms
        self._sizes: dict[Sym, _Operand] = {}
        self._monomials: dict[Monomial, _Operand] = {}

    def test(self, guard: Guard) -> _Operand:
        return self._step(guard.test, self.size(guard.value), self.size(0))

    def size(self, size: Any) -> _Operand:
        if not isinstance(size, Sym):
            return self.constants.setdefault(int(size), ("constant", len(self.constants)))
        if size not in self._sizes:
            # The constant term comes last, so that sizes which differ by it alone share the rest.
            first, *rest = (self._term(*term) for term in sorted(size.terms.items(), reverse=True))
            for term in rest:
                first = self._step(operator.add, first, term)
            self._sizes[size] = first
        return self._sizes[size]

    def _term(self, monomial: Monomial, factor: int) -> _Operand:
        if not monomial:
            return self.size(factor)
        product = self._monomial(monomial)
        return product if factor == 1 else self._step(operator.mul, product, self.size(factor))

    def _monomial(self, monomial: Monomial) -> _Operand:
        if monomial not in self._monomials:
            if len(monomial) == 1:
                product = self._atom(monomial[0])
            else:
                half = len(monomial) // 2
                product = self._step(operator.mul, self._monomial(monomial[:half]), self._monomial(monomial[half:]))
            self._monomials[monomial] = product
        return self._monomials[monomial]

    def _atom(self, number: int) -> _Operand:
        source = self._atoms[number].source
        if isinstance(source, int):
            self.free = max(self.free, source + 1)
            return "free", source
        operation, left, right = source
        return self._step(operation, self.size(left), self.size(right))

    def _step(self, operation: IntegerFunction, left: _Operand, right: _Operand) -> _Operand:
        return self.steps.setdefault((operation, left, right), ("step", len(self.steps)))
