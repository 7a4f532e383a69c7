"""Tensors that follow from sizes, such as the positions along a free axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ferrule.graph.ir import Value
from ferrule.graph.symbolic import Sizes


class Derived(NamedTuple):
    """A tensor that depends on sizes alone. It is computed once for each plan, and fed like an input."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def compute(self, value: Value, sizes: Sizes) -> np.ndarray:
        array = np.asarray(self.function(*sizes.of(self.arguments)), value.dtype, order="C")
        return array.reshape(sizes.of(value.shape))
