"""Makes equal weights of different traces one object, so that backends pack each once."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ferrule.graph.ir import Graph, Value

_SMALLEST = 1024  # bytes; below this, sharing saves less than it costs
_SAMPLES = 16


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    if a.__array_interface__ == b.__array_interface__:
        return True
    bits = f"u{a.itemsize}"
    return np.array_equal(a.view(bits), b.view(bits))


class SharedConstants:
    def __init__(self) -> None:
        self._by_sample: weakref.WeakValueDictionary[tuple[Any, ...], Value] = weakref.WeakValueDictionary()

    def share(self, graph: Graph) -> None:
        for node in graph.nodes:
            node.inputs = tuple(map(self._shared, node.inputs))

    def _shared(self, value: Value) -> Value:
        data = value.data
        if data is None or data.nbytes < _SMALLEST or data.dtype.hasobject or data.itemsize > 8:
            return value
        sample = data.flat[:: data.size // _SAMPLES + 1].tobytes()
        known = self._by_sample.setdefault((value.dtype, data.dtype, data.shape, sample), value)
        assert known.data is not None
        return known if known is value or _same_bits(known.data, data) else value
