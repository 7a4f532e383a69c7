"""Pooling, resizing, and moving pixels between channels."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from ferrule import ops
from ferrule.errors import UnsupportedOperator
from ferrule.graph.dtypes import FLOAT32
from ferrule.kinds.attributes import Coordinates, PoolOp, ResizeMode
from ferrule.ops import Tensor, check, check_sizes, choice
from ferrule.ops.blocks import depth_to_space, space_to_depth
from ferrule.ops.response_norm import local_response_norm
from ferrule.ops.sampling import grid_sample
from ferrule.readers.tnn.call import Call, operator
from ferrule.readers.tnn.operators.products import EXPLICIT, SAME, padding

_POOLS: dict[int, PoolOp] = {0: "max", 1: "average"}
_RESIZES: dict[int, ResizeMode] = {1: "nearest", 2: "linear", 3: "cubic"}
#: Scales are written with six digits, so 0.333333 is a third.
_LARGEST_DENOMINATOR = 10_000


def _adaptive(op: PoolOp, x: Tensor, axis: int, count: int) -> Tensor:
    """PyTorch's windows, which cover the axis and differ in size where `count` does not divide it."""
    size = x.shape[axis]
    check_sizes(count > 0 and size > 0, "it cannot make {} windows of {} values", count, size)
    if size % count == 0:
        window = [size // count if each == axis else 1 for each in (1, 2)]
        return ops.pool(op, x, window, strides=[*map(int, window)])
    ends = ((index * size // count, ((index + 1) * size + count - 1) // count) for index in range(count))
    windows = (ops.slice_axis(x, axis, start, stop) for start, stop in ends)
    return ops.concat([ops.reduce("max" if op == "max" else "mean", each, [axis]) for each in windows], axis)


@operator("Pooling", "QuantizedPooling", "Pooling1D", "Pooling3D")
def _pooling(call: Call) -> Tensor:
    rank = {"Pooling1D": 1, "Pooling3D": 3}.get(call.layer.operator, 2)
    x, options = call.image(rank + 2), call.options
    op = choice(_POOLS, options.integer(), "pooling")
    given, strides, pads = (options.integers(rank) for _ in range(3))
    sized_by = options.integers(max(rank, 2), -1)[-rank:]
    mode, is_ceiled = options.integer(SAME), options.integer(0)
    if rank == 2 and options.integer(0):
        height, width = options.integers(2)
        return ops.channels_first(_adaptive(op, _adaptive(op, x, 1, height), 2, width))
    # A window of 0 is the whole axis. It may also be as large as another axis, whose number later axes inherit.
    sized_by = [sized_by[0] if axis == -1 else axis for axis in sized_by]
    sizes = ops.channels_first(x)
    window = [
        (size or whole) if axis == -1 else sizes.shape[sizes.axis(axis)]
        for size, whole, axis in zip(given, x.shape[1:-1], sized_by)
    ]
    pairs = padding(mode, [(size, size) for size in pads])
    y = ops.pool(op, x, window, strides=strides, pads=pairs, ceil_mode=mode == EXPLICIT and is_ceiled == 1)
    return ops.channels_first(y)


def _scaled(size: Any, scale: float) -> Any:
    """Rounded to the nearest, in whole numbers so that a size may stay a symbol."""
    check(0 < scale < math.inf, "it cannot scale by {}", scale)
    ratio = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)
    if ratio.denominator == 1:
        return size * ratio.numerator
    return (2 * size * ratio.numerator + ratio.denominator) // (2 * ratio.denominator)


@operator("Upsample", "QuantizedUpsample")
def _upsample(call: Call) -> Tensor:
    """Further inputs are those of ONNX's Upsample or Resize, and take the place of the options."""
    x, options = call.image(), call.options
    mode = choice(_RESIZES, options.integer(), "mode")
    scales, aligns = [options.number(), options.number()], options.integer(0)
    sizes = options.integers(2) if options.left >= 2 else None
    if call.has(3):
        sizes = call[3].ints()[-2:]
    elif call.has(1):
        sizes, scales = None, call[len(call.layer.inputs) - 1].astype(FLOAT32).numpy().ravel()[-2:].tolist()
    if sizes is None:
        aligns = min(scales, default=1) < 1 if aligns < 0 else aligns
        sizes = [_scaled(size, scale) for size, scale in zip(x.shape[1:3], scales)]
    check_sizes(len(sizes) == 2 and all(size > 0 for size in sizes), "it cannot resize to {}", sizes)
    coordinates: Coordinates = (
        "asymmetric" if mode == "nearest" else "align_corners" if aligns else "pytorch_half_pixel"
    )
    y = ops.resize(x, [x.shape[0], *sizes, x.shape[3]], mode, coordinates=coordinates, rounding="floor")
    return ops.channels_first(y)


@operator("GridSample")
def _grid_sample(call: Call) -> Tensor:
    """TNN's own kernels have this one form."""
    if [call.options.integer(default) for default in (2, 0, 0)] != [2, 0, 0]:
        raise UnsupportedOperator("Ferrule samples linearly, with zeros outside and corners that are not aligned")
    return ops.channels_first(grid_sample(call.image(), ops.with_rank(call[1], 4), "linear", "zeros", False))


@operator("ShuffleChannel")
def _shuffle_channels(call: Call) -> Tensor:
    x, groups = ops.channels_last(ops.with_axes(call[0], 2)), call.options.integer(1)
    check_sizes(groups > 0 and x.shape[-1] % groups == 0, "{} channels do not make {} groups", x.shape[-1], groups)
    grouped = x.reshape([*x.shape[:-1], groups, x.shape[-1] // groups])
    return ops.channels_first(grouped.moveaxis(-1, -2).reshape(x.shape))


@operator("PixelShuffle")
def _shuffle_pixels(call: Call) -> Tensor:
    return ops.channels_first(depth_to_space(call.image(), call.options.integer(), channels_outermost=True))


@operator("Reorg")
def _reorganize(call: Call) -> Tensor:
    block, is_to_space, _, mode = call.options.integers(4)
    move = depth_to_space if is_to_space else space_to_depth
    return ops.channels_first(move(call.image(), block, channels_outermost=choice({0: False, 1: True}, mode, "mode")))


@operator("LRN")
def _response_norm(call: Call) -> Tensor:
    alpha, beta, bias = (call.options.number() for _ in range(3))
    size = call.options.integer()
    check(size > 0, "it sums over {} channels", size)
    reach = (size - 1) // 2
    y = local_response_norm(call.image(), reach, size - 1 - reach, bias=bias, alpha=alpha / size, beta=beta)
    return ops.channels_first(y)
