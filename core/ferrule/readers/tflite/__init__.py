"""Reads .tflite files."""

from ferrule.readers.tflite.model import read
from ferrule.readers.tflite.operators import OPERATORS

__all__ = ["OPERATORS", "read"]
