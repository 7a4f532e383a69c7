"""Files of bare elements, as C's `fwrite` and numpy's `tofile` leave them."""

from __future__ import annotations

import math
import warnings
from pathlib import Path

import numpy as np

from ferrule.cli.display import shape_text
from ferrule.cli.inputs.shapes import Shape
from ferrule.errors import InputError

SUFFIXES = (".bin", ".raw")


def read_raw(file: Path, dtype: np.dtype, shape: Shape, tensor: str) -> np.ndarray:
    """In row-major order, and in the input's own dtype. The file's length may settle one free size."""
    free = sum(not isinstance(size, int) for size in shape)
    if free > 1:
        raise InputError(f"{file} does not say which shape {tensor!r} has within {shape_text(shape)}. Give --shape.")
    data = file.read_bytes()
    if data.startswith(b"\x93NUMPY"):
        raise InputError(f"{file} is in numpy's format, not raw. End its name in .npy.")
    unit = math.prod(size for size in shape if isinstance(size, int)) * dtype.itemsize
    fits = bool(data and unit) and len(data) % unit == 0 if free else len(data) == unit
    if not fits:
        raise InputError(
            f"{file} holds {len(data)} bytes, but {tensor!r} is {dtype} {shape_text(shape)} and needs "
            f"{'a multiple of ' * free}{unit}. A raw file holds just the elements. If it is text, end its name in .txt."
        )
    array = np.frombuffer(data, np.uint8) != 0 if dtype == np.bool_ else np.frombuffer(data, dtype)
    array = array.reshape([size if isinstance(size, int) else -1 for size in shape])
    is_batch = array.ndim > 1 and not isinstance(shape[0], int)
    if is_batch and len(array) > 1 and len(array) * dtype.itemsize in (2, 4, 8):
        warnings.warn(
            f"{file} is read as {dtype} {shape_text(array.shape)}. If it is one item in a wider dtype, convert it. "
            "If it is that batch, --shape says so.",
            stacklevel=1,
        )
    return array
