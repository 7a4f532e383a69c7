"""Views, concat, pad and gather. Above rank 4 they go an axis at a time, on a view of rank 3."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule_nnapi.codes import MAX_RANK, Op
from ferrule_nnapi.lowering.builder import Builder, Step, Unsupported, around, constant, reshape, with_size, within_rank
from ferrule_nnapi.lowering.scales import relabel
from ferrule_nnapi.model import BYTES, INT32, Operand, Shape

Pads = Sequence[tuple[int, int]]


def view(builder: Builder, step: Step) -> Operand:
    (x,), shape, attrs = step.inputs, step.result.shape, step.attrs
    match attrs["op"]:
        case "reshape":
            # Done here where it can be, so that a device's refusal is laid to this node and not to its reader.
            if x.computed and len(shape) <= MAX_RANK and builder.supports(Op.RESHAPE, x.dtype):
                return builder.copy(x.base or x, shape)
            return reshape(x, shape)
        case "transpose":
            return transpose(builder, x, attrs["perm"])
        case "slice":
            return sliced(builder, x, attrs["starts"], attrs["steps"], shape)
        case "broadcast":
            return broadcast(builder, x, shape)
    raise Unsupported(f"NNAPI has no operation for the view {attrs['op']}")


def transpose(builder: Builder, x: Operand, perm: Sequence[int]) -> Operand:
    shape = tuple(x.shape[axis] for axis in perm)
    if x.data is not None:
        return replace(x, shape=shape, data=x.data.transpose(perm))
    if list(perm) == sorted(perm):
        return x
    if len(perm) <= MAX_RANK:
        return builder.emit(Op.TRANSPOSE, [x, perm], x, shape)
    # Bring each run of axes forward in turn: that swaps the middle two axes of a view of rank 4.
    sizes = x.shape
    order, wanted = ([axis for axis in axes if sizes[axis] > 1] for axes in (range(len(perm)), perm))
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


def sliced(builder: Builder, x: Operand, starts: Sequence[int], steps: Sequence[int], shape: Shape) -> Operand:
    steps = [step if size > 1 else 1 for step, size in zip(steps, shape)]
    if shape == x.shape and all(step == 1 for step in steps):
        return x
    if len(shape) > MAX_RANK:
        for axis, size in enumerate(shape):
            after = with_size(x.shape, axis, size)
            flat = reshape(x, around(x.shape, axis))
            x = reshape(sliced(builder, flat, (0, starts[axis], 0), (1, steps[axis], 1), around(after, axis)), after)
        return x
    if all(step == 1 for step in steps):
        return builder.emit(Op.SLICE, [x, starts, shape], x, shape)
    ends = [start + step * (size - 1) + (1 if step > 0 else -1) for start, step, size in zip(starts, steps, shape)]
    # An end of -1 would count from the back, so the mask says "as far as it goes".
    end_mask = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    return builder.emit(Op.STRIDED_SLICE, [x, starts, ends, steps, 0, end_mask, 0], x, shape)


def broadcast(builder: Builder, x: Operand, shape: Shape) -> Operand:
    if x.shape == shape:
        return x
    if x.data is not None:
        return replace(x, shape=shape, data=np.broadcast_to(x.data, shape))
    if len(shape) <= MAX_RANK:
        return builder.emit(Op.TILE, [x, [new // old for new, old in zip(shape, x.shape)]], x, shape)
    for axis, size in enumerate(shape):
        after = with_size(x.shape, axis, size)
        x = reshape(broadcast(builder, reshape(x, around(x.shape, axis)), around(after, axis)), after)
    return x


def concat(builder: Builder, step: Step) -> Operand:
    return joined(builder, step.inputs, step.attrs["axis"])


def joined(builder: Builder, parts: Sequence[Operand], axis: int) -> Operand:
    # The bytes must pass unchanged, and NNAPI would convert between scales that differ.
    leader = min(parts, key=lambda part: (not part.computed, part.data is not None))
    shape = with_size(leader.shape, axis, sum(part.shape[axis] for part in parts))
    pieces = [within_rank(relabel(builder, part, leader.quant), axis)[0] for part in parts]
    output, axis = within_rank(Operand(leader.dtype, shape, leader.quant), axis)
    return reshape(builder.emit(Op.CONCATENATION, [*pieces, axis], output), shape)


def pad(builder: Builder, step: Step) -> Operand:
    (x,), pads, mode = step.inputs, step.attrs["pads"], step.attrs["mode"]
    if mode == "constant":
        return padded(builder, x, pads, step.attrs["value"])
    for axis, pair in enumerate(pads):
        if any(pair):
            x = taken(builder, x, axis, np.pad(np.arange(x.shape[axis]), pair, mode))
    return x


def padded(builder: Builder, x: Operand, pads: Pads, value: float | None = None) -> Operand:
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


def gather(builder: Builder, step: Step) -> Operand:
    (x, indices), axis = step.inputs, step.attrs["axis"]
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
    return builder.emit(Op.GATHER, [flat, axis, indices], x, flat.shape[:axis] + indices.shape + flat.shape[axis + 1 :])


def taken(builder: Builder, x: Operand, axis: int, indices: np.ndarray) -> Operand:
    """`numpy.take` for a row of constant indices, none of them negative."""
    flat, flat_axis = within_rank(x, axis)
    shape = with_size(flat.shape, flat_axis, len(indices))
    result = builder.emit(Op.GATHER, [flat, flat_axis, constant(indices.astype(INT32))], x, shape)
    return reshape(result, with_size(x.shape, axis, len(indices)))
