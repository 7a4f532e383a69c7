"""Sparse weights. Each axis, and each axis of a block, is one level of a tree, and is stored whole or compressed."""

from __future__ import annotations

import math

import numpy as np

from ferrule.kinds.base import check
from ferrule.readers.flatbuffer import Table
from ferrule.readers.tflite.schema import SPARSE_VECTORS

_DAMAGED = "its sparse layout does not fit its shape"


def _vector(kind: int, vector: Table) -> np.ndarray:
    check(kind in SPARSE_VECTORS, _DAMAGED)
    return vector.read_as(SPARSE_VECTORS[kind]).values.astype(np.int64)


def stored_positions(sparsity: Table, shape: tuple[int, ...]) -> np.ndarray:
    """The row-major position of each stored value."""
    order, block_axes, levels = sparsity.order, sparsity.block_axes, sparsity.levels
    rank = len(shape)
    check(sorted(order) == list(range(rank + len(block_axes))), _DAMAGED)
    check(len(levels) == len(order), _DAMAGED)
    sizes = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(block_axes, rank):
        block = levels[order.index(inner)].size
        check(0 <= axis < rank and block > 0 and sizes[axis] % block == 0, _DAMAGED)
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels):
        if not level.is_sparse:
            positions = (positions[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        segments, indices = _vector(level.segments_type, level.segments), _vector(level.indices_type, level.indices)
        counts = np.diff(segments)
        check(len(segments) == len(positions) + 1, _DAMAGED)
        check(segments[0] == 0 and segments[-1] == len(indices), _DAMAGED)
        check(((counts >= 0) & (counts <= sizes[axis])).all(), _DAMAGED)
        check(((indices >= 0) & (indices < sizes[axis])).all(), _DAMAGED)
        positions = positions.repeat(counts) + indices * strides[axis]
    return positions
