"""Pickles objects so that their arrays come back as views of the stored bytes, each stretch of memory stored once."""

from __future__ import annotations

import bisect
import io
import os
import pickle
import weakref
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np

from ferrule.graph.mapped import span_of
from ferrule.interruptions import is_interruption
from ferrule.runtime.warm_start import LENGTH_BYTES, NAME_BYTES, Base, Stretch, stored_array

_Span = tuple[int, int]

_ALIGNMENT = 64
_LARGEST_PART = 2**23


class _Pickler(cloudpickle.Pickler):
    """cloudpickle, because the function of a `host` node is mostly a closure."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[np.ndarray] = []

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, np.ndarray) and item.size and not item.dtype.hasobject:
            self.arrays.append(item)
            return stored_array, (len(self.arrays) - 1,)
        if type(item).__module__.startswith("numpy.random"):
            raise pickle.PicklingError("a seeded series must begin anew in each session")
        return super().reducer_override(item)


class _Memory:
    """Shows numpy a stretch of memory that some arrays cover, and keeps those alive."""

    def __init__(self, start: int, end: int, arrays: list[np.ndarray]) -> None:
        self.__array_interface__ = {"data": (start, True), "shape": (end - start,), "typestr": "|u1", "version": 3}
        self.base = arrays[0]
        self._arrays = arrays


class Archive:
    """An object's pickle, and the arrays in it. Those must never change."""

    def __init__(self, pickled: bytes, arrays: list[np.ndarray]) -> None:
        self._pickled, self._arrays = pickled, arrays
        self._spans = [*map(span_of, arrays)]

    @classmethod
    def of(cls, item: Any) -> Archive | None:
        """None if the item holds what only this process can have, such as a lock or a generator, or if it changes."""
        stream = io.BytesIO()
        pickler = _Pickler(stream)
        try:
            pickler.dump(item)
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
            if is_interruption(error):
                raise
            return None
        return cls(stream.getvalue(), pickler.arrays)

    def laid_out(self, base: Base | None) -> tuple[list[Any], Base]:
        """The parts of an entry without what `base` has, and where it has what. They show the arrays' own memory."""
        arrays, spans = self._arrays, self._spans
        offsets = [None if base is None else _offset_in(base, *span) for span in spans]
        in_base = [offset is not None for offset in offsets]
        parts: list[Any] = []
        written, size = [], 0
        for start, end, places in _stretches([(span, at) for at, span in enumerate(spans) if not in_base[at]]):
            if any(spans[place][0] != start for place in places):  # a kernel may count on one being aligned
                parts.append(bytes(start % _ALIGNMENT))
                size += len(parts[-1])
            for place in places:
                offset = offsets[place] = size + spans[place][0] - start
                written.append(Stretch(*spans[place], offset, weakref.ref(arrays[place])))
            stretch = np.asarray(_Memory(start, end, [arrays[place] for place in places]))
            parts += [stretch[at : at + _LARGEST_PART] for at in range(0, len(stretch), _LARGEST_PART)]
            parts.append(bytes(-(size + len(stretch)) % _ALIGNMENT))
            size += len(stretch) + len(parts[-1])
        table = [*map(_row, arrays, spans, in_base, offsets)]
        index, name = pickle.dumps((table, self._pickled), pickle.HIGHEST_PROTOCOL), os.urandom(NAME_BYTES)
        parts += [index, len(index).to_bytes(LENGTH_BYTES, "little"), name]
        return parts, Base(name, size + len(index), written)


def _row(array: np.ndarray, span: _Span, in_base: bool, offset: Any) -> tuple[Any, ...]:
    before_first = array.__array_interface__["data"][0] - span[0]  # with negative strides
    return array.shape, array.dtype, in_base, offset + before_first, array.strides


def _offset_in(base: Base, start: int, end: int) -> int | None:
    """Where an entry has this memory already, and as well aligned."""
    place = bisect.bisect_right(base.stretches, start, key=lambda stretch: stretch.start)
    if not place or end > (stretch := base.stretches[place - 1]).end or stretch.owner() is None:
        return None
    offset = stretch.offset + start - stretch.start
    return offset if offset % _ALIGNMENT in (0, start % _ALIGNMENT) else None


def _stretches(spans: list[tuple[_Span, int]]) -> Iterator[tuple[int, int, list[int]]]:
    """Arrays that overlap share one."""
    start = end = 0
    places: list[int] = []
    for (first, last), place in sorted(spans):
        if first >= end:
            if places:
                yield start, end, places
            start, places = first, []
        end = max(end, last)
        places.append(place)
    if places:
        yield start, end, places
