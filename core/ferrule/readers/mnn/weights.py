"""Finds an operator's weights, in the model or in its weights file, and decodes them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.graph.dtypes import FLOAT32, INT32, is_half
from ferrule.graph.limits import check_tensor_bytes
from ferrule.graph.mapped import drop_pages
from ferrule.kinds.base import check
from ferrule.ops import BlockWeights, Tensor
from ferrule.readers.flatbuffer import Table
from ferrule.readers.limits import Allowance, check_declared_shape
from ferrule.readers.mnn import packing, schema
from ferrule.readers.origin import Origin
from ferrule.settings import Limits

_DENSE, _SPARSE, _HALF, _BYTES, _FLOATS = 1, 2, 3, 4, 8
_NOTHING = np.empty(0, np.uint8)


class StrippedWeights(ModelError):
    """A convolution has no weights at all."""


@dataclass(frozen=True)
class Weights:
    """A constant, or a layer's flat weights and its bias. Integer weights have a scale for each output channel."""

    values: np.ndarray
    bias: np.ndarray | None = None
    scales: np.ndarray | None = None
    #: Low-bit weights of a float layer, with a row for each output channel. `values` are then their codes.
    blocks: BlockWeights[np.ndarray] | None = None

    @property
    def size(self) -> int:
        return self.values.size if self.blocks is None else math.prod(self.blocks.shape)

    @property
    def nbytes(self) -> int:
        arrays = [self.values] if self.blocks is None else self.blocks.pieces
        return sum(array.nbytes for array in (*arrays, self.bias, self.scales) if array is not None)

    def tensor(self) -> Tensor:
        """MNN computes with half-precision and low-bit weights as float32."""
        if self.blocks is not None:
            return ops.block_reals(self.blocks.mapped(ops.tensor)).reshape([-1])
        values = ops.tensor(self.values)
        return values.astype(FLOAT32) if is_half(values.dtype) else values


def dtype_of(number: int) -> np.dtype:
    check(number in schema.DTYPES, "it has data type {}, which Ferrule lacks", number)
    return np.dtype(schema.DTYPES[number])


def _as(raw: np.ndarray, dtype: str) -> np.ndarray:
    check(len(raw) % np.dtype(dtype).itemsize == 0, "its weights are cut short")
    return np.require(raw.view(dtype), requirements="A")


def _padded(parts: list[np.ndarray], count: int) -> list[np.ndarray]:
    """The first parts of an operator's external data. One that is absent is empty."""
    return [parts[index] if index < len(parts) else _NOTHING for index in range(count)]


def _present(array: np.ndarray) -> np.ndarray | None:
    return np.require(array, requirements="A") if len(array) else None


