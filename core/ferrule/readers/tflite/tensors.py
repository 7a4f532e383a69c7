"""What a file says about each tensor: its type, its quantisation and, for a constant, its contents."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.graph.dtypes import FLOAT32, OBJECT, is_half, is_integer
from ferrule.graph.limits import check_tensor_bytes
from ferrule.kinds.base import check
from ferrule.ops import BlockWeights
from ferrule.readers.dtypes import narrow_dtype
from ferrule.readers.flatbuffer import Buffer, Table
from ferrule.readers.limits import Allowance, check_declared_shape
from ferrule.readers.origin import Origin
from ferrule.readers.text import text_of
from ferrule.readers.tflite import schema
from ferrule.readers.tflite.sparse import stored_positions
from ferrule.settings import Limits

#: Types of less than a byte, which are widened to one.
_PACKED = {"int4": (4, np.int8), "int2": (2, np.int8), "uint4": (4, np.uint8)}


@dataclass(frozen=True)
class TensorSteps:
    """One scale and zero point, or one for each index of `axis`."""

    scale: np.ndarray
    zero_point: np.ndarray
    axis: int

    def matches(self, other: TensorSteps | None) -> bool:
        return (
            other is not None
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )


@dataclass(eq=False)
class TensorSpec:
    """A tensor of a subgraph. `shape` has the sizes that the file was made with, and `free_shape` None where free."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    free_shape: tuple[int | None, ...]
    quantization: TensorSteps | None
    data: np.ndarray | None
    is_variable: bool
    is_resource: bool
    #: For float32 weights with a scale for each block of a row. `data` is then their codes.
    blocks: BlockWeights[np.ndarray] | None = None

    def zeros(self) -> np.ndarray:
        """The tensor whose real values are all 0."""
        return np.full(self.shape, self.quantization.zero_point[0] if self.quantization else 0, self.dtype)


def _dtype(type_name: str) -> np.dtype:
    if type_name in _PACKED:
        return np.dtype(_PACKED[type_name][1])
    if type_name in ("string", "resource", "variant"):
        return OBJECT
    if type_name.startswith(("bfloat", "float8")):
        return narrow_dtype(type_name)
    return np.dtype(type_name)


def _strings(raw: np.ndarray) -> np.ndarray:
    """A count, the offset of each string and of the end, then the text."""
    count = int.from_bytes(raw[:4].tobytes(), "little")
    check(4 * (count + 2) <= len(raw), "its strings are cut short")
    offsets = raw[4 : 4 * (count + 2)].view("<u4").tolist()
    check(offsets == sorted(offsets) and offsets[-1] <= len(raw), "its strings are cut short")
    return np.array([text_of(raw[start:end].tobytes()) for start, end in itertools.pairwise(offsets)], OBJECT)


def _elements(raw: np.ndarray, type_name: str, count: int) -> np.ndarray:
    dtype = _dtype(type_name)
    if dtype == OBJECT:
        strings = _strings(raw)
        check(len(strings) == count, "it has {} strings in place of {}", len(strings), count)
        return strings
    bits = _PACKED[type_name][0] if type_name in _PACKED else 8 * dtype.itemsize
    needed = (count * bits + 7) // 8
    check(len(raw) >= needed, "it has {} bytes of data in place of {}", len(raw), needed)
    raw = raw[:needed]
    if bits < 8:  # the first value has the lowest bits
        at_top = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return (at_top.view(dtype) >> (8 - bits)).ravel()[:count]
    return raw != 0 if dtype == np.bool_ else np.require(raw.view(dtype), requirements="A")


def _quantization(table: Table, dtype: np.dtype, shape: tuple[int, ...]) -> TensorSteps | None:
    # Old converters write a scale of 0 for plain integers.
    if not is_integer(dtype) or not table.scale.any():
        return None
    scale, axis = table.scale, table.axis if len(shape) > 1 else 0
    check(np.isfinite(scale).all() and scale.min() >= 0, "it has a scale that is negative or not finite")
    fits = len(scale) == 1 or (0 <= axis < len(shape) and shape[axis] == len(scale))
    check(fits, "its {} scales do not fit axis {} of shape {}", len(scale), axis, shape)
    zero_point = table.zero_point if len(table.zero_point) else np.zeros(1, np.int64)
    check(len(zero_point) in (1, len(scale)), "it has {} zero points for {} scales", len(zero_point), len(scale))
    narrowed = zero_point.astype(dtype)
    check((narrowed == zero_point).all(), "it has a zero point that {} cannot hold", dtype)
    return TensorSteps(scale.copy(), np.broadcast_to(narrowed, scale.shape), axis)


