"""Top-k. TOPK_V2 leaves the order of ties open, and Android's own code gives the last first, which no format does."""

from __future__ import annotations

import math

import numpy as np

from ferrule.plugin import SortAttrs
from ferrule_nnapi.codes import MAX_RANK, Op
from ferrule_nnapi.lowering.builder import ModelBuilder, RuleRequest, Unsupported, constant, reshape
from ferrule_nnapi.lowering.elementwise import binary, filled, select
from ferrule_nnapi.lowering.movement import transpose
from ferrule_nnapi.model import BOOL, FLOAT32, INT32, NnapiOperand

#: Finding the indices compares each value with each of the k best.
MAX_COMPARISONS = 2**23
#: Up to here, float16 holds every whole number.
_WHOLE_HALVES = 2048


def sort(builder: ModelBuilder, request: RuleRequest, with_indices: bool) -> list[NnapiOperand]:
    """The values, and their indices if those are wanted."""
    (x,), attrs = request.inputs, SortAttrs.of(request)
    if not attrs.descending and x.dtype != FLOAT32:
        raise Unsupported(f"NNAPI sorts {x.dtype} only from the largest down")
    size, k = x.shape[attrs.axis], request.result.shape[attrs.axis]
    trailing = math.prod(x.shape[attrs.axis + 1 :])
    if trailing > 1:
        x = transpose(builder, reshape(x, (x.size // size // trailing, size, trailing)), (0, 2, 1))
    elif x.shape[-1] != size or len(x.shape) > MAX_RANK:
        x = reshape(x, (x.size // size, size))
    if not attrs.descending:
        x = builder.each(Op.NEG, x)

    best, _ = builder.top_k(x, k)
    values = best if attrs.descending else builder.each(Op.NEG, best)
    results = [values, _indices(builder, x, best)] if with_indices else [values]
    return [_turned_back(builder, each) for each in results] if trailing > 1 else results


def _indices(builder: ModelBuilder, x: NnapiOperand, best: NnapiOperand) -> NnapiOperand:
    """Sorts again, by keys that have no ties: how many of the best are larger, and then the position."""
    size, k = x.shape[-1], best.shape[-1]
    rows = x.size // size
    if k == 1:
        lines = reshape(x, (*x.shape, 1) if len(x.shape) < MAX_RANK else (rows, size, 1))
        shape = (*lines.shape[:-2], 1)
        return builder.emit(Op.ARGMAX, [lines, len(shape) - 1], NnapiOperand(INT32, shape), bound=size)
    if x.size * k > MAX_COMPARISONS or k > _WHOLE_HALVES:
        raise Unsupported(f"NNAPI's top-k puts ties in any order, and ordering {k} of {size} values costs too much")
    table = NnapiOperand(FLOAT32, (rows, size, k))
    pairs = reshape(x, (rows, size, 1)), reshape(best, (rows, 1, k))
    is_beaten = binary(builder, Op.LESS, *pairs, NnapiOperand(BOOL, table.shape))
    marks = select(builder, [is_beaten, filled(1, table), filled(0, table)], table)
    counts = reshape(builder.emit(Op.REDUCE_SUM, [marks, [2], True], table, (rows, size, 1)), x.shape)
    places = builder.emit(Op.CAST, [counts], NnapiOperand(INT32, x.shape))
    coarse = binary(builder, Op.MUL, places, constant(np.int32(-size)))
    keys = binary(builder, Op.SUB, coarse, constant(np.arange(size, dtype=INT32)))
    return builder.top_k(keys, k)[1]


def _turned_back(builder: ModelBuilder, x: NnapiOperand) -> NnapiOperand:
    """The sorted axis in the middle again. TRANSPOSE takes no int32, so indices travel as floats."""
    if x.bound is None:
        return transpose(builder, x, (0, 2, 1))
    if x.bound > (_WHOLE_HALVES if builder.relaxed else 2**24):
        raise Unsupported("NNAPI sorts along the last axis, and these indices are too large to move as floats")
    turned = transpose(builder, builder.each(Op.CAST, x, like=NnapiOperand(FLOAT32, x.shape)), (0, 2, 1))
    return builder.emit(Op.CAST, [turned], NnapiOperand(INT32, turned.shape), bound=x.bound)
