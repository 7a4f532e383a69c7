"""MediaPipe's custom operators for pictures and landmarks.

A transform is a matrix [N, 4, 4] whose first two rows take (x, y, 0, 1) in a crop to x and y in the whole picture.
"""

from __future__ import annotations

import math

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32
from ferrule.ops import Tensor, check, check_sizes
from ferrule.ops.sampling import sample
from ferrule.ops.windows import window_taps
from ferrule.readers.tflite.call import Call, activate, operator
from ferrule.readers.tflite.custom_options import OptionMap, struct_fields

_SAME, _VALID = 1, 2
#: MediaPipe keeps a place in a window as a float, with this added so that cutting off the fraction is safe.
_INDEX_MARGIN = 0.1


def _floats(call: Call, index: int, rank: int) -> Tensor:
    x = ops.with_rank(call.real(index), rank)
    check(x.dtype == FLOAT32, "input {} is {}, and MediaPipe's operator takes float32", index, x.dtype)
    return x


@operator("Convolution2DTransposeBias")
def _transpose_conv(call: Call) -> Tensor:
    padding, stride_w, stride_h = struct_fields(call.operation, 3)
    x, w = call.real(0), call.real(1, (1, 2, 3, 0))
    strides = stride_h, stride_w
    check(min(strides) > 0, "its strides are {}", strides)
    pads = [
        ops.split_padding(max(taps - (size - 1) % stride - 1, 0) if padding == _SAME else 0, "same_upper")
        for size, taps, stride in zip(x.shape[1:3], w.shape, strides)
    ]
    return ops.conv_transpose(x, w, call.bias(2, 0, 1), strides=strides, pads=pads)


@operator("MaxPoolingWithArgmax2D")
def _max_pool_with_places(call: Call) -> list[Tensor]:
    padding, stride_w, stride_h, width, height, activation = struct_fields(call.operation, 6)
    check(padding in (_SAME, _VALID), "padding {} is unknown", padding)
    x, window, strides = _floats(call, 0, 4), (height, width), (stride_h, stride_w)
    attrs = ops.window_attrs(x, window, strides, None, "same_upper" if padding == _SAME else "valid")
    largest = ops.pool("max", x, window, strides=strides, pads=attrs.pads)
    taps = window_taps(ops.channels_first(x), window, largest.shape[1:3], attrs, -math.inf)
    places = ops.channels_last(ops.argreduce("max", taps, -1, keepdims=False))
    return [activate(largest, activation), places.astype(FLOAT32) + _INDEX_MARGIN]


@operator("MaxUnpooling2D")
def _max_unpool(call: Call) -> Tensor:
    _, stride_w, stride_h, width, height = struct_fields(call.operation, 5)
    x, places = _floats(call, 0, 4), _floats(call, 1, 4)
    window, strides = (height, width), (stride_h, stride_w)
    check(window == strides and min(window) > 0, "its window {} is not its strides {}", window, strides)
    check_sizes(places.shape == x.shape, "indices {} do not fit data {}", places.shape, x.shape)
    x, places = (each[:, :, None, :, None] for each in (x, ops.floor(places)))
    numbers = ops.arange(height * width, FLOAT32).reshape([height, 1, width, 1])
    batch, rows, _, columns, _, channels = x.shape
    return ops.where(ops.equal(places, numbers), x, 0).reshape([batch, rows * height, columns * width, channels])


@operator("Resampler")
def _resample(call: Call) -> Tensor:
    picture, warp = _floats(call, 0, 4), _floats(call, 1, 4)
    fits = warp.shape[0] == picture.shape[0] and warp.shape[-1] == 2
    check_sizes(fits, "positions {} do not fit picture {}", warp.shape, picture.shape)
    x, y = warp[..., 0], warp[..., 1]
    inside = (x > -1) & (x < picture.shape[2]) & (y > -1) & (y < picture.shape[1])
    return ops.where(inside[..., None], sample(picture, [y, x]), 0)


