"""TNN's layers. Importing a module here adds its functions to the table."""

from ferrule.readers.tnn.call import OPERATORS
from ferrule.readers.tnn.operators import detection, elementwise, images, layers, movement, products  # noqa: F401

__all__ = ["OPERATORS"]
