"""Pooling, resizing and other operators that work on the pixels of images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT64, is_float
from ferrule.kinds.attributes import Coordinates, PoolOp, ResizeMode, Rounding
from ferrule.ops import Tensor, blocks, check, regions, sampling, selection
from ferrule.readers.mnn.call import Call, operator
from ferrule.readers.mnn.schema import EXPLICIT, NHWC, SAME

_COUNT_AS_PADDING_SAYS, _COUNT_PADS = 0, 1
_MODES: dict[int, tuple[ResizeMode, Rounding]] = {
    1: ("nearest", "floor"),
    2: ("linear", "floor"),
    3: ("cubic", "floor"),
    4: ("nearest", "round_prefer_floor"),
}
_COORDINATES: dict[int, Coordinates] = {
    1: "align_corners",
    2: "half_pixel",
    3: "pytorch_half_pixel",
    4: "asymmetric",
    5: "tf_half_pixel_for_nn",
}


def _pool_whole(call: Call) -> Tensor:
    x = call.image()
    return call.from_image(ops.reduce("mean" if call.options.average else "max", x, range(1, x.ndim - 1)))


def _pool(
    call: Call, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[Any], ceil: bool, count_pads: bool
) -> Tensor:
    """`pads` are those before each axis, then those after. A window is cut down to an input that is smaller."""
    x, padding, count = ops.with_axes(call.image(), 2), call.options.padding, len(kernel)
    added = range(x.ndim - 1, count + 1)
    x = x.unsqueeze(added)
    pairs: Any = "same_upper"
    if padding != SAME:
        pairs = [(0, 0)] * count
        if padding == EXPLICIT:
            pairs = ops.paired("leading and trailing pads", pads[:count], pads[count:])
        kernel = [min(taps, size + sum(pair)) for taps, size, pair in zip(kernel, x.shape[1:], pairs)]
    op: PoolOp = "average" if call.options.average else "max"
    ceil = ceil and padding == EXPLICIT
    y = ops.pool(op, x, kernel, strides=strides, pads=pairs, ceil_mode=ceil, count_pads=count_pads)
    return call.from_image(y.squeeze(added))


@operator("Pooling")
def _pooling(call: Call) -> Tensor:
    options = call.options
    if options.is_global:
        return _pool_whole(call)
    pads = options.pads or (options.pad_y, options.pad_x) * 2
    if len(pads) == 2:  # of a 1-D signal
        pads = (pads[0], 0, pads[1], 0)
    by_default = options.counting == _COUNT_AS_PADDING_SAYS and options.padding == EXPLICIT and not options.pads
    kernel, strides = (options.kernel_y, options.kernel_x), (options.stride_y, options.stride_x)
    return _pool(call, kernel, strides, pads, options.ceil, by_default or options.counting == _COUNT_PADS)


@operator("Pooling3D")
def _pooling_3d(call: Call) -> Tensor:
    options = call.options
    if options.is_global:
        return _pool_whole(call)
    pads = (options.pads or (0,) * len(options.kernel))[: len(options.kernel)] * 2
    y = _pool(call, options.kernel, options.strides, pads, ceil=False, count_pads=options.padding == EXPLICIT)
    if not (options.average and options.padding == EXPLICIT and pads[0]):
        return y
    # MNN counts the padding of rows and columns, but not that of the depth.
    taps, depth = options.kernel[0], call.image().shape[1]
    ones = ops.full([1, depth, 1], 1, y.dtype)
    shares = ops.pool("average", ones, [taps], strides=options.strides[:1], pads=[(pads[0],) * 2], count_pads=True)
    return y / call.from_image(shares[..., None, None])


def _scaled(size: Any, scale: float) -> Any:
    """MNN multiplies in float32, which whole scales do not need."""
    check(0 < scale < np.inf, "a scale of {} is not positive and finite", scale)
    if float(scale).is_integer():
        return size * int(scale)
    return int(np.float32(int(size)) * np.float32(scale))


def _with_pixels(call: Call, sizes: Sequence[Any]) -> list[Any]:
    shape, first = list(call[0].shape), 1 if call.layout() == NHWC else 2
    shape[first : first + len(sizes)] = sizes
    return shape


def _interp_shape(call: Call) -> tuple[list[Any], list[float] | None]:
    """The result's shape, and the scales if they, and not the sizes, place the samples."""
    x, options = call[0], call.options
    pixels = call.image().shape[1:-1]
    if not call.has(1):
        first = 0 if len(pixels) > 2 else 1  # a 1-D signal has a height alone
        sizes = (options.depth, options.height, options.width)[first:][: len(pixels)]
        scales = (options.scale_z, options.scale_y, options.scale_x)[first:]
        return _with_pixels(call, sizes if all(sizes) else [*map(_scaled, pixels, scales)]), None
    if not is_float(call[1].dtype):
        return call.ints(1) if call[1].size == x.ndim else _with_pixels(call, call.ints(1)), None
    numbers = call[1].numpy().ravel().tolist()
    if len(numbers) != x.ndim:
        check(np.isfinite(numbers).all(), "its sizes {} are not finite", numbers)
        return _with_pixels(call, [*map(int, numbers)]), None
    return [*map(_scaled, x.shape, numbers)], numbers