def _transformed(call: Call, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Points [N, points] or [1, points], through the transform that is the second input."""
    matrix = call.real(1)
    check_sizes(matrix.size == 16 * call.raw(0).shape[0], "{} is not a 4 by 4 matrix for each item", matrix.shape)
    rows = matrix.reshape([call.raw(0).shape[0], 4, 4, 1])[:, :2]
    points = rows[:, :, 0] * x[:, None] + rows[:, :, 1] * y[:, None] + rows[:, :, 3]
    return points[:, 0], points[:, 1]


@operator("TransformTensorBilinear")
def _crop(call: Call) -> Tensor:
    picture, options = _floats(call, 0, 4), OptionMap(call.operation)
    height, width = options.count("output_height"), options.count("output_width")
    # The transform counts from a pixel's corner, and sampling from its centre.
    centres = [ops.arange(width, FLOAT32) + 0.5, ops.arange(height, FLOAT32)[:, None] + 0.5]
    centres = [each.broadcast_to([height, width]).reshape([1, height * width]) for each in centres]
    x, y = (each - 0.5 for each in _transformed(call, *centres))
    batch, rows, columns, channels = picture.shape
    is_outside = (x < 0) | (x > columns - 1) | (y < 0) | (y > rows - 1)
    crop = ops.where(is_outside[..., None], 0, sample(picture, [y, x], padding="border"))
    return crop.reshape([batch, height, width, channels])


def _landmarks(call: Call, *widths: int) -> Tensor:
    points = _floats(call, 0, 3)
    check_sizes(points.shape[-1] in widths, "{} is not a shape for its landmarks", points.shape)
    return points


@operator("TransformLandmarks")
def _transform_landmarks(call: Call) -> Tensor:
    points = _landmarks(call, 2, 3)
    moved = ops.stack(_transformed(call, points[..., 0], points[..., 1]), -1)
    return moved if points.shape[-1] == 2 else ops.concat([moved, points[..., 2:]], -1)


def _middle_and_extent(values: Tensor) -> tuple[Tensor, Tensor]:
    least, most = ops.reduce("min", values, [-1]), ops.reduce("max", values, [-1])
    return (least + most) / 2, most - least


@operator("Landmarks2TransformMatrix")
def _transform_around_landmarks(call: Call) -> Tensor:
    """The crop is the box of some landmarks, turned so that the line through two of them has the target's angle."""
    points, options = _landmarks(call, 3), OptionMap(call.operation)
    left, right = options.integer("left_rotation_idx"), options.integer("right_rotation_idx")
    subset = options.integers("subset_idxs")
    for index in (left, right, *subset):
        check_sizes(0 <= index < points.shape[1], "it refers to landmark {}, and has {}", index, points.shape[1])
    line = points[:, right] - points[:, left]
    angle = options.number("target_rotation_radians", 0) - ops.elementwise("atan2", line[:, 1:2], line[:, :1])
    cos, sin = ops.elementwise("cos", angle), ops.elementwise("sin", angle)

    chosen = ops.take(points, ops.tensor(np.array(subset, np.int32)), 1)
    x, y = chosen[..., 0], chosen[..., 1]
    across, width = _middle_and_extent(cos * x - sin * y)
    down, height = _middle_and_extent(sin * x + cos * y)

    scales = options.number("scale_x"), options.number("scale_y")
    check(min(scales) > 0, "its scales are {}", scales)
    width, height = width * scales[0], height * scales[1]
    step_x, step_y = width / options.count("output_width"), height / options.count("output_height")
    start_x, start_y = across - width / 2, down - height / 2
    zero = ops.full(angle.shape, 0, FLOAT32)
    entries = [
        *(cos * step_x, sin * step_y, zero, cos * start_x + sin * start_y),
        *(-sin * step_x, cos * step_y, zero, cos * start_y - sin * start_x),
        ops.tensor(np.eye(4, dtype=FLOAT32)[2:].reshape(1, 8)).broadcast_to([points.shape[0], 8]),
    ]
    return ops.concat(entries, -1).reshape([points.shape[0], 4, 4])
