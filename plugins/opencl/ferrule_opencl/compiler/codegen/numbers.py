"""The C types of dtypes, and the one function that writes numbers into source."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from ferrule.plugin import Sym

#: bool is 0 or 1. The two 16-bit floats are held as their bits, since only casts look inside them.
C_TYPES = {
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
    "float16": "ushort",
    "bfloat16": "ushort",
    "float32": "float",
    "float64": "double",
}
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
INT32 = np.dtype(np.int32)
INT8, UINT8 = BYTES = np.dtype(np.int8), np.dtype(np.uint8)


@cache
def has_c_type(dtype: np.dtype) -> bool:
    return dtype.name in C_TYPES


@cache
def c_type(dtype: np.dtype, width: int = 1) -> str:
    return C_TYPES[dtype.name] + (str(width) if width > 1 else "")


def is_c_float(dtype: np.dtype) -> bool:
    return c_type(dtype) in ("float", "double")


def literal(number: Any, dtype: np.dtype) -> str:
    """An exact C expression for a number as a `dtype`, in any locale."""
    ctype = c_type(dtype)
    if isinstance(number, Sym):
        number = int(number)
    if dtype.name in ("float16", "bfloat16"):
        return f"((ushort){int(np.array(number, dtype).view(np.uint16))})"
    if not is_c_float(dtype):
        if abs(int(number)) < 2**31:
            return f"(({ctype}){int(number)})"
        bits, suffix = (64, "UL") if dtype.itemsize == 8 else (32, "U")
        return f"(({ctype}){int(number) % 2**bits:#x}{suffix})"
    with np.errstate(over="ignore"):
        rounded = float(dtype.type(number))
    if math.isnan(rounded):
        return f"(({ctype})NAN)"
    if math.isinf(rounded):
        return f"(({ctype}){'-' if rounded < 0 else ''}INFINITY)"
    return f"({rounded.hex()}{'f' if ctype == 'float' else ''})"


def extreme(dtype: np.dtype, highest: bool) -> str:
    """The highest or the lowest value of a dtype."""
    if is_c_float(dtype):
        return literal(math.inf if highest else -math.inf, dtype)
    if dtype.kind == "b":
        return literal(highest, dtype)
    return literal(np.iinfo(dtype).max if highest else np.iinfo(dtype).min, dtype)


def lanes(vector: str, width: int) -> list[str]:
    """The elements of a vector variable."""
    return [vector] if width == 1 else [f"{vector}.s{lane:x}" for lane in range(width)]


def vector_of(elements: list[str], dtype: np.dtype) -> str:
    return elements[0] if len(elements) == 1 else f"({c_type(dtype, len(elements))})({', '.join(elements)})"
