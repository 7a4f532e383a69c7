"""The .tnnmodel file: the arrays of each layer that has some, and then constants by name.

An entry does not give its length. Its layer's type says what it holds, so even types that Ferrule lacks are here.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from ferrule.graph.dtypes import INT32, bounds
from ferrule.ops import check
from ferrule.readers.dtypes import narrow_dtype
from ferrule.readers.files import Contents
from ferrule.readers.limits import MAX_RANK, check_declared_shape
from ferrule.readers.text import text_of
from ferrule.readers.tnn.stored import DTYPES, INT8, VERSION_1, VERSION_2, Stored

#: A layer's arrays by their roles. An empty array is left out.
Entry = dict[str, Stored]

_STORED_TYPES = {0: "<f4", 1: "<f2", 2: "i1", 3: "<i4", 5: "<i8", 6: "<u4"}
_BFLOAT16 = 4


@dataclass
class Weights:
    entries: dict[str, Entry] = field(default_factory=dict)
    constants: dict[str, Stored] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(
            each.values.nbytes for arrays in (self.constants, *self.entries.values()) for each in arrays.values()
        )


class _Stream:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self.offset = 0

    @property
    def left(self) -> int:
        return self._contents.size - self.offset

    def _advance(self, length: int) -> int:
        check(0 <= length <= self.left, "it needs {} bytes at {}, and {} are left", length, self.offset, self.left)
        self.offset += length
        return self.offset - length

    def integer(self, length: int = 4, signed: bool = True) -> int:
        return int.from_bytes(self._contents.read(self._advance(length), length), "little", signed=signed)

    def count(self) -> int:
        count = self.integer()
        check(0 <= count <= self.left, "it cannot hold {} of anything at {}", count, self.offset)
        return count

    def text(self) -> str:
        length = self.integer()
        return text_of(self._contents.read(self._advance(length), length))

    def array(self) -> Stored:
        start, version, number, length = self.offset, self.integer(signed=False), self.integer(), self.integer()
        check(version in (VERSION_1, VERSION_2) and number in DTYPES, "no array starts at {}", start)
        dtype = narrow_dtype("bfloat16") if number == _BFLOAT16 else np.dtype(_STORED_TYPES[number])
        if not length:
            return Stored(np.empty(0, dtype), (), DTYPES[number])
        rank = self.count() if version == VERSION_2 else 0
        check(rank <= MAX_RANK and length % dtype.itemsize == 0, "the sizes of the array at {} are wrong", start)
        shape = tuple(self.integer() for _ in range(rank))
        check_declared_shape(shape)
        values = self._contents.part(self._advance(length), length).view(dtype)
        if dtype.itemsize == 8:
            values = values.clip(*bounds(INT32)).astype(INT32)
        return Stored(values, shape, DTYPES[number])

    def arrays(self, *roles: str) -> Entry:
        return {role: self.array() for role in roles}


def _steps(stream: _Stream) -> Entry:
    """Older files have no zero points."""
    first = stream.array()
    return {"zero_point": first, "scale": stream.array()} if first.dtype == INT8 else {"scale": first}


def _convolution(stream: _Stream) -> Entry:
    stream.text()
    entry = stream.arrays("weights", "bias") if stream.integer() else stream.arrays("weights")
    return entry | _steps(stream) if entry["weights"].dtype == INT8 else entry


def _inner_product(stream: _Stream) -> Entry:
    stream.text()
    entry = stream.arrays("weights", "bias")
    return entry | _steps(stream) if entry["weights"].dtype == INT8 else entry


def _named(stream: _Stream) -> Entry:
    stream.text()
    return stream.arrays("weights")


def _matrix(stream: _Stream) -> Entry:
    entry = stream.arrays("weights")
    return entry | stream.arrays("scale") if entry["weights"].dtype == INT8 else entry


def _gather(stream: _Stream) -> Entry:
    entry = {role: stream.array() for role in ("weights", "indices") if stream.integer() == 1}
    return entry | stream.arrays("scale") if "weights" in entry and entry["weights"].dtype == INT8 else entry


def _scatter(stream: _Stream) -> Entry:
    return {role: stream.array() for role in ("indices", "updates") if stream.integer(1)}


def _single(stream: _Stream) -> Entry:
    return stream.arrays("weights")


def _affine(stream: _Stream) -> Entry:
    return stream.arrays("weights", "bias")


#: The number that the oldest files give in place of each type's name, and how its entry is read.
_LAYOUTS: dict[str, tuple[int, Callable[[_Stream], Entry]]] = {
    "Add": (38, _single),
    "And": (332, _single),
    "BatchNormCxx": (2, _affine),
    "BatchNormalization": (2, _affine),
    "BiasAdd": (54, _single),
    "BlobScale": (600, lambda stream: _steps(stream) | stream.arrays("bias")),
    "Const": (100, _single),
    "ConstantOfShape": (308, _single),
    "Convolution": (1, _convolution),
    "Convolution1D": (203, _convolution),
    "Convolution3D": (201, _convolution),
    "Deconvolution": (22, _convolution),
    "DetectionPostProcess": (197, _named),
    "Div": (175, _single),
    "Equal": (324, _single),
    "Gather": (104, _gather),
    "Greater": (333, _single),
    "HDRGuide": (302, lambda stream: stream.arrays("colors", "color_bias", "shifts", "slopes", "weights", "bias")),
    "InnerProduct": (19, _inner_product),
    "InstBatchNormCxx": (43, _affine),
    "Less": (334, _single),
    "MatMul": (105, _matrix),
    "Maximum": (137, _single),
    "Minimum": (140, _single),
    "Mul": (42, _single),
    "PReLU": (35, _named),
    "Scale": (16, _convolution),
    "Scatter": (336, _scatter),
    "ScatterND": (305, _scatter),
    "SquaredDifference": (198, _single),
    "Sub": (108, _single),
}
_BY_NUMBER = dict(_LAYOUTS.values())


def plain_type(operator: str) -> str:
    return operator.removeprefix("DynamicRange").removeprefix("Quantized")


def _entry(stream: _Stream, operators: Collection[str]) -> tuple[str, Entry]:
    start, number, word = stream.offset, stream.integer(), stream.text()
    if plain_type(word) in _LAYOUTS:
        return stream.text(), _LAYOUTS[plain_type(word)][1](stream)
    if word in operators:
        return stream.text(), {}
    check(number in _BY_NUMBER, "the entry at {} is for {!r}, which is no type of layer with weights", start, word)
    return word, _BY_NUMBER[number](stream)


def read_weights(contents: Contents, operators: Collection[str]) -> Weights:
    """`operators` are the types of the graph's layers."""
    stream, weights = _Stream(contents), Weights()
    if stream.integer(signed=False) not in (VERSION_1, VERSION_2):
        stream.offset = 0  # the oldest files have no mark
    for _ in range(stream.count()):
        name, entry = _entry(stream, operators)
        weights.entries[name] = {role: stored for role, stored in entry.items() if stored.values.size}
    if stream.left >= 4:
        stream.integer()
        for _ in range(stream.count()):
            name = stream.text()
            weights.constants[name] = stream.array()
    return weights