class TensorReader:
    """Makes the `TensorSpec`s of one file."""

    def __init__(self, buffer: Buffer, model: Table, origin: Origin, limits: Limits) -> None:
        self._buffer = buffer
        self._model = model
        self._origin = origin
        self._external = {entry.id: entry for entry in model.external_buffers}
        self._limits = limits
        self._unpacked = Allowance(limits, "tensor_bytes")

    def read(self, tensors: tuple[Table, ...], names: list[str]) -> list[TensorSpec]:
        specs = []
        for table, name in zip(tensors, names):
            try:
                specs.append(self._spec(table, name))
                if table.quantization.details_type:
                    self._read_blocks(specs[-1], table.quantization, tensors)
            except ModelError as error:
                raise ModelError(f"tensor {name!r}: {error}") from None
        return specs

    def _spec(self, table: Table, name: str) -> TensorSpec:
        check(0 <= table.type < len(schema.TYPES), "it has the unknown type {}", table.type)
        type_name, shape = schema.TYPES[table.type], table.shape
        dtype = _dtype(type_name)
        check_declared_shape(shape)
        check_tensor_bytes(dtype, shape, self._limits.tensor_bytes)
        signature = table.shape_signature if len(table.shape_signature) == len(shape) else shape
        return TensorSpec(
            name,
            dtype,
            shape,
            tuple(None if declared < 0 else size for size, declared in zip(shape, signature)),
            _quantization(table.quantization, dtype, shape),
            self._contents(table, type_name),
            bool(table.is_variable),
            type_name == "resource",
        )

    def _bytes(self, table: Table) -> np.ndarray:
        if table.external_buffer:
            entry = self._external.get(table.external_buffer)
            if entry is None or entry.file >= len(self._model.external_files):
                raise ModelError(f"there is no external buffer {table.external_buffer}")
            check(entry.packing in ("", "unpacked"), "its weights are packed as {!r}", entry.packing)
            return self._origin.external(self._model.external_files[entry.file].name, entry.offset, entry.length)
        if table.buffer == 0:
            return np.empty(0, np.uint8)
        check(table.buffer < len(self._model.buffers), "there is no buffer {}", table.buffer)
        entry = self._model.buffers[table.buffer]
        # Files over 2 GB keep their weights after the tables. An offset of 1 is a placeholder.
        return self._buffer.array("u8", entry.offset, entry.size) if entry.offset > 1 else entry.data

    def _contents(self, table: Table, type_name: str) -> np.ndarray | None:
        raw, count = self._bytes(table), math.prod(table.shape)
        if table.sparsity:
            self._unpacked.spend(count * _dtype(type_name).itemsize)
            positions = stored_positions(table.sparsity, table.shape)
            dense = np.zeros(count, _dtype(type_name))
            dense[positions] = _elements(raw, type_name, len(positions))
            return dense.reshape(table.shape)
        if not len(raw):
            return None
        elements = _elements(raw, type_name, count)
        if not np.may_share_memory(elements, raw):
            self._unpacked.spend(elements.nbytes + len(raw))
        return elements.reshape(table.shape)

    def _read_blocks(self, spec: TensorSpec, quantization: Table, tensors: tuple[Table, ...]) -> None:
        kind, layout = schema.BLOCKWISE
        blocks = quantization.details.read_as(layout)
        if quantization.details_type != kind or spec.data is None:
            raise ModelError("it has a kind of quantisation that Ferrule lacks. Quantise by tensor, channel or block")
        size = blocks.block_size
        fits = size > 0 and spec.shape and spec.shape[-1] % size == 0 and math.prod(blocks.block_shape[:-1]) == 1
        check(fits, "blocks of {} do not fit shape {}", blocks.block_shape or size, spec.shape)

        check(is_integer(spec.dtype) and spec.dtype.itemsize == 1, "its blocks hold {}, not bytes or less", spec.dtype)
        check(spec.data.size, "its blocks are empty")
        steps, count = spec.data.reshape(-1, spec.shape[-1]), spec.data.size // size

        def per_block(index: int) -> np.ndarray:
            data = self._spec(tensors[index], "").data if 0 <= index < len(tensors) else None
            if data is None:
                raise ModelError("its blocks have no scales or zero points")
            check(
                data.dtype.kind not in "Oc" and data.size in (1, count),
                "it has {} blocks, and {} scales or zero points",
                count,
                data.size,
            )
            numbers = data if is_half(data.dtype) else data.astype(FLOAT32)
            return np.broadcast_to(numbers.ravel(), count).reshape(len(steps), -1)

        self._unpacked.spend(steps.size + 2 * count * FLOAT32.itemsize)
        zero_points = per_block(blocks.zero_points) if blocks.zero_points >= 0 else None
        weights = ops.weights_from_steps(steps, per_block(blocks.scales), zero_points=zero_points)
        spec.blocks = weights.mapped(self._origin.set_aside)
        spec.data, spec.dtype, spec.quantization = spec.blocks.codes, FLOAT32, None
