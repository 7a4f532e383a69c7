"""The caches of a model that generates, kept from one run to the next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.compiler.arrays import on_host
from ferrule.errors import InputError
from ferrule.graph.dtypes import FLOAT32
from ferrule.kinds.base import with_size
from ferrule.records import StepTime
from ferrule.runtime.runner import Runner

_LEAST_CAPACITY = 256
#: Small caches share blocks, for which numpy asks for huge pages: attention reads those a quarter faster. They grow a
#: block at a time, so that the old ones are not all held too.
_BLOCK_BYTES = 2**24


def _grown(caches: Sequence[Any], capacity: int) -> list[np.ndarray]:
    shapes = [with_size(cache.shape, 2, capacity) for cache in caches]
    rest, grown = np.zeros(sum(map(math.prod, shapes)), FLOAT32), []
    for cache, shape in zip(caches, shapes):
        piece, rest = np.split(rest, [math.prod(shape)])
        grown.append(piece.reshape(shape))
        grown[-1][:, :, : cache.shape[2]] = on_host(cache)
    return grown


class State:
    """For a function that takes `(*inputs, *caches)` and gives `(*outputs, *caches)`. It serves one thread at a time.

    A cache is [batch, heads, capacity, depth], with a free capacity. One that only a `cache_write` reads is written in
    place, and stays on its device, if that `keeps_state`. Any other is replaced by each run's result.
    """

    def __init__(self, runner: Runner, shapes: Sequence[tuple[int, int, int]], limit: int) -> None:
        """`shapes` has each cache's batch, heads and depth, and `limit` is the most entries that are ever held."""
        self._runner = runner
        self._shapes = shapes
        self._limit = limit
        self.clear()

    def clear(self) -> None:
        """Free the caches. To start again it is enough to run at an earlier position."""
        self.capacity = 0
        self.caches: list[Any] = [np.zeros((batch, heads, 0, depth), FLOAT32) for batch, heads, depth in self._shapes]

    @property
    def nbytes(self) -> int:
        return FLOAT32.itemsize * self.capacity * sum(batch * heads * depth for batch, heads, depth in self._shapes)

    def reserve(self, length: int) -> None:
        """Make room for this many entries. The capacity doubles, so that few sizes are planned and little is copied."""
        if length <= self.capacity:
            return
        if length > self._limit:
            raise InputError(f"{length} tokens are more than the {self._limit} that the cache may hold")
        capacity = min(max(1 << (length - 1).bit_length(), _LEAST_CAPACITY), self._limit)
        # If this is interrupted, the next call finishes it.
        capacity = max([capacity, *(cache.shape[2] for cache in self.caches)])
        self.capacity = 0
        largest = FLOAT32.itemsize * capacity * max(map(math.prod, self._shapes), default=1)
        together = max(_BLOCK_BYTES // largest, 1)
        for first in range(0, len(self.caches), together):
            self.caches[first : first + together] = _grown(self.caches[first : first + together], capacity)
        self.capacity = capacity

    def run(self, inputs: Sequence[Any], length: int, times: list[StepTime] | None = None) -> list[np.ndarray]:
        """The outputs without the caches. `length` is the number of entries up to the last that this run writes."""
        self.reserve(length)
        results = self._runner.run([*inputs, *self.caches], None, times, len(self.caches))
        count = len(results) - len(self.caches)
        self.caches = results[count:]
        return results[:count]
