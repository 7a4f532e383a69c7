"""The points at which a run waits for computed values, and what it reads there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ferrule.graph.ir import Value
from ferrule.graph.symbolic import FLOAT_STEPS

Reading = Literal["exactly", "contents", "shapes", "nothing"]
Results = Sequence[np.ndarray]


@dataclass(eq=False, repr=False)
class Barrier:
    """A point at which a run must look at computed values before it can plan what follows.

    What it reads has two parts: a structure, which must be what the trace saw, and numbers for new symbols.
    """

    values: Sequence[Value]
    reading: Reading
    structure: Any


def read_barrier(reading: Reading, arrays: Results) -> tuple[Any, tuple[int, ...]]:
    if reading == "nothing":
        return None, ()
    if reading == "shapes":
        structure = []
        sizes: tuple[int, ...] = ()
        for array in arrays:
            structure.append((array.dtype, array.ndim))
            sizes += array.shape
        return structure, sizes
    (array,) = arrays
    if reading == "contents" and array.dtype.kind == "f":
        return None, tuple(
            int(number * FLOAT_STEPS) if math.isfinite(number) else 0 for number in array.ravel().tolist()
        )
    if reading == "contents":
        return None, tuple(map(int, array.flat))
    return array.tolist() if array.dtype.hasobject else array.tobytes(), ()
