"""Sizes that differ from run to run.

Generators compute with a `Sym` and format it as they do any other size, and `Kernel` turns each one that reaches the
source into an argument. Comparing one would narrow the range of sizes that the kernels serve, so generators ask only
what holds for every size: `same`, `is_fixed` and `divides`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ferrule.plugin import Sym, Symbols, factor_of, same

_MARK = re.compile(r"«(\d+)»")


class SizeMarks:
    """What stands for each `Sym` in a kernel's lines, until the kernel is complete and gives it a parameter."""

    def __init__(self) -> None:
        self._numbers: dict[Sym, int] = {}
        self._sizes: list[Sym] = []

    @contextmanager
    def spelling(self, symbols: Symbols) -> Iterator[None]:
        """Inside this, an f-string writes the mark of a `Sym`."""
        before, symbols.spelling = symbols.spelling, self._mark
        try:
            yield
        finally:
            symbols.spelling = before

    def _mark(self, size: Sym) -> str:
        if size not in self._numbers:
            self._numbers[size] = len(self._sizes)
            self._sizes.append(size)
        return f"«{self._numbers[size]}»"

    def replaced(self, text: str, name_of: Callable[[Any], str]) -> str:
        return _MARK.sub(lambda mark: name_of(self._sizes[int(mark[1])]), text)


def is_number(size: int) -> bool:
    """Whether a size is the same in every run."""
    return not isinstance(size, Sym)


def may_be_nonzero(sizes: Iterable[int]) -> bool:
    return not all(same(size, 0) for size in sizes)


def divides(divisor: int, *sizes: int) -> bool:
    """Whether the sizes are multiples of `divisor` in every run."""
    return all(factor_of(size) % divisor == 0 for size in sizes)


def fixed_or(size: int, typical: int) -> int:
    """A size to base a choice on. Were it to follow a free size, each process would build programs of its own."""
    return size if is_number(size) else typical


def ceil_div(size: int, divisor: int) -> int:
    return (size + (divisor - 1)) // divisor


def floor_power_of_two(number: int) -> int:
    return 1 << (max(int(number), 1).bit_length() - 1)


def ceil_power_of_two(number: int) -> int:
    return floor_power_of_two(2 * number - 1)
