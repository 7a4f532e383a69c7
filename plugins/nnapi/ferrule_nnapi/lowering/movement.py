"""Views, concat, pad and gather. Above rank 4 they go an axis at a time, on a view of rank 3."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.plugin import (
    ConcatAttrs,
    GatherAttrs,
    Node,
    PadAttrs,
    SliceAttrs,
    TransposeAttrs,
    Value,
    ViewAttrs,
    evaluate,
)
from ferrule_nnapi.codes import MAX_RANK, Op
from ferrule_nnapi.lowering.builder import (
    ModelBuilder,
    RuleRequest,
    Unsupported,
    around,
    constant,
    reshape,
    with_size,
    within_rank,
)
from ferrule_nnapi.lowering.scales import relabel
from ferrule_nnapi.model import BOOL, BYTES, INT32, NnapiOperand, Quant, Shape

PadPairs = Sequence[tuple[int, int]]


def view(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    (x,), shape, attrs = request.inputs, request.result.shape, ViewAttrs.of(request)
    match attrs:
        case ViewAttrs(op="reshape"):
            # Done here where it can be, so that a device's refusal is laid to this node and not to its reader.
            if x.computed and len(shape) <= MAX_RANK and builder.supports(Op.RESHAPE, x.dtype):
                return builder.copy(x.base or x, shape)
            return reshape(x, shape)
        case TransposeAttrs():
            return transpose(builder, x, attrs.perm)
        case SliceAttrs():
            return sliced(builder, x, attrs.starts, attrs.steps, shape)
        case ViewAttrs(op="broadcast"):
            return tiled(builder, x, shape)
    raise Unsupported(f"NNAPI has no operation for the view {attrs.op}")


def transpose(builder: ModelBuilder, x: NnapiOperand, perm: Sequence[int]) -> NnapiOperand:
    shape = tuple(x.shape[axis] for axis in perm)
    if x.data is not None:
        return replace(x, shape=shape, data=x.data.transpose(perm))
    if list(perm) == sorted(perm):
        return x
    if len(perm) <= MAX_RANK:
        return builder.emit(Op.TRANSPOSE, [x, perm], x, shape)
    # Bring each run of axes forward in turn: that swaps the middle two axes of a view of rank 4.
    sizes = x.shape
    wanted = [axis for axis in perm if sizes[axis] > 1]
    order = sorted(wanted)
    for done in range(len(order)):
        start = stop = order.index(wanted[done])
        while stop < len(order) and order[stop] == wanted[done + stop - start]:
            stop += 1
        if start > done:
            head, passed, run, tail = order[:done], order[done:start], order[start:stop], order[stop:]
            blocks = [math.prod(sizes[axis] for axis in block) for block in (head, passed, run, tail)]
            x = transpose(builder, reshape(x, blocks), (0, 2, 1, 3))
            order = head + run + passed + tail
    return reshape(x, shape)


def sliced(
    builder: ModelBuilder, x: NnapiOperand, starts: Sequence[int], steps: Sequence[int], shape: Shape
) -> NnapiOperand:
    steps = [stride if size > 1 else 1 for stride, size in zip(steps, shape)]
    if shape == x.shape and all(stride == 1 for stride in steps):
        return x
    if len(shape) > MAX_RANK:
        for axis, size in enumerate(shape):
            after = with_size(x.shape, axis, size)
            flat = reshape(x, around(x.shape, axis))
            cut = sliced(builder, flat, (0, starts[axis], 0), (1, steps[axis], 1), around(after, axis))
            x = reshape(cut, after)
        return x
    if all(stride == 1 for stride in steps):
        return builder.emit(Op.SLICE, [x, starts, shape], x, shape)
    lasts = [start + stride * (size - 1) for start, stride, size in zip(starts, steps, shape)]
    ends = [last + 1 if stride > 0 else last - 1 for last, stride in zip(lasts, steps)]
    # An end of -1 would count from the back, so the mask says "as far as it goes".
    end_mask = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    return builder.emit(Op.STRIDED_SLICE, [x, starts, ends, steps, 0, end_mask, 0], x, shape)


def tiled(builder: ModelBuilder, x: NnapiOperand, shape: Shape) -> NnapiOperand:
    if x.shape == shape:
        return x
    if x.data is not None:
        return replace(x, shape=shape, data=np.broadcast_to(x.data, shape))
    if len(shape) <= MAX_RANK and x.dtype == BOOL:  # TILE takes no bool, but logic broadcasts
        nothing = np.zeros([new // old for new, old in zip(shape, x.shape)], BOOL)
        return builder.emit(Op.LOGICAL_OR, [x, constant(nothing)], x, shape)
    if len(shape) <= MAX_RANK:
        return builder.emit(Op.TILE, [x, [new // old for new, old in zip(shape, x.shape)]], x, shape)
    for axis, size in enumerate(shape):
        after = with_size(x.shape, axis, size)
        flat = reshape(x, around(x.shape, axis))
        x = reshape(tiled(builder, flat, around(after, axis)), after)
    return x


def concat(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    return joined(builder, request.inputs, ConcatAttrs.of(request).axis)


def joined(builder: ModelBuilder, parts: Sequence[NnapiOperand], axis: int) -> NnapiOperand:
    # The bytes must pass unchanged, and NNAPI would convert between scales that differ.
    leader = min(parts, key=lambda part: (not part.computed, part.data is not None))
    shape = with_size(leader.shape, axis, sum(part.shape[axis] for part in parts))
    pieces = [within_rank(_piece(builder, part, leader.quant), axis)[0] for part in parts]
    output, axis = within_rank(NnapiOperand(leader.dtype, shape, leader.quant), axis)
    return reshape(builder.emit(Op.CONCATENATION, [*pieces, axis], output), shape)


def _piece(builder: ModelBuilder, part: NnapiOperand, quant: Quant) -> NnapiOperand:
    """What to give CONCATENATION for `part`. Where that was rounded to the output's scale, it can do the rounding."""
    original = builder.requantized.get(part.base or part)
    if original and part.quant == quant:
        return reshape(original, part.shape)
    return relabel(builder, part, quant)


