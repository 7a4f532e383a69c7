"""Conversions between element types."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, OBJECT, bounds, is_float
from ferrule.ops import Tensor
from ferrule.readers.onnx.dtypes import dtype_of
from ferrule.readers.onnx.table import operator


def convert(x: Tensor, dtype: np.dtype, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if x.dtype == dtype:
        return x
    if OBJECT in (x.dtype, dtype):
        return ops.host(lambda array: [_convert_text(array, dtype)], [x], [(dtype, x.shape)])[0]
    if dtype.itemsize > 1 or not is_float(dtype):
        return x.astype(dtype)
    x = x if x.dtype == np.float64 else x.astype(FLOAT32)
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(x.astype(FLOAT32), saturate, round_mode).astype(dtype)
    return (ops.clip(x, *bounds(dtype)) if saturate else x).astype(dtype)


def _convert_text(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype != OBJECT:
        parse = int if dtype.kind in "iu" else float
        return np.array([*map(parse, array.flat)]).astype(dtype).reshape(array.shape)
    special = {"nan": "NaN", "inf": "INF", "-inf": "-INF", "True": "1", "False": "0"}
    texts = (f"{float(number):.8g}" if is_float(array.dtype) else str(number) for number in array.flat)
    return np.array([special.get(text, text) for text in texts], OBJECT).reshape(array.shape)


def _power_of_two(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    """The magnitude of x, rounded to a power of two by carrying into the exponent and clearing the fraction."""
    fraction = 2**23 - 1
    carry = ops.choice({"up": fraction, "nearest": 2**22, "down": 0}, round_mode, "round_mode")
    bits = ops.elementwise("bitcast", abs(x), dtype=np.dtype(np.uint32))
    rounded = ops.elementwise("bitcast", (bits + carry) & (2**31 - 1 - fraction), dtype=FLOAT32)
    if saturate:
        rounded = ops.clip(rounded, 2.0**-127, 2.0**127)
    return ops.where(ops.elementwise("isnan", x), x, rounded)


@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, dtype_of(to), saturate, round_mode)


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, like.dtype, saturate, round_mode)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    return ops.elementwise("bitcast", x, dtype=dtype_of(to))