@operator("Interp")
def _interp(call: Call) -> Tensor:
    options = call.options
    check(options.mode in _MODES, "{} is not a way to resize", options.mode)
    mode, rounding = _MODES[options.mode]
    shape, scales = _interp_shape(call)
    if options.coordinates:
        check(options.coordinates in _COORDINATES, "{} is not a way to map coordinates", options.coordinates)
        coordinates = _COORDINATES[options.coordinates]
    elif options.half_pixel and options.mode != 1:
        coordinates, scales = "half_pixel", None
    else:
        coordinates = "align_corners" if options.align_corners else "asymmetric"
    return ops.resize(call[0], shape, mode, coordinates=coordinates, rounding=rounding, scales=scales)


@operator("Resize")
def _resize(call: Call) -> Tensor:
    sizes = [*map(_scaled, call.image().shape[1:3], (call.options.scale_y, call.options.scale_x))]
    return ops.resize(call[0], _with_pixels(call, sizes), "linear", coordinates="asymmetric")


@operator("GridSample")
def _grid_sample(call: Call) -> Tensor:
    options = call.options
    check(options.mode < 2 and options.border < 3 and not options.backward, "it has a mode that Ferrule lacks")
    mode = ("linear", "nearest")[options.mode]
    border = ("zeros", "border", "reflection")[options.border]
    return call.from_image(sampling.grid_sample(call.image(), call[1], mode, border, bool(options.align_corners)))


@operator("ROIAlign")
def _roi_align(call: Call) -> Tensor:
    """Without a third input, each region starts with the number of its image."""
    options, boxes = call.options, call[1].reshape([*call[1].shape[:1], -1])
    boxes, owners = (boxes, call[2]) if call.has(2) else (boxes[:, 1:], boxes[:, 0])
    settings = {"ratio": options.samples, "scale": options.scale, "shifted": options.aligned}
    mode, bins = "avg" if options.average else "max", (options.height, options.width)
    return call.from_image(regions.align_regions(call.image(), boxes, owners, bins, mode=mode, **settings))


@operator("ROIPooling")
def _roi_pooling(call: Call) -> Tensor:
    x, options = ops.channels_first(call.image()), call.options
    boxes = call[1].reshape([*call[1].shape[:1], 5])
    pooled = regions.max_pool_regions(x, boxes, (options.height, options.width), options.scale)
    return call.from_image(ops.channels_last(pooled))


@operator("CropAndResize")
def _crop_and_resize(call: Call) -> Tensor:
    options, owners = call.options, call[2].astype(INT64)
    crops = sampling.crop_and_resize(call.image(), call[1], owners, call.ints(3), options.nearest, options.outside)
    return call.from_image(crops)


@operator("Crop")
def _crop(call: Call) -> Tensor:
    x, like, axis = call[0], call[1], call[0].axis(call.options.axis)
    offsets = call.options.offsets or (0,)
    offsets = offsets * (x.ndim - axis) if len(offsets) == 1 else offsets
    return selection.block_at(x, [*[0] * axis, *offsets], [*x.shape[:axis], *like.shape[axis:]])


@operator("DepthToSpace", "SpaceToDepth")
def _move_blocks(call: Call) -> Tensor:
    move = blocks.depth_to_space if call.operation.operator == "DepthToSpace" else blocks.space_to_depth
    return call.from_image(move(call.image(), call.options.block, channels_outermost=call.options.channels_outermost))


@operator("SpaceToBatchND", "BatchToSpaceND")
def _move_batches(call: Call) -> Tensor:
    move = blocks.space_to_batch if call.operation.operator == "SpaceToBatchND" else blocks.batch_to_space
    if call.has(1):
        return call.from_image(move(call.image(), call.ints(1), call.pairs(2)))
    sizes, numbers = call.options.blocks.int32.tolist(), call.options.pads.int32.tolist()
    pads = ops.paired("leading and trailing pads", numbers[::2], numbers[1::2])
    return call.from_image(move(call.image(), sizes, pads))