def pad(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    (x,), attrs = request.inputs, PadAttrs.of(request)
    if attrs.mode == "constant":
        if not isinstance(attrs.value, int | float):
            raise Unsupported(f"NNAPI has no {x.dtype} tensors")
        return padded(builder, x, attrs.pads, attrs.value)
    for axis, pair in enumerate(attrs.pads):
        if any(pair):
            x = taken(builder, x, axis, _positions_to_take(x.shape[axis], attrs.replace(pads=(pair,))))
    return x


def _positions_to_take(size: int, attrs: PadAttrs) -> np.ndarray:
    """Not by `np.pad`, whose older versions go wrong when a pad is longer than the axis."""
    positions = np.arange(size)
    source, result = (Value(positions.dtype, (length,)) for length in (size, size + sum(attrs.pads[0])))
    return evaluate(Node("pad", (source,), (result,), attrs, "positions"), [positions])[0]


def padded(builder: ModelBuilder, x: NnapiOperand, pads: PadPairs, value: float | None = None) -> NnapiOperand:
    """`x` widened with `value`, which is a stored byte if `x` holds bytes. None stands for a real zero."""
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pads))
    if not any(map(any, pads)):
        return x
    if len(shape) > MAX_RANK:
        for axis, pair in enumerate(pads):
            flat = padded(builder, reshape(x, around(x.shape, axis)), [(0, 0), pair, (0, 0)], value)
            x = reshape(flat, with_size(x.shape, axis, shape[axis]))
        return x
    if value is None or value == x.quant.zero:
        return builder.emit(Op.PAD, [x, pads], x, shape)
    return builder.emit(Op.PAD_V2, [x, pads, int(value) if x.dtype in BYTES else float(value)], x, shape)


def gather(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    (x, indices), axis = request.inputs, GatherAttrs.of(request).axis
    size = x.shape[axis]
    # A driver need not check indices, so NNAPI gets only those that are known to be in range.
    if indices.data is not None:
        if indices.data.min() < -size or indices.data.max() >= size:
            raise Unsupported("an index is out of range")
        return taken(builder, x, axis, indices.data.ravel() % size)
    if indices.source is not None:
        indices = replace(indices, dtype=INT32, bound=size)
    elif indices.bound is None or indices.bound > size:
        raise Unsupported("its indices are computed inside NNAPI, where they cannot be checked")
    flat = reshape(x, around(x.shape, axis)) if len(x.shape) + len(indices.shape) - 1 > MAX_RANK else x
    if len(flat.shape) + len(indices.shape) - 1 > MAX_RANK:
        indices = reshape(indices, (indices.size,))
    axis = axis if flat is x else 1
    shape = flat.shape[:axis] + indices.shape + flat.shape[axis + 1 :]
    return builder.emit(Op.GATHER, [flat, axis, indices], x, shape)


def taken(builder: ModelBuilder, x: NnapiOperand, axis: int, indices: np.ndarray) -> NnapiOperand:
    """`numpy.take` for a row of constant indices, none of them negative."""
    flat, flat_axis = within_rank(x, axis)
    shape = with_size(flat.shape, flat_axis, len(indices))
    result = builder.emit(Op.GATHER, [flat, flat_axis, constant(indices.astype(INT32))], x, shape)
    return reshape(result, with_size(x.shape, axis, len(indices)))
