"""What a model's node keeps from one trace to the next."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Kept = TypeVar("Kept")


class Memo:
    """Holds a random generator, whose series a new trace must not restart, or a table that is slow to build."""

    __slots__ = ("_kept",)

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What `make` gave the first time that this key was asked for."""
        if key not in self._kept:
            self._kept.setdefault(key, make())  # the first of two threads wins
        return self._kept[key]
