"""What a name in a graph stands for while it is traced, when that is not a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule import ops
from ferrule.frozen import frozen
from ferrule.graph.dtypes import OBJECT
from ferrule.ops import Tensor


@frozen
class Boxed:
    """A sequence, a map or an optional that only a run knows. `tensor` holds it as `ops.box` does."""

    tensor: Tensor
    #: The type of a map's values, where the file declares it.
    map_values: np.dtype | None = None


#: A sequence whose length is known is a list of tensors. An optional is its element, or None.
Item = Tensor | list[Tensor] | Boxed | None


def boxing(function: Any, *inputs: Tensor) -> Boxed:
    """What `function` makes of the inputs' arrays in each run."""
    return Boxed(ops.host(lambda *arrays: [ops.box(function(*arrays))], inputs, [(OBJECT, ())])[0])


def as_tensor(item: Item) -> Tensor:
    return item if isinstance(item, Tensor) else boxed(item).tensor


def boxed(item: Item) -> Boxed:
    if isinstance(item, Boxed):
        return item
    if item is None:
        return Boxed(ops.tensor(ops.box(None)))
    # Copies, because a backend may reuse the memory of a host node's inputs.
    if isinstance(item, Tensor):
        return boxing(lambda array: array.copy(), item)
    return boxing(lambda *arrays: [array.copy() for array in arrays], *item)
