"""Chooses how an integer layer multiplies, and lays its constants out for that. See csrc/kernels/integer/dot.h."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ferrule.plugin import Quantized
from ferrule_cpu.draft import Draft
from ferrule_cpu.integer.grids import data_of, scale_of
from ferrule_cpu.memory import aligned
from ferrule_cpu.native import Kernels, enum, supports

#: How many products each way of multiplying adds to a lane.
DEPTHS = {method: enum(f"{method.upper()}_DEPTH") for method in ("quads", "pairs", "words", "matrix", "shorts")}
#: The processor feature that "quads" needs, by instruction set.
QUAD_FEATURES = {"avx512": "avx512vnni", "avx2": "avxvnni", "neon": "dotprod"}


class IntegerWeights(NamedTuple):
    method: str
    weights: np.ndarray
    #: The sum of each filter's weights, less their zero point.
    sums: np.ndarray
    #: The zero points that the kernel has to allow for.
    zeros: np.ndarray


def has_quads(kernels: Kernels) -> bool:
    return kernels.isa in QUAD_FEATURES and supports(QUAD_FEATURES[kernels.isa]) and kernels.has("integer_dense_quads")


def _padded(array: np.ndarray, *multiples: int) -> np.ndarray:
    """With zeros added, so that each axis is a multiple of its number."""
    shape = tuple(size + -size % multiple for size, multiple in zip(array.shape, multiples))
    if shape == array.shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _as_int8(array: np.ndarray) -> np.ndarray:
    return array if array.dtype == np.int8 else (array ^ 128).view(np.int8)


def _pairs_fit(matrix: np.ndarray) -> bool:
    """Whether vpmaddubsw stays inside 16 bits for every input: 255 times two neighbours of one sign."""
    if matrix.min() >= -64 and matrix.max() <= 64:
        return True
    return bool(np.abs(np.add(matrix[:-1:2], matrix[1::2], dtype=np.int16)).max(initial=0) <= 128)


def pack_dense(draft: Draft, weights: np.ndarray, zero_point: np.ndarray, groups: int) -> IntegerWeights:
    filters, lanes, kernels = weights.shape[-1], draft.lanes, draft.kernels
    matrix = _as_int8(weights).reshape(-1, filters)
    zeros = np.broadcast_to(_as_int8(zero_point).reshape(-1), filters).astype(np.int32)
    if kernels.has("integer_dense_matrix") and supports("i8mm"):
        method = "matrix"
    elif has_quads(kernels):
        method = "quads"
    elif kernels.has("integer_dense_shorts"):
        method = "shorts"
    else:
        method = "pairs" if kernels.has("integer_dense_pairs") and _pairs_fit(matrix) else "words"
    depth, width = DEPTHS[method], kernels.integer_panel
    grouped = _padded(matrix.reshape(len(matrix), groups, -1), depth, 1, lanes)
    length, _, columns = grouped.shape
    packed = draft.weights.zeros(grouped.size // 4).view(np.int8).reshape(groups, -1)
    whole = columns - columns % width
    for start, stop, panel in ((0, whole, width), (whole, columns, columns - whole)):
        if start < stop:
            source = grouped[..., start:stop].reshape(length // depth, depth, groups, -1, panel)
            target = packed[:, start * length : stop * length].reshape(groups, -1, length // depth, panel, depth)
            for tap in range(depth):  # numpy copies long rows far faster than rows of `depth`
                target[..., tap] = source[:, tap].transpose(1, 2, 0, 3)
    return IntegerWeights(method, packed, matrix.sum(0, np.int32) - len(matrix) * zeros, zeros)


def pack_depthwise(kernels: Kernels, weights: np.ndarray, zero_point: np.ndarray) -> IntegerWeights:
    centred = (weights.astype(np.int16) - zero_point)[:, :, 0]
    method = "quads" if has_quads(kernels) and centred.min() >= -128 and centred.max() <= 127 else "words"
    lanes = kernels.lanes
    if method == "words" and kernels.has("integer_depthwise_shorts"):
        method, lanes = "shorts", 2 * lanes
    depth = DEPTHS[method]
    padded = _padded(centred.astype(np.int8 if method == "quads" else np.int16), depth, 1, lanes)
    lines = padded.reshape(len(padded) // depth, depth, padded.shape[1], -1, lanes)
    sums = centred.sum((0, 1), np.int32)
    return IntegerWeights(method, aligned(lines.transpose(3, 0, 2, 4, 1)), sums, np.zeros_like(sums))


def pack_channels(pieces: Quantized, packed: IntegerWeights, groups: int, lanes: int) -> np.ndarray:
    """C's `struct channels`, for each vector of each group."""
    _, weights, *biases = pieces.operands
    table = np.zeros((enum("CHANNEL_VECTORS"), len(packed.sums)), np.int32)
    table[enum("CHANNEL_SUM")], table[enum("CHANNEL_ZERO")] = packed.sums, packed.zeros
    scale, bias = (table[enum(name)].view(np.float32) for name in ("CHANNEL_SCALE", "CHANNEL_BIAS"))
    scale[:] = data_of(weights.scale).reshape(-1).astype(np.float64) / scale_of(pieces.output)
    for operand in biases:
        steps = data_of(operand.tensor).astype(np.float64) - data_of(operand.zero_point)
        bias[:] = steps * data_of(operand.scale) / scale_of(pieces.output)
    vectors = _padded(table.reshape(len(table), groups, -1), 1, 1, lanes).reshape(len(table), -1, lanes)
    return aligned(vectors.transpose(1, 0, 2))
