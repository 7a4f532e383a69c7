"""Operands that are made only when their case runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_random = np.random.default_rng(0)


class Operand(NamedTuple):
    make: Callable[[], np.ndarray]
    is_fed: bool = True


def reals(*shape: int, low: float = -2, high: float = 2, dtype: Any = np.float32) -> Operand:
    return Operand(lambda: (_random.random(shape, np.float32) * (high - low) + low).astype(dtype, copy=False))


def shares(*shape: int) -> Operand:
    return reals(*shape, low=0.01, high=0.99)


def whole(*shape: int, high: int, low: int = 0, dtype: Any = np.int64) -> Operand:
    return Operand(lambda: _random.integers(low, high, shape, dtype))


def flags(*shape: int, share: float = 0.5) -> Operand:
    return Operand(lambda: _random.random(shape, np.float32) < share)


def boxes(*shape: int, side: float) -> Operand:
    """Two corners for each, in a square picture."""

    def make() -> np.ndarray:
        corners = _random.random((*shape, 2), np.float32) * 0.7
        return np.concatenate([corners, corners + 0.05 + _random.random((*shape, 2), np.float32) / 4], -1) * side

    return Operand(make)


def word(number: int) -> str:
    return f"Word{number}"


def words(*shape: int, kinds: int, length: int = 1) -> Operand:
    """Texts of `length` words each."""

    def make() -> np.ndarray:
        rows = _random.integers(0, kinds, (math.prod(shape), length)).tolist()
        return np.array([" ".join(map(word, row)) for row in rows], object).reshape(shape)

    return Operand(make)


def fixed(operand: Operand) -> Operand:
    return operand._replace(is_fed=False)


def weights(*shape: int) -> Operand:
    bound = math.prod(shape[1:]) ** -0.5
    return fixed(reals(*shape, low=-bound, high=bound))
