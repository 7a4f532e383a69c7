"""Pickles objects so that their arrays come back as views of the stored bytes, each stretch of memory stored once."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np

from ferrule.graph.mapped import span_of
from ferrule.interruptions import is_interruption
from ferrule.runtime.warm_start import LENGTH_BYTES

_ALIGNMENT = 64
_LARGEST_PART = 2**23


class _Pickler(cloudpickle.Pickler):
    """cloudpickle, because the function of a `host` node is mostly a closure."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[np.ndarray] = []
        self._places: dict[int, int] = {}

    def reducer_override(self, item: Any) -> Any:
        if type(item).__module__.startswith("numpy.random"):
            raise pickle.PicklingError("a seeded series must begin anew in each session")
        return super().reducer_override(item)

    def persistent_id(self, item: Any) -> int | None:
        if not isinstance(item, np.ndarray) or item.dtype.hasobject or not item.size:
            return None
        if id(item) not in self._places:
            self._places[id(item)] = len(self.arrays)
            self.arrays.append(item)
        return self._places[id(item)]


class _Memory:
    """Shows numpy a stretch of memory that some arrays cover, and keeps those alive."""

    def __init__(self, start: int, end: int, arrays: list[np.ndarray]) -> None:
        self.__array_interface__ = {"data": (start, True), "shape": (end - start,), "typestr": "|u1", "version": 3}
        self.base = arrays[0]
        self._arrays = arrays


def archived(item: Any) -> list[Any] | None:
    """The parts that make up an archive, one after another. They show the arrays' own memory.

    None if the item holds what only this process can have, such as a lock or a random generator, or if it changes.
    """
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    try:
        pickler.dump(item)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        if is_interruption(error):
            raise
        return None
    arrays = pickler.arrays
    table: list[Any] = [None] * len(arrays)
    parts: list[Any] = []
    offset = 0
    for start, end, places in _stretches(arrays):
        if any(span_of(arrays[place])[0] != start for place in places):  # a kernel may count on one being aligned
            parts.append(bytes(start % _ALIGNMENT))
            offset += len(parts[-1])
        for place in places:
            array = arrays[place]
            first = array.__array_interface__["data"][0] - start
            table[place] = array.shape, array.dtype, offset + first, array.strides
        stretch = np.asarray(_Memory(start, end, [arrays[place] for place in places]))
        parts += [stretch[at : at + _LARGEST_PART] for at in range(0, len(stretch), _LARGEST_PART)]
        offset += len(stretch)
        parts.append(bytes(-offset % _ALIGNMENT))
        offset += len(parts[-1])
    index = pickle.dumps((table, stream.getvalue()), pickle.HIGHEST_PROTOCOL)
    return [*parts, index, len(index).to_bytes(LENGTH_BYTES, "little")]


def _stretches(arrays: list[np.ndarray]) -> Iterator[tuple[int, int, list[int]]]:
    """Arrays that overlap share one."""
    start = end = 0
    places: list[int] = []
    for (first, last), place in sorted((span_of(array), place) for place, array in enumerate(arrays)):
        if first >= end:
            if places:
                yield start, end, places
            start, places = first, []
        end = max(end, last)
        places.append(place)
    if places:
        yield start, end, places
