"""Makes equal weights of different traces one object, so that backends pack each once, and keeps them in a file."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ferrule.graph.ir import Graph, Value
from ferrule.graph.mapped import drop_pages
from ferrule.system.spill import Spill, is_worth_moving

_SMALLEST = 1024  # bytes; below this, sharing saves less than it costs
_SAMPLES = 16


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    if a.__array_interface__ == b.__array_interface__:
        return True
    bits = f"u{a.itemsize}"
    return np.array_equal(a.view(bits), b.view(bits))


class SharedConstants:
    def __init__(self, folders: Sequence[Path | None]) -> None:
        self._folders = folders
        self._by_sample: weakref.WeakValueDictionary[tuple[Any, ...], Value] = weakref.WeakValueDictionary()
        #: Those that a backend may have seen, and so must not move.
        self._settled: weakref.WeakSet[Value] = weakref.WeakSet()

    def share(self, graph: Graph) -> None:
        for node in graph.nodes:
            node.inputs = tuple(map(self._shared, node.inputs))
        constants = dict.fromkeys(value for node in graph.nodes for value in node.inputs if value.data is not None)
        self._spill([value for value in constants if value not in self._settled])
        self._settled.update(constants)

    def adopt(self, graph: Graph) -> None:
        """Offer the constants of a graph that was stored to the traces that follow."""
        for value in {value for node in graph.nodes for value in node.inputs if value.data is not None}:
            self._shared(value)
            self._settled.add(value)

    def _spill(self, constants: list[Value]) -> None:
        """What passes have computed is needed again only when a backend packs it in another way."""
        total = sum(value.nbytes for value in constants if value.data is not None and is_worth_moving(value.data))
        with closing(Spill(self._folders)) as spill:
            for value in constants if spill.is_worthwhile(total) else ():
                assert value.data is not None
                value.data = spill.moved(value.data)

    def _shared(self, value: Value) -> Value:
        data = value.data
        if data is None or data.nbytes < _SMALLEST or data.dtype.hasobject or data.itemsize > 8:
            return value
        sample = data.flat[:: data.size // _SAMPLES + 1].tobytes()
        known = self._by_sample.setdefault((value.dtype, data.dtype, data.shape, sample), value)
        assert known.data is not None
        is_same = known is value or _same_bits(known.data, data)
        for compared in {known, value}:
            drop_pages(compared.data)
        return known if is_same else value