class WeightReader:
    def __init__(self, origin: Origin, limits: Limits) -> None:
        self._origin = origin
        self._default_file = f"{origin.path.name}.weight" if origin.path else ""
        self._limits = limits
        self._unpacked = Allowance(limits, "tensor_bytes")

    def read(self, operator: str, table: Table, options: Table, on_integers: bool) -> Weights | None:
        """`on_integers` says that the operator's input and output are quantised."""
        if operator in ("Const", "TrainableParam"):
            return Weights(self._constant(options, self._parts(table, options)))
        if operator in ("Scale", "LayerNorm", "GroupNorm"):
            return self._floats(options.scale, options.bias, self._parts(table, options))
        if operator == "InnerProduct":
            return self._required(self._floats(options.weight, options.bias, []))
        # With more inputs, the weights are among them.
        if operator in schema.CONVOLUTIONS_3D.split() and len(table.inputs) == 1:
            return self._required(self._floats(options.weight, options.bias, self._parts(table, options)))
        if operator in schema.CONVOLUTIONS.split() and len(table.inputs) == 1 + options.window.has_output_shape:
            on_integers = on_integers or operator.endswith("Int8")
            return self._required(self._convolution(options, self._parts(table, options), on_integers))
        return None

    def _required(self, weights: Weights) -> Weights:
        if not weights.values.size:
            raise StrippedWeights
        return weights

    def _widened(self, array: np.ndarray, dtype: np.dtype = FLOAT32) -> np.ndarray:
        self._unpacked.spend(array.size * dtype.itemsize)
        return array.astype(dtype)

    def _parts(self, table: Table, options: Table) -> list[np.ndarray]:
        """What the weights file holds for an operator. Its options give an offset, then the length of each part."""
        if len(options.external) < 2:
            return []
        offset, *lengths = options.external
        parts = []
        for length in lengths:
            parts.append(self._origin.external(table.external_file or self._default_file, offset, length))
            offset += length
        return parts

    def _constant(self, blob: Table, parts: list[np.ndarray]) -> np.ndarray:
        dtype, shape = dtype_of(blob.dtype), blob.dims
        check_declared_shape(shape)
        check_tensor_bytes(dtype, shape, self._limits.tensor_bytes)
        if blob.dtype == schema.HALF:
            flat = _as(parts[0] if parts else blob.uint8, "<f2")
        elif blob.dtype == schema.BFLOAT16:
            high_halves = self._widened(_as(parts[0] if parts else blob.uint8, "<u2"), INT32)
            flat = (high_halves << 16).view(FLOAT32)
        elif parts:
            flat = _as(parts[0], dtype.str)
        elif dtype == INT32 and len(blob.int64):
            flat = self._widened(blob.int64.clip(-(2**31), 2**31 - 1), INT32)
        else:
            flat = np.require(getattr(blob, dtype.name), requirements="A")
        count = math.prod(shape)
        if count and not len(flat):
            raise StrippedWeights
        check(len(flat) >= count, "it has {} values for shape {}", len(flat), shape)
        return flat[:count].reshape(shape)

    def _floats(self, values: np.ndarray, bias: np.ndarray, parts: list[np.ndarray]) -> Weights:
        if parts:
            values, bias = (_as(part, "<f4") for part in _padded(parts, 2))
        return Weights(np.require(values, requirements="A"), _present(bias))

    def _convolution(self, options: Table, parts: list[np.ndarray], on_integers: bool) -> Weights:
        packed, quantized = options.packed, options.quantized
        if len(quantized.weight) and len(quantized.scale):
            return Weights(quantized.weight, _present(quantized.bias), _present(quantized.scale))
        if not packed or len(options.weight):
            return self._floats(options.weight, options.bias, parts)
        raw, raw_scales, raw_bias, raw_positions = _padded(parts, 4)
        bias = _present(options.bias if len(options.bias) else _as(raw_bias, "<f4"))
        raw = raw if len(raw) else packed.buffer
        if packed.scales_are_half:
            scales = self._widened(_as(raw_scales, "<f2") if len(raw_scales) else packed.half_scales.view("<f2"))
        else:
            scales = _as(raw_scales, "<f4") if len(raw_scales) else packed.scales
        positions = _as(raw_positions, "<u4") if len(raw_positions) else packed.positions
        if len(positions):
            return Weights(self._scattered(scales, positions, packed.size), bias)
        if packed.encoding in (_HALF, _FLOATS):
            return Weights(_as(raw, "<f2" if packed.encoding == _HALF else "<f4"), bias)
        steps = self._steps(packed, raw, scales) if len(raw) else quantized.weight
        scales, offsets = _scales_and_offsets(packed, scales)
        if len(quantized.bias) and len(quantized.scale):
            return Weights(steps, _present(quantized.bias), _present(quantized.scale))
        if not len(steps) or (on_integers and len(scales) == options.window.outputs and not offsets.any()):
            return Weights(steps, bias, scales)
        check(len(scales) and len(steps) % len(scales) == 0, "{} scales do not fit {} weights", len(scales), len(steps))
        drop_pages(raw)
        if (outputs := options.window.outputs) > 0 and len(scales) % outputs == 0:
            rows, scales, offsets = (array.reshape(outputs, -1) for array in (steps, scales, offsets))
            blocks = ops.weights_from_steps(rows, scales, offsets=offsets if offsets.any() else None)
            blocks = blocks.mapped(self._origin.set_aside)
            return Weights(blocks.codes, bias, blocks=blocks)
        values = self._widened(steps).reshape(len(scales), -1)
        with np.errstate(all="ignore"):
            values *= scales[:, None]
            values += offsets[:, None]
        return Weights(values.ravel(), bias)

    def _scattered(self, values: np.ndarray, positions: np.ndarray, size: int) -> np.ndarray:
        check(len(values) == len(positions) and positions.max() < size, "its sparse weights do not fit their shape")
        self._unpacked.spend(size * FLOAT32.itemsize)
        dense = np.zeros(size, FLOAT32)
        dense[positions] = values
        return dense

    def _steps(self, packed: Table, raw: np.ndarray, scales: np.ndarray) -> np.ndarray:
        if packed.encoding == _DENSE:
            return packing.unpack_dense(raw, packed.wide_shape, self._unpacked.spend)
        if packed.encoding == _SPARSE:
            return packing.unpack_sparse(raw, packed.wide_shape, scales, self._unpacked.spend)
        check(packed.encoding == _BYTES, "its weights have encoding {}, which Ferrule lacks", packed.encoding)
        return raw.view(np.int8)


def _scales_and_offsets(packed: Table, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each block of weights, `weight = step * scale + offset`."""
    oldest = packed.encoding == _BYTES and packed.lowest == 0 and abs(packed.factor) < 1e-6
    with np.errstate(all="ignore"):
        stored = stored * np.float32(1 if oldest or packed.ignores_factor else packed.factor)
        stored[np.isnan(stored)] = 0  # the quantiser's scale for a channel whose weights are all 0
        if not (packed.offset_count or oldest):
            return stored, np.zeros_like(stored)
        check(len(stored) % 2 == 0, "its scales and offsets are not pairs")
        # What is stored is the weight of the lowest step.
        return stored[1::2], stored[::2] - min(packed.lowest or -128, 0) * stored[1::2]
