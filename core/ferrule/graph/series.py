"""The numbers that a seeded random operator gives, run after run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Series:
    """Calling it gives the generator for one draw. A stored series begins anew."""

    def __init__(self, seeded: Callable[[Any], Any], seed: Any) -> None:
        self._seeded, self._seed = seeded, seed
        self._generator = seeded(seed)
        self.draws = 0

    def __call__(self) -> Any:
        self.draws += 1
        return self._generator

    def __reduce__(self) -> tuple[Any, ...]:
        return Series, (self._seeded, self._seed)
