"""Sizes that differ from plan to plan.

A `Free` is an int that remembers where it came from. Generators compute with it and format it like any other size,
and `Kernel` turns each one that reaches the source into an argument, so that the source suits every plan.
"""

from __future__ import annotations

import math
import re

#: How a formatted `Free` looks: its formula and its value.
MARK = re.compile(r"«([^=»]*)=(-?\d+)»")


class Free(int):
    formula: str
    #: A number that divides this one in every plan.
    factor: int

    def __new__(cls, value: int, formula: str, factor: int = 1) -> Free:
        made = super().__new__(cls, value)
        made.formula, made.factor = formula, factor
        return made

    def __format__(self, spec: str) -> str:
        return f"«{self.formula}={int(self)}»"

    def __str__(self) -> str:
        return format(self)

    def __add__(self, other: int) -> int:
        if is_fixed(other, 0):
            return self
        return Free(int(self) + int(other), _formula(self, "+", other), math.gcd(self.factor, factor_of(other)))

    def __mul__(self, other: int) -> int:
        if is_fixed(other, 0):
            return 0
        if is_fixed(other, 1):
            return self
        return Free(int(self) * int(other), _formula(self, "*", other), self.factor * factor_of(other))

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
        return Free(int(self) // int(other), _formula(self, "/", other), self.factor // other if exact else 1)


def _formula(left: Free, operator: str, right: int) -> str:
    return f"({left.formula}{operator}{right.formula if isinstance(right, Free) else right})"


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
