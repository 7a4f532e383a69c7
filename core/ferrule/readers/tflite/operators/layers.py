"""Convolutions, matrix products, pooling, resizing and normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.kinds.attributes import Coordinates, PoolOp
from ferrule.kinds.heavy import span
from ferrule.ops import Tensor, check
from ferrule.ops.response_norm import local_response_norm
from ferrule.readers.tflite.call import Call, operator

_OUTPUTS_LAST = (1, 2, 3, 0)


def _per_axis(call: Call, field: str, axes: str = "hw") -> list[int]:
    return [getattr(call.options, f"{field}_{axis}") for axis in axes]


def _window(call: Call, axes: str = "hw") -> dict[str, Any]:
    return {"strides": _per_axis(call, "stride", axes), "pads": "valid" if call.options.valid else "same_upper"}


def _convolve(call: Call, perm: Sequence[int] | None, axes: str) -> Tensor:
    x, w = (ops.with_rank(each, len(axes) + 2) for each in (call.real(0), call.real(1, perm)))
    check(w.shape[-2] > 0, "its weights {} have no channels", w.shape)
    attrs = {"dilations": _per_axis(call, "dilation", axes), "groups": x.shape[-1] // w.shape[-2]}
    return call.activated(ops.conv(x, w, call.bias(2, 0, 1), **_window(call, axes), **attrs))


@operator("CONV_2D")
def _conv(call: Call) -> Tensor:
    return _convolve(call, _OUTPUTS_LAST, "hw")


@operator("DEPTHWISE_CONV_2D")
def _depthwise_conv(call: Call) -> Tensor:
    return _convolve(call, (1, 2, 0, 3), "hw")


@operator("CONV_3D")
def _conv_3d(call: Call) -> Tensor:
    return _convolve(call, None, "dhw")


def _spread(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    sizes: Sequence[Any],
    strides: Sequence[int],
    valid: bool,
    dilations: Sequence[int] = (1, 1),
) -> Tensor:
    """The transpose of the convolution that would take an input of `sizes`."""
    pads = []
    check(min(strides) > 0, "its strides are {}", strides)
    axes = ops.paired("axes, sizes and strides", x.shape[1:-1], sizes, map(span, w.shape[:-2], dilations), strides)
    for size, new_size, covered, stride in axes:
        before = 0 if valid else max((new_size - 1) // stride * stride + covered - new_size, 0) // 2
        pads.append((before, (size - 1) * stride + covered - before - new_size))
    return ops.conv_transpose(x, w, bias, strides=strides, dilations=dilations, pads=pads)


@operator("TRANSPOSE_CONV")
def _transpose_conv(call: Call) -> Tensor:
    x, w, bias = call.real(2), call.real(1, _OUTPUTS_LAST), call.bias(3, 2, 1)
    return call.activated(_spread(x, w, bias, call.ints(0)[1:-1], _per_axis(call, "stride"), call.options.valid))


@operator("CONV_3D_TRANSPOSE")
def _transpose_conv_3d(call: Call) -> Tensor:
    x, w, bias = call.real(2), call.real(1, (0, 1, 2, 4, 3)), call.bias(3, 2, 1)
    strides, dilations = _per_axis(call, "stride", "dhw"), _per_axis(call, "dilation", "dhw")
    return call.activated(_spread(x, w, bias, call.ints(0)[1:-1], strides, call.options.valid, dilations))


@operator("FULLY_CONNECTED")
def _fully_connected(call: Call) -> Tensor:
    check(not call.options.shuffled, "its weights are shuffled for one kernel. Convert it with the default format")
    if blocks := call.blocks(1):
        x = call.real(0) if call.options.keep_dims else call.real(0).reshape([-1, blocks.shape[1]])
        bias = call.real(2).reshape([-1]) if call.has(2) else None
        ops.check_sizes(x.shape[-1:] == blocks.shape[1:], "cannot multiply {} by weights {}", x.shape, blocks.shape)
        return call.activated(ops.block_matmul(x, blocks, bias, rounds=True))  # as LiteRT does
    x, w = call.raw(0), call.real(1, (1, 0))
    if not call.options.keep_dims:
        call.values[0] = x.reshape([-1, w.shape[0]])
    return call.activated(ops.matmul(call.real(0), w, call.bias(2, 0, 1)))


@operator("BATCH_MATMUL")
def _batch_matmul(call: Call) -> Tensor:
    def operand(index: int, transposed: bool) -> Tensor:
        rank = call.raw(index).ndim
        return call.real(index, (*range(rank - 2), rank - 1, rank - 2) if transposed else None)

    return ops.matmul(operand(0, call.options.transpose_a), operand(1, call.options.transpose_b))


def _pool(call: Call, op: PoolOp, x: Tensor) -> Tensor:
    return ops.pool(op, x, [call.options.height, call.options.width], **_window(call))


@operator("MAX_POOL_2D")
def _max_pool(call: Call) -> Tensor:
    return call.activated(_pool(call, "max", call.real(0)))


@operator("AVERAGE_POOL_2D")
def _average_pool(call: Call) -> Tensor:
    return call.activated(_pool(call, "average", call.real(0)))


@operator("L2_POOL_2D")
def _l2_pool(call: Call) -> Tensor:
    return call.activated(ops.sqrt(_pool(call, "average", ops.power(call.real(0), 2))))


def _resized_shape(call: Call) -> list[Any]:
    batch, _, _, channels = ops.with_rank(call.raw(0), 4).shape
    height, width = call.raw(1).reshape([2]).ints()
    return [batch, height, width, channels]


@operator("RESIZE_BILINEAR")
def _resize_bilinear(call: Call) -> Tensor:
    options = call.options
    unaligned: Coordinates = "half_pixel" if options.half_pixel else "asymmetric"
    coordinates: Coordinates = "align_corners" if options.align_corners else unaligned
    return ops.resize(call.real(0), _resized_shape(call), "linear", coordinates=coordinates)


def _nearest_sources(size: int, new_size: int, align_corners: bool, half_pixel: bool) -> np.ndarray:
    """LiteRT works in float32, which decides the positions that lie on the edge of a sample."""
    ends = int(align_corners and new_size > 1)
    scale = np.float32(size - ends) / np.float32(max(new_size - ends, 1))
    positions = (np.arange(new_size, dtype=np.float32) + np.float32(half_pixel / 2)) * scale
    return np.minimum(np.floor(positions.astype(np.float64) + align_corners / 2), size - 1)


@operator("RESIZE_NEAREST_NEIGHBOR")
def _resize_nearest(call: Call) -> Tensor:
    x, shape = call.raw(0), _resized_shape(call)
    align_corners, half_pixel = bool(call.options.align_corners), bool(call.options.half_pixel)
    # Scales that are powers of two are exact.
    is_exact = (any(shape[axis] == x.shape[axis] * k for k in (1, 2, 4, 8)) for axis in (1, 2))
    if not align_corners and all(is_exact):
        return ops.resize(x, shape, coordinates="asymmetric", rounding="floor")
    for axis in (1, 2):
        sizes = x.shape[axis], shape[axis]
        x = ops.take(x, ops.derived(np.int32, sizes[1:], _nearest_sources, *sizes, align_corners, half_pixel), axis)
    return x


@operator("SOFTMAX")
def _softmax(call: Call) -> Tensor:
    x, beta = call.real(0), call.options.beta
    return ops.softmax(x if beta == 1 else x * beta)


@operator("LOG_SOFTMAX")
def _log_softmax(call: Call) -> Tensor:
    return ops.softmax(call.real(0), log=True)


@operator("L2_NORMALIZATION")
def _l2_normalization(call: Call) -> Tensor:
    x = call.real(0)
    return call.activated(x / ops.maximum(ops.sqrt(ops.reduce("sum", x * x, [-1])), 1e-6))


@operator("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(call: Call) -> Tensor:
    x, options = call.real(0), call.options
    radius = min(options.radius, ops.with_axes(x, 1).shape[-1])
    return local_response_norm(x, radius, radius, bias=options.bias, alpha=options.alpha, beta=options.beta)


@operator("RFFT2D")
def _rfft2d(call: Call) -> Tensor:
    x = ops.with_axes(call.real(0), 2)
    rows, columns = map(int, call.raw(1).reshape([2]).ints())
    check(rows > 0 and columns > 0, "it cannot transform {} by {} points", rows, columns)
    result = (np.complex64, (*x.shape[:-2], rows, columns // 2 + 1))

    def transform(array: np.ndarray) -> list[np.ndarray]:
        # The converter writes a 1-D transform as a 2-D one of a single row.
        spectrum = np.fft.rfft(array[..., :1, :], columns) if rows == 1 else np.fft.rfft2(array, (rows, columns))
        return [spectrum.astype(np.complex64, copy=False)]

    return ops.host(transform, [x], [result])[0]
