"""An array of the .tnnmodel file."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.ops import Tensor, check

#: The numbers that mark a file or an array. The second version adds the shapes of arrays and the types of inputs.
VERSION_1, VERSION_2 = 0xFABC0002, 0xFABC0004
INT8 = np.dtype(np.int8)
#: What each of TNN's types is computed in. It holds booleans as int8.
DTYPES: dict[int, np.dtype] = {0: FLOAT32, 1: FLOAT32, 2: INT8, 3: INT32, 4: FLOAT32, 5: INT32, 6: np.dtype(np.uint32)}


@dataclass(frozen=True, eq=False)
class Stored:
    """`values` are flat. `shape` is empty for a scalar, and wherever the file leaves it to the layer."""

    values: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype

    def flat(self) -> Tensor:
        return ops.tensor(self.values).astype(self.dtype)

    def tensor(self) -> Tensor:
        if not self.shape and self.values.size != 1:
            return self.flat()
        fits = math.prod(self.shape) == self.values.size
        check(fits, "its {} stored values do not have the shape {}", self.values.size, self.shape)
        return ops.tensor(self.values.reshape(self.shape)).astype(self.dtype)
