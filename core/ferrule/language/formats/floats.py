"""`weights=` for the formats that hold a graph: each product with a float matrix is quantised as it is traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.graph.dtypes import is_float
from ferrule.language.decoder.matrices import WeightMatrix
from ferrule.language.decoder.quantizing import DELICATE_BITS, quantized
from ferrule.ops import Tensor

_NARROWEST = 32


class QuantizedProducts:
    """A `Builder.replaces_product`. Traces share what it makes."""

    def __init__(self, bits: int, threads: int, vocabulary_size: int) -> None:
        self._bits = bits
        self._threads = threads
        self._vocabulary_size = vocabulary_size
        #: Each entry keeps its floats alive, so that no other array gets their address.
        self._made: dict[tuple[Any, ...], tuple[np.ndarray, WeightMatrix]] = {}

    def __call__(self, x: Tensor, weights: Tensor) -> Tensor | None:
        floats = weights.data
        if floats is None or floats.ndim != 2 or min(floats.shape) < _NARROWEST or not is_float(floats.dtype):
            return None
        key = (floats.ctypes.data, floats.shape, floats.strides)
        if key not in self._made:
            depth, rows = floats.shape
            bits = DELICATE_BITS if rows == self._vocabulary_size else self._bits
            matrix = WeightMatrix(str(floats.dtype), (rows, depth), floats.T)
            self._made[key] = floats, quantized(matrix, bits, self._threads)
        return self._made[key][1].times(x)
