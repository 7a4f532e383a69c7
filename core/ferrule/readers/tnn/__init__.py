"""Reads TNN models: a graph as text in a .tnnproto file, and its weights in a .tnnmodel file."""

from ferrule.readers.tnn.model import read
from ferrule.readers.tnn.operators import OPERATORS

__all__ = ["OPERATORS", "read"]
