"""ONNX's element types."""

from __future__ import annotations

import numpy as np

from ferrule.kinds.base import check
from ferrule.readers.dtypes import narrow_dtype

_NUMPY = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
}
_ML_DTYPES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
#: The types that a file packs more tightly than one to a byte, and their widths in bits.
PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}


def dtype_of(code: int) -> np.dtype:
    if code in _NUMPY:
        return np.dtype(_NUMPY[code])
    check(code in _ML_DTYPES, "{!r} is not an element type that Ferrule knows", code)
    return narrow_dtype(_ML_DTYPES[code])


def code_of(dtype: np.dtype) -> int:
    return next(code for code, name in (_NUMPY | _ML_DTYPES).items() if name == dtype.name)
