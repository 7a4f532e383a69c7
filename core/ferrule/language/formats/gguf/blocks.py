"""GGUF's types of weights, and the rearranging of each into the graph's weights in blocks. No value changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.kinds.base import check
from ferrule.language.decoder.matrices import WeightMatrix
from ferrule.readers.dtypes import narrow_dtype

_Pieces = dict[str, np.ndarray]
_WEIGHTS_AT_ONCE = 2**19


def _fields(data: np.ndarray, bits: int, run: int) -> np.ndarray:
    """Each `run` of bytes holds several runs of values: the first in its lowest bits, and so on upward."""
    runs = data.reshape(len(data), -1, 1, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return (runs >> shifts & np.uint8(2**bits - 1)).reshape(len(data), -1)


def _has(blocks: np.ndarray, field: str) -> bool:
    return field in (blocks.dtype.names or ())


def _q4(blocks: np.ndarray) -> _Pieces:
    codes = _fields(blocks["low"], 4, 16)
    if _has(blocks, "high"):
        codes |= np.unpackbits(blocks["high"], axis=1, bitorder="little") << 4
    offsets = {"offsets": blocks["m"]} if _has(blocks, "m") else {}
    return {"codes": codes, "scales": blocks["d"], **offsets}


def _q8_0(blocks: np.ndarray) -> _Pieces:
    return {"codes": blocks["low"] ^ 0x80, "scales": blocks["d"]}


def _q2_k(blocks: np.ndarray) -> _Pieces:
    return {
        "codes": _fields(blocks["low"], 2, 32),
        "scales": blocks["scales"] & 15,
        "offsets": blocks["scales"] >> 4,
        "scale_factors": blocks["d"],
        "offset_factors": -blocks["m"],
    }


def _q3_k(blocks: np.ndarray) -> _Pieces:
    scales = _fields(blocks["scales"][:, :8], 4, 8) | _fields(blocks["scales"][:, 8:], 2, 4) << 4
    codes = _fields(blocks["low"], 2, 32) | _fields(blocks["high"], 1, 32) << 2
    return {"codes": codes, "scales": scales.view(np.int8) - 32, "scale_factors": blocks["d"]}


def _q4_k(blocks: np.ndarray) -> _Pieces:
    """Twelve bytes hold eight scales and eight offsets of 6 bits: four of each whole, and the rest in two parts."""
    scales, offsets, rest = np.split(blocks["scales"], 3, axis=1)
    codes = _fields(blocks["low"], 4, 32)
    if _has(blocks, "high"):
        codes |= _fields(blocks["high"], 1, 32) << 4
    return {
        "codes": codes,
        "scales": np.hstack([scales & 63, (rest & 15) | (scales >> 6 << 4)]),
        "offsets": np.hstack([offsets & 63, (rest >> 4) | (offsets >> 6 << 4)]),
        "scale_factors": blocks["d"],
        "offset_factors": -blocks["m"],
    }


def _q6_k(blocks: np.ndarray) -> _Pieces:
    codes = _fields(blocks["low"], 4, 64) | _fields(blocks["high"], 2, 32) << 4
    return {"codes": codes, "scales": blocks["scales"].view(np.int8), "scale_factors": blocks["d"]}


class _BlockType(NamedTuple):
    name: str
    #: The stored struct. `d` and `m` are halves, and each other field is that many bytes.
    struct: str
    unpack: Callable[[np.ndarray], _Pieces]
    bits: int
    block: int
    zero: int = 0
    group: int = 0

    @property
    def dtype(self) -> np.dtype:
        fields = (field.partition(":") for field in self.struct.split())
        return np.dtype([(name, "u1", int(size)) if size else (name, "<f2") for name, _, size in fields])

    @property
    def weights(self) -> int:
        return self.group or self.block


_FLOATS = {0: "float32", 1: "float16", 30: "bfloat16"}
_BLOCKS = {
    2: _BlockType("Q4_0", "d low:16", _q4, bits=4, block=32, zero=8),
    3: _BlockType("Q4_1", "d m low:16", _q4, bits=4, block=32),
    6: _BlockType("Q5_0", "d high:4 low:16", _q4, bits=5, block=32, zero=16),
    7: _BlockType("Q5_1", "d m high:4 low:16", _q4, bits=5, block=32),
    8: _BlockType("Q8_0", "d low:32", _q8_0, bits=8, block=32, zero=128),
    10: _BlockType("Q2_K", "scales:16 low:64 d m", _q2_k, bits=2, block=16, group=256),
    11: _BlockType("Q3_K", "high:32 low:64 scales:12 d", _q3_k, bits=3, block=16, zero=4, group=256),
    12: _BlockType("Q4_K", "d m scales:12 low:128", _q4_k, bits=4, block=32, group=256),
    13: _BlockType("Q5_K", "d m scales:12 high:32 low:128", _q4_k, bits=5, block=32, group=256),
    14: _BlockType("Q6_K", "low:128 high:64 scales:16 d", _q6_k, bits=6, block=16, zero=32, group=256),
}
_FROM_15_ON = "Q8_K IQ2_XXS IQ2_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M"
_OTHERS = {9: "Q8_1", **dict(enumerate(_FROM_15_ON.split(), 15)), 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4"}


def check_types(numbers: set[int]) -> None:
    if lacking := sorted(numbers - {*_FLOATS, *_BLOCKS}):
        names = ", ".join(_OTHERS.get(number, f"number {number}") for number in lacking)
        known = ", ".join(["F32", "F16", "BF16", *(kind.name for kind in _BLOCKS.values())])
        raise ModelError(f"it has weights of the type {names}, and Ferrule reads {known}. Choose a file of those types")


def _float_dtype(number: int) -> np.dtype:
    return narrow_dtype("bfloat16") if _FLOATS[number] == "bfloat16" else np.dtype(_FLOATS[number])


def row_bytes(number: int, depth: int) -> int:
    if number in _FLOATS:
        return depth * (4 if _FLOATS[number] == "float32" else 2)
    kind = _BLOCKS[number]
    check(depth % kind.weights == 0, "a row of {} weights is not made of {} blocks", depth, kind.name)
    return depth // kind.weights * kind.dtype.itemsize


def matrix_of(number: int, raw: np.ndarray, rows: int, depth: int) -> WeightMatrix:
    if number in _FLOATS:
        return WeightMatrix(_FLOATS[number], (rows, depth), raw.view(_float_dtype(number)).reshape(rows, depth))
    pieces: dict[str, Any] = {}
    kind, step = _BLOCKS[number], max(_WEIGHTS_AT_ONCE // depth, 1)
    stored = raw.view(kind.dtype).reshape(rows, -1)
    for start in range(0, rows, step):
        part = stored[start : start + step]
        found = {name: piece.reshape(len(part), -1) for name, piece in kind.unpack(part.reshape(-1)).items()}
        found["codes"] = ops.pack_codes(found["codes"], kind.bits)
        for name, piece in found.items():
            if name not in pieces:
                pieces[name] = np.empty((rows, piece.shape[1]), piece.dtype)
            pieces[name][start : start + step] = piece
    form: dict[str, Any] = {"bits": kind.bits, "block": kind.block, "zero": kind.zero, "group": kind.group}
    return WeightMatrix(kind.name, (rows, depth), ops.block_weights(**pieces, **form))
