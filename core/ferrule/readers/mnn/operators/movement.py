"""Operators that only move values."""

from __future__ import annotations

import itertools
import math
from typing import Any

from ferrule import ops
from ferrule.kinds.attributes import PadMode
from ferrule.ops import Tensor, check, selection
from ferrule.readers.mnn.call import Call, Tagged, operator
from ferrule.readers.mnn.schema import CAFFE, NC4HW4, NHWC, TORCH

_PAD_MODES: tuple[PadMode, ...] = ("constant", "reflect", "symmetric", "edge")


@operator("Identity")
def _identity(call: Call) -> list[Tagged]:
    return [*map(call.tagged, range(len(call.values)))]


@operator("ConvertTensor")
def _convert(call: Call) -> Tagged:
    layout = call.options.layout
    x = call.image()
    return Tagged(x if layout == NHWC or x.ndim < 3 else ops.channels_first(x), layout)


@operator("Reshape")
def _reshape(call: Call) -> Tensor:
    x, dims = call[0], call.ints(1) if call.has(1) else list(call.options.dims)
    # A packed tensor that came from TensorFlow is reshaped as the NHWC tensor that it stands for.
    as_image = call.layout() == NC4HW4 and (not call.options or call.options.layout == NHWC)
    if as_image and call.has(1) and len(dims) > 2:
        dims.insert(1, dims.pop())
    if not (call.has(1) and call.layout(1) == NHWC):  # outside TensorFlow, 0 keeps a size
        dims = [x.shape[x.axis(axis)] if size == 0 else size for axis, size in enumerate(dims)]
    if not as_image:
        return x.reshape(dims)
    if len(dims) > 2:
        dims.append(dims.pop(1))
    return call.from_image(call.image().reshape(dims))


@operator("Flatten")
def _flatten(call: Call) -> Tensor:
    x, axis, last = call[0], call.options.axis, call.options.last_axis
    if last == 0:
        return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])
    axis, end = x.axis(axis), x.axis(last) + 1
    return x.reshape([*x.shape[:axis], math.prod(x.shape[axis:end]), *x.shape[end:]])


def _axes(call: Call) -> list[Any]:
    return list(call.options.axes) or (call.ints(1) if call.has(1) else [])


@operator("Squeeze")
def _squeeze(call: Call) -> Tensor:
    return call[0].squeeze(_axes(call) or None)


@operator("Unsqueeze")
def _unsqueeze(call: Call) -> Tensor:
    return call[0].unsqueeze(_axes(call))


@operator("ExpandDims")
def _expand_dims(call: Call) -> Tensor:
    return call[0].unsqueeze([call.integer(1) if call.has(1) else call.options.axis])


@operator("Permute")
def _permute(call: Call) -> Tensor:
    return call[0].transpose(call.options.axes or range(call[0].ndim)[::-1])


@operator("Transpose")
def _transpose(call: Call) -> Tensor:
    return call[0].transpose(call.ints(1))


@operator("Concat")
def _concat(call: Call) -> Tensor:
    """The converter joins scalars, and pieces of a shape that differ in rank."""
    rank = max(call[0].ndim, 1)
    return ops.concat([x.unsqueeze(range(x.ndim, rank)) for x in call.all()], call.options.axis)


@operator("Pack")
def _pack(call: Call) -> Tensor:
    return ops.stack(call.all(), call.options.axis)


@operator("Unpack")
def _unpack(call: Call) -> list[Tensor]:
    return [call[0].moveaxis(call.options.axis, 0)[index] for index in range(len(call.operation.outputs))]


def _piece_sizes(call: Call, length: Any) -> list[Any]:
    points, count = list(call.options.points), len(call.operation.outputs)
    if call.has(1):
        points = call.ints(1)
    elif call.options.source == CAFFE:
        return [end - start for start, end in itertools.pairwise([0, *points, length])]
    elif len(points) <= 1:  # PyTorch gives the size of a piece, and the others their number
        if points and call.options.source == TORCH:
            return points * count
        pieces = points[0] if points else count
        check(pieces > 0, "it cannot split into {} pieces", pieces)
        return [length // pieces] * count
    return [length - sum(points) - 1 if size == -1 else size for size in points]


@operator("Slice")
def _split(call: Call) -> list[Tensor]:
    x, axis = call[0], call[0].axis(call.options.axis)
    ends = itertools.accumulate(_piece_sizes(call, x.shape[axis]), initial=0)
    return [ops.slice_axis(x, axis, start, end) for start, end in itertools.pairwise(ends)]


@operator("SliceTf")
def _slice(call: Call) -> Tensor:
    x, sizes = call[0], call.ints(2)
    begin = [start + length if start < 0 else start for start, length in zip(call.ints(1), x.shape)]
    rest = x.ndim - len(begin)
    return selection.block_at(x, [*begin, *[0] * rest], [*sizes, *[-1] * rest])


@operator("StridedSlice")
def _strided_slice(call: Call) -> Tensor:
    x, masks, begin, end = call[0], call.options, call.ints(1), call.ints(2)
    if masks.by_axes:
        axes = call.ints(3) if call.has(3) else range(len(begin))
        steps = call.ints(4) if call.has(4) else [1] * len(begin)
        for axis, *bounds in ops.paired("axes, starts, ends and steps", axes, begin, end, steps):
            x = ops.slice_axis(x, axis, *bounds)
        return x

    def sliced(whole: Tensor) -> Tensor:
        return selection.strided_slice(
            whole,
            begin,
            end,
            call.ints(3) if call.has(3) else [1] * len(begin),
            begin_mask=masks.begin,
            end_mask=masks.end,
            ellipsis_mask=masks.ellipsis,
            new_axis_mask=masks.new_axis,
            shrink_mask=masks.shrink,
        )

    if not call.has(4):
        return sliced(x)
    places = sliced(ops.arange(x.size).reshape(x.shape))  # a fifth input is written there
    return ops.scatter(x.reshape([x.size]), places, call[4].broadcast_to(places.shape)).reshape(x.shape)


@operator("Padding")
def _padding(call: Call) -> Tensor:
    x = call[0]
    check(0 <= call.options.mode < len(_PAD_MODES), "{} is not a way to pad", call.options.mode)
    value = call[2].astype(x.dtype) if call.has(2) and call[2].size else 0
    return ops.pad(x, call.pairs(1)[: x.ndim], _PAD_MODES[call.options.mode], value)


@operator("Tile")
def _tile(call: Call) -> Tensor:
    return ops.tile(call[0], call.ints(1))


@operator("BroadcastTo")
def _broadcast_to(call: Call) -> Tensor:
    x, shape = call[0], call.ints(1)
    if call.options.axis:  # the shapes line up at their first axes
        x = x.unsqueeze(range(x.ndim, len(shape)))
    return x.broadcast_to(shape)


@operator("Reverse")
def _reverse(call: Call) -> Tensor:
    x = call[0]
    for axis in call.ints(1):
        x = ops.slice_axis(x, axis, step=-1)
    return x
