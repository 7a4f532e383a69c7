"""Sizes that differ from plan to plan.

Generators compute with a `Free` and format it as they do any other size. `Kernel` turns each one that reaches the
source into an argument, so the source suits other plans too. All that is done with a graph's free sizes is recorded on
a `Tape`. Replaying it with another plan's sizes tells whether the generators would write the same kernels, and with
which arguments, in far less time than writing them takes.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

#: How a formatted `Free` looks. The number is its place on the tape.
MARK = re.compile(r"«(\d+)»")

Operation = Callable[[int, int], int]

# To a type checker it is an int. If it really were one, its value could be read without the tape knowing.
if TYPE_CHECKING:
    _Size = int
else:
    _Size = object


class Free(_Size):
    #: Makes numpy's integers leave arithmetic to this class.
    __array_ufunc__ = None

    def __init__(self, tape: Tape, value: int, factor: int) -> None:
        self.tape, self.place, self._value = tape, len(tape.sizes), value
        #: A number that divides this one in every plan.
        self.factor = factor

    def __format__(self, spec: str) -> str:
        return f"«{self.place}»"

    def __str__(self) -> str:
        return format(self)

    def __index__(self) -> int:
        """The value. Whatever is made from it suits only plans in which the value is the same."""
        self.tape.relied_on.add(self.place)
        return self._value

    def __add__(self, other: int) -> int:
        if is_fixed(other, 0):
            return self
        return self.tape.apply(operator.add, self, other, math.gcd(self.factor, factor_of(other)))

    def __mul__(self, other: int) -> int:
        if is_fixed(other, 0):
            return 0
        if is_fixed(other, 1):
            return self
        return self.tape.apply(operator.mul, self, other, self.factor * factor_of(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __floordiv__(self, other: int) -> int:
        if is_fixed(other, 1):
            return self
        exact = is_fixed(other) and self.factor % other == 0
        return self.tape.apply(operator.floordiv, self, other, self.factor // other if exact else 1)

    def __rfloordiv__(self, other: int) -> int:
        return self.tape.apply(operator.floordiv, other, self)

    def __mod__(self, other: int) -> int:
        return self.tape.apply(operator.mod, self, other)

    def __rmod__(self, other: int) -> int:
        return self.tape.apply(operator.mod, other, self)

    def _decide(self, comparison: Operation, other: Any) -> bool:
        """Only the answer is relied on, not the sizes."""
        return bool(int(self.tape.apply(comparison, self, other)))

    def __eq__(self, other: object) -> bool:
        return self._decide(operator.eq, other)

    def __lt__(self, other: int) -> bool:
        return self._decide(operator.lt, other)

    def __le__(self, other: int) -> bool:
        return self._decide(operator.le, other)

    def __gt__(self, other: int) -> bool:
        return not self <= other

    def __ge__(self, other: int) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(int(self))


class Sizes:
    """What the free sizes of a tape are in one plan."""

    def __init__(self, values: Sequence[int] = ()) -> None:
        self._values = values

    def of(self, size: int) -> int:
        return self._values[size.place] if isinstance(size, Free) else size

    def shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(self.of, shape))


class Tape:
    """The free sizes of one graph. Those that are given come first, and then those computed from them."""

    def __init__(self) -> None:
        self.sizes: list[Free] = []
        #: The value of each in the plan that the tape is recorded for.
        self.values: list[int] = []
        #: The places of those whose values were read.
        self.relied_on: set[int] = set()
        self._computations: list[tuple[Operation, int, int]] = []
        self._known: dict[tuple[Any, ...], Free] = {}

    def given(self, value: int) -> Free:
        assert not self._computations
        return self._append(value, 1)

    def apply(self, operation: Operation, left: int, right: int, factor: int = 1) -> Free:
        """The same computation gives the same `Free`, which a kernel then takes as one argument."""
        key = (operation, _identity(left), _identity(right))
        if key not in self._known:
            recorded = Sizes(self.values)
            self._known[key] = self._append(operation(recorded.of(left), recorded.of(right)), factor)
            self._computations.append((operation, left, right))
        return self._known[key]

    def _append(self, value: int, factor: int) -> Free:
        self.sizes.append(Free(self, int(value), factor))
        self.values.append(int(value))
        return self.sizes[-1]

    def replay(self, given: Sequence[int]) -> Sizes | None:
        """The sizes that follow from other given ones, or None if a value that was relied on is different."""
        values = list(given)
        sizes = Sizes(values)
        if any(values[place] != self.values[place] for place in self.relied_on if place < len(given)):
            return None
        for place, (operation, left, right) in enumerate(self._computations, len(given)):
            values.append(operation(sizes.of(left), sizes.of(right)))
            if place in self.relied_on and values[place] != self.values[place]:
                return None
        return sizes


def _identity(size: int) -> int | tuple[int]:
    return (size.place,) if isinstance(size, Free) else size


def is_fixed(size: int, equal_to: int | None = None) -> bool:
    """Whether a size is the same in every plan, and has the given value."""
    return not isinstance(size, Free) and (equal_to is None or size == equal_to)


def factor_of(size: int) -> int:
    return size.factor if isinstance(size, Free) else abs(size)


def divides(divisor: int, *sizes: int) -> bool:
    """Whether the sizes are multiples of `divisor` in every plan."""
    return all(factor_of(size) % divisor == 0 for size in sizes)


def fixed_or(size: int, typical: int) -> int:
    """A size to base a choice on. The choice must not follow a free size, or each plan would build a program."""
    return size if is_fixed(size) else typical


def ceil_div(size: int, divisor: int) -> int:
    return (size + (divisor - 1)) // divisor


def floor_power_of_two(number: int) -> int:
    return 1 << (max(int(number), 1).bit_length() - 1)


def ceil_power_of_two(number: int) -> int:
    return floor_power_of_two(2 * number - 1)
