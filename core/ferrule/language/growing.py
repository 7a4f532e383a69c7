"""The caches of a graph that appends to them, as optimum's exports do. Each run gives them anew, a little longer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.runtime.runner import Runner


class GrowingState:
    """It stands in for a `runtime.state.State`."""

    def __init__(self, runner: Runner, shapes: Sequence[tuple[int, int, int]]) -> None:
        self._runner = runner
        self._shapes = shapes
        self.clear()

    def clear(self) -> None:
        self.caches: list[Any] = [
            np.zeros((batch, heads, 0, depth), np.float32) for batch, heads, depth in self._shapes
        ]

    @property
    def nbytes(self) -> int:
        return sum(cache.nbytes for cache in self.caches)

    def reserve(self, length: int) -> None:
        """There is no room to make."""

    def run(self, inputs: Sequence[np.ndarray], length: int) -> list[np.ndarray]:
        """The first input has an item for each new entry."""
        position, caches = length - len(inputs[0]), self.caches
        if position < caches[0].shape[2]:
            caches = [cache[:, :, :position].copy() for cache in caches]
        results = self._runner.run([*inputs, *caches])
        self.caches = results[-len(caches) :]
        return results[: -len(caches)]
