"""TFLite's operators. Importing a module here adds its functions to the table."""

from ferrule.readers.tflite.call import OPERATORS
from ferrule.readers.tflite.operators import (  # noqa: F401
    audio,
    control,
    detection,
    elementwise,
    generators,
    indexing,
    layers,
    mediapipe,
    movement,
    recurrent,
    reductions,
    resources,
)

__all__ = ["OPERATORS"]
