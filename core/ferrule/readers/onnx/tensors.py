"""Turns a file's tensors into arrays, with every size checked against the data that is really there."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from ferrule.graph.dtypes import BOOL, OBJECT, is_integer
from ferrule.graph.limits import check_tensor_bytes
from ferrule.kinds.base import check
from ferrule.readers.limits import MAX_RANK
from ferrule.readers.onnx.dtypes import PACKED_BITS, dtype_of
from ferrule.readers.onnx.schema import MESSAGES
from ferrule.readers.origin import Origin
from ferrule.readers.text import text_of

_EXTERNAL = 1
_INTEGER = re.compile(r" *[-+]?\d{1,20} *")
# Where a tensor without raw bytes lists its values. Other types list their bit patterns in `int32_data`.
_LISTS = {
    "float32": ("float_data", np.float32),
    "complex64": ("float_data", np.float32),
    "float64": ("double_data", np.float64),
    "complex128": ("double_data", np.float64),
    "int64": ("int64_data", np.int64),
    "uint32": ("uint64_data", np.uint32),
    "uint64": ("uint64_data", np.uint64),
}


class TensorReader:
    def __init__(self, origin: Origin, max_bytes: int) -> None:
        self._origin = origin
        self.max_bytes = max_bytes
        self.bytes_read = 0

    def dense(self, proto: Any) -> np.ndarray:
        name, dtype = text_of(proto.name), dtype_of(proto.data_type)
        shape = self._shape(name, dtype, proto.dims)
        values = self._values(proto, dtype, math.prod(shape))
        problem = "tensor {!r} holds {} values, which do not fill its shape {}"
        check(values.size == math.prod(shape), problem, name, values.size, shape)
        self.bytes_read += values.nbytes
        values.flags.writeable = False
        return values.reshape(shape)

    def sparse(self, proto: Any) -> np.ndarray:
        name = text_of(proto.values.name)
        values, indices = self.dense(proto.values), self.dense(proto.indices)
        shape = self._shape(name, values.dtype, proto.dims)
        extent = shape if indices.ndim == 2 else (math.prod(shape),)
        fits = values.ndim == 1 and is_integer(indices.dtype) and indices.size == values.size * len(extent)
        check(fits, "the indices of sparse tensor {!r} do not fit its values", name)
        coordinates = indices.reshape(values.size, len(extent))
        check(((coordinates >= 0) & (coordinates < extent)).all(), "sparse tensor {!r} has an index outside it", name)
        check(extent, "sparse tensor {!r} has no axes", name)
        array = np.full(extent, "").astype(OBJECT) if values.dtype == OBJECT else np.zeros(extent, values.dtype)
        array[tuple(coordinates.T)] = values
        return array.reshape(shape)

    def _shape(self, name: str, dtype: np.dtype, dims: Any) -> tuple[int, ...]:
        shape = tuple(dims[:])
        check(min(shape, default=0) >= 0, "tensor {!r} has a negative size in its shape {}", name, shape)
        check(len(shape) <= MAX_RANK, "tensor {!r} has {} axes, and the most is {}", name, len(shape), MAX_RANK)
        check_tensor_bytes(dtype, shape, self.max_bytes)
        return shape

    def _values(self, proto: Any, dtype: np.dtype, count: int) -> np.ndarray:
        if dtype == OBJECT:
            return np.array([*map(text_of, proto.string_data)], OBJECT)
        bits = PACKED_BITS.get(proto.data_type, 8 * dtype.itemsize)
        size = (count * bits + 7) // 8
        raw = self._external(proto, size) if proto.data_location == _EXTERNAL else self._embedded(proto, dtype)
        if not len(raw):
            raw = _listed(proto, dtype)
            if bits == 6:  # listed one to an entry, unlike the other narrow types
                bits, size = 8, count
        check(
            len(raw) == size, "tensor {!r} holds {} bytes, and its shape needs {}", text_of(proto.name), len(raw), size
        )
        if bits < 8:
            return unpack_bits(np.frombuffer(raw, np.uint8), bits)[:count].view(dtype)
        if dtype == BOOL:
            return np.frombuffer(raw, np.uint8) != 0  # kernels count on a bool being 0 or 1
        values = np.frombuffer(raw, dtype)
        return values if values.flags.aligned else values.copy()

    def _embedded(self, proto: Any, dtype: np.dtype) -> bytes | np.ndarray:
        """The data that lies in the model's own file as plain bytes, if any."""
        if not proto.place:
            return proto.raw_data
        contents = self._origin.contents
        check(len(proto.place) == 3 and sum(proto.place[1:]) <= contents.size, "a tensor has a damaged field")
        field, offset, length = proto.place
        allowed = ["raw_data", *_LISTS.get(dtype.name, ())[:1]]
        is_of_its_type = any(field == MESSAGES["Tensor"][name][0] for name in allowed)
        return contents.part(offset, length) if is_of_its_type else b""

    def _external(self, proto: Any, size: int) -> np.ndarray:
        name = text_of(proto.name)
        entries = {text_of(entry.key): text_of(entry.value) for entry in proto.external_data}
        offset, length = entries.get("offset", "0"), entries.get("length", "0")
        for number in (offset, length):
            check(_INTEGER.fullmatch(number), "tensor {!r} has the damaged offset or length {!r}", name, number)
        check(int(length) in (0, size), "tensor {!r} is {} bytes long, and its shape needs {}", name, length, size)
        return self._origin.external(entries.get("location", ""), int(offset), size)


def _listed(proto: Any, dtype: np.dtype) -> np.ndarray:
    field, stored = _LISTS.get(dtype.name, ("int32_data", np.dtype(f"u{min(dtype.itemsize, 4)}")))
    listed_as = {"int32_data": np.int32, "uint64_data": np.uint64}.get(field, stored)
    return np.array(getattr(proto, field), listed_as).astype(stored, copy=False).view(np.uint8)


def unpack_bits(packed: np.ndarray, bits: int) -> np.ndarray:
    """One byte for each `bits`-wide value in a flat array of bytes, lowest bits first."""
    if 8 % bits == 0:
        return ((packed[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)).ravel()
    stream = np.unpackbits(packed, bitorder="little")
    return np.packbits(stream[: len(stream) // bits * bits].reshape(-1, bits), 1, bitorder="little").ravel()
