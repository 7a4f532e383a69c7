"""MNN's operators. Importing a module here adds its functions to the table."""

from ferrule.readers.mnn.call import OPERATORS
from ferrule.readers.mnn.operators import (  # noqa: F401
    arrays,
    attention,
    control,
    convolution,
    detection,
    elementwise,
    generators,
    images,
    indexing,
    layers,
    movement,
    quantization,
    reductions,
)

__all__ = ["OPERATORS"]
