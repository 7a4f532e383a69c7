"""The bounds on a model, which the settings give and the builder keeps."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ferrule.errors import ModelError
from ferrule.frozen import frozen

if TYPE_CHECKING:
    import numpy as np


@frozen
class Limits:
    """What a model may ask for before it is refused."""

    tensor_bytes: int = 16 * 2**30
    nodes: int = 1_000_000
    nesting: int = 64
    loop_trips: int = 1_000_000
    barriers: int = 2000


#: For a builder that only rearranges or evaluates a graph that was within its limits.
UNLIMITED = Limits(tensor_bytes=2**64, nodes=2**64)


def check_tensor_bytes(dtype: np.dtype, shape: tuple[int, ...], limit: float) -> None:
    if math.prod(filter(None, shape)) * dtype.itemsize > limit:
        raise ModelError(
            f"a {dtype} tensor of shape {shape} is larger than the limit of {limit} bytes. "
            "Raise `tensor_bytes` under [limits] in the settings"
        )
