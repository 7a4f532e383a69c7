"""What a model's node keeps from one trace to the next."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

Kept = TypeVar("Kept")

_places: ContextVar[Iterator[int]] = ContextVar("places")


@contextlib.contextmanager
def numbering_nodes() -> Iterator[None]:
    """Around the reading of a model, or of a function that it calls."""
    token = _places.set(itertools.count())
    try:
        yield
    finally:
        _places.reset(token)


class Memo:
    """Holds what is slow to build, such as a table."""

    __slots__ = ("_kept", "place")

    def __init__(self, place: Hashable = None) -> None:
        #: Tells the node from the others, and is the same whenever the model is read.
        self.place = next(_places.get()) if place is None else place
        self._kept: dict[Hashable, Any] = {}

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What `make` gave the first time that this key was asked for."""
        if key not in self._kept:
            self._kept.setdefault(key, make())  # the first of two threads wins
        return self._kept[key]
