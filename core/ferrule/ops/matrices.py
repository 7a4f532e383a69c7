"""Linear algebra on the last two axes. It runs on the host, in float64."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule.graph.ir import Shape
from ferrule.ops.host import host
from ferrule.ops.tensor import Tensor


def _solved(function: Callable[[np.ndarray], np.ndarray], x: Tensor, shape: Shape) -> Tensor:
    def solve(array: np.ndarray) -> list[np.ndarray]:
        return [function(array.astype(np.float64)).astype(array.dtype)]

    return host(solve, [x], [(x.dtype, shape)])[0]


def determinant(x: Tensor) -> Tensor:
    return _solved(np.linalg.det, x, x.shape[:-2])


def inverse(x: Tensor) -> Tensor:
    return _solved(np.linalg.inv, x, x.shape)
