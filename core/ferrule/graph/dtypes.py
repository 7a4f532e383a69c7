"""Questions about dtypes that hold for numpy's own and for those of ml_dtypes, without importing it."""

from __future__ import annotations

from typing import Any

import numpy as np

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
OBJECT = np.dtype(object)


def is_native(dtype: np.dtype) -> bool:
    return dtype.isbuiltin == 1


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" if is_native(dtype) else "float" in dtype.name


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" if is_native(dtype) else "int" in dtype.name


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def bounds(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and the highest finite value."""
    info: Any
    if is_native(dtype):
        info = np.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
    else:
        import ml_dtypes

        info = ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)
    return (float(info.min), float(info.max)) if is_float(dtype) else (int(info.min), int(info.max))
