"""Reads .mnn files."""

from ferrule.readers.mnn.model import read
from ferrule.readers.mnn.operators import OPERATORS

__all__ = ["OPERATORS", "read"]
