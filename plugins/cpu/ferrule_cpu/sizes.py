"""Questions about sizes that may be `Sym`s. They record as few guards as they can, so that a range stays wide."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrule.plugin import same

#: An int or a `Sym`.
Length = Any
Shape = Sequence[Length]


def divide_up(size: Length, divisor: int) -> Length:
    return (size + (divisor - 1)) // divisor


def round_up(size: Length, multiple: int) -> Length:
    return divide_up(size, multiple) * multiple


def are_ones(shape: Shape) -> bool:
    """Whether each size is 1 for every input."""
    return all(type(size) is int and size == 1 for size in shape)


def is_broadcast(own: Length, size: Length) -> bool:
    """Whether an operand's axis has to be repeated to reach `size`. Repeating it once counts."""
    return not same(own, size) and own == 1


def covers(own: Shape, shape: Shape) -> bool:
    """Whether an operand that broadcasts to `shape` has that shape already."""
    return own is shape or not any(map(is_broadcast, own, shape))


def around(shape: Shape, start: int, stop: int) -> tuple[Length, Length, Length]:
    """A shape as [outer, size, inner], where `size` covers the axes from `start` to `stop`."""
    return math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])
