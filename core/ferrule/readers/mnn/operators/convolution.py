"""Convolutions. Weights are [O, C/groups, *window], and those of a deconvolution [C, O/groups, *window]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.graph.symbolic import same
from ferrule.kinds.heavy import span
from ferrule.ops import Tensor, check
from ferrule.ops.blockwise import is_product_of_rows
from ferrule.ops.windows import fold_columns, window_counts, window_taps
from ferrule.readers.flatbuffer import Table
from ferrule.readers.mnn.call import Call, operator
from ferrule.readers.mnn.schema import EXPLICIT, FLOAT, SAME


@dataclass(frozen=True)
class Window:
    """The geometry of a convolution. `pads` are those before each axis, then those after."""

    kernel: Sequence[Any]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    options: Table

    @classmethod
    def of(cls, call: Call) -> Window:
        given = call.options.window
        if call.operation.operator.endswith("3D"):
            kernel, pads = given.kernel, given.pads or (0,) * len(given.kernel)
            strides, dilations = given.strides, given.dilations or (1,) * len(kernel)
        else:
            kernel, pads = (given.kernel_y, given.kernel_x), given.pads or (given.pad_y, given.pad_x)
            strides, dilations = (given.stride_y, given.stride_x), (given.dilation_y, given.dilation_x)
        if call.operation.weights is None and call.operation.operator not in ("Im2Col", "Col2Im"):
            kernel = (*call[1].shape[2:], 1)[: len(kernel)]
        pads = pads * 2 if len(pads) == len(kernel) else pads
        rank = 3 if call.operation.operator.endswith("3D") else 2
        fits = len(kernel) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank
        check(fits, "window {}, strides {}, dilations {} and pads {} do not fit", kernel, strides, dilations, pads)
        return cls(kernel, strides, dilations, pads, given)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.pads[: len(self.kernel)], self.pads[len(self.kernel) :]))

    def activated(self, y: Tensor) -> Tensor:
        if self.options.relu6:
            return ops.clip(y, 0, 6)
        return ops.relu(y) if self.options.relu else y


def _input(call: Call) -> Tensor:
    """A matrix is a batch of single pixels, and a 1-D signal has a width of 1."""
    x = ops.with_axes(call.image(), 1)
    rank = 5 if call.operation.operator.endswith("3D") else 4
    return ops.with_rank(x.unsqueeze(range(x.ndim - 1, rank - 1)), rank)


def _output(call: Call, y: Tensor) -> Tensor:
    return call.from_image(y.squeeze(range(call[0].ndim - 1, y.ndim - 1)))


def _groups(call: Call, x: Tensor) -> Any:
    return x.shape[-1] if "Depthwise" in call.operation.operator else call.options.window.groups or 1


def _weights_and_bias(call: Call, shape: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
    """Stored weights are given `shape`. Otherwise they are inputs."""
    weights = call.operation.weights
    if weights is None:
        has_bias = len(call.values) > 2 + (call[0].ndim < 5 and call.options.window.has_output_shape)
        w = call[1].reshape([call[1].shape[0], *shape[1:]])
        return w, call[2].reshape([-1]) if has_bias else None
    return weights.tensor().reshape(shape), _stored_bias(call)


def _stored_bias(call: Call) -> Tensor | None:
    bias = call.weights.bias
    return None if bias is None else ops.tensor(bias[: call.options.window.outputs])


def _is_product(x: Tensor, window: Window, inputs: Any) -> bool:
    """The converter writes every matrix product with constant weights as a convolution of single pixels."""
    single = all(same(size, 1) for size in (*x.shape[1:-1], *window.kernel, x.shape[-1] // inputs))
    return single and _has_no_pads(window)


def _has_no_pads(window: Window) -> bool:
    """For a window of one pixel."""
    return window.options.padding != EXPLICIT or not any(window.pads)


def _convolve(x: Tensor, window: Window, w: Tensor, bias: Tensor | None, scales: Any = None) -> Tensor:
    w = Tensor(w.transpose([*range(2, w.ndim), 1, 0]).value)
    check(w.shape[-2] > 0, "its weights {} have no channels", w.shape)
    groups, padding = x.shape[-1] // w.shape[-2], window.options.padding
    pads: Any = {EXPLICIT: window.pairs, SAME: "same_upper"}.get(padding, "valid")
    is_product = _is_product(x, window, w.shape[-2])
    w = w.reshape(w.shape[-2:]) if is_product else w
    w = w if scales is None else ops.dequantize(w, ops.tensor(scales), axis=-1)
    if is_product:
        return ops.matmul(x.reshape([x.shape[0], x.shape[-1]]), w, bias).reshape([*x.shape[:-1], w.shape[-1]])
    return ops.conv(x, w, bias, strides=window.strides, dilations=window.dilations, pads=pads, groups=groups)


@operator("Convolution", "ConvolutionDepthwise", "Convolution3D")
def _convolution(call: Call) -> Tensor:
    x, window, weights = _input(call), Window.of(call), call.operation.weights
    blocks = None if weights is None else weights.blocks
    if blocks is not None and x.shape[-1] == blocks.shape[1] and _is_product(x, window, blocks.shape[1]):
        y = ops.block_matmul(x.reshape([x.shape[0], x.shape[-1]]), blocks, _stored_bias(call))
        return _output(call, window.activated(y.reshape([*x.shape[:-1], y.shape[-1]])))
    is_plain = all(size == 1 for size in (*window.kernel, *window.strides)) and _has_no_pads(window)
    if blocks is not None and is_plain and x.shape[-1] == blocks.shape[1] and is_product_of_rows(x.shape):
        return _output(call, window.activated(ops.block_matmul(x, blocks, _stored_bias(call))))
    w, bias = _weights_and_bias(call, [window.options.outputs, -1, *window.kernel])
    return _output(call, window.activated(_convolve(x, window, w, bias, weights and weights.scales)))


@operator("ConvInt8", "DepthwiseConvInt8")
def _integer_convolution(call: Call) -> Tensor:
    """Old files give an int32 bias and the scale from sums to output steps. Newer ones give real values."""
    window, weights = Window.of(call), call.weights
    quantized, packed = call.options.quantized, call.options.packed
    w, bias = _weights_and_bias(call, [window.options.outputs, -1, *window.kernel])
    has_scales = packed.input_scale and packed.output_scale
    input_scale, output_scale = (packed.input_scale, packed.output_scale) if has_scales else (1, 1)
    output_zero = quantized.output_zero_point
    x = ops.dequantize(_input(call), ops.tensor(input_scale, FLOAT32), ops.tensor(quantized.zero_point, np.int8))
    lowest = 0 if window.options.relu or window.options.relu6 else None
    if weights.bias is not None and weights.scales is not None and weights.bias.dtype == INT32:
        # Both zero points are folded into this bias.
        fits = weights.values.size % len(weights.scales) == 0 and len(weights.bias) >= len(weights.scales)
        check(fits, "its weights and its bias do not fit its {} scales", len(weights.scales))
        sums = weights.values.reshape(len(weights.scales), -1).sum(1, INT32)
        steps = ops.tensor(weights.bias[: len(sums)] + sums * quantized.zero_point)
        bias = ops.dequantize(steps, ops.tensor(weights.scales * np.float32(input_scale)), axis=0)
        lowest = None if lowest is None else output_zero * output_scale
        output_zero = 0
    y = _convolve(x, window, w, bias, weights.scales)
    if quantized.output_dtype == FLOAT:
        return _output(call, window.activated(y))
    if lowest is None and quantized.lowest > -128:
        lowest = (quantized.lowest - output_zero) * output_scale
    highest = (quantized.highest - output_zero) * output_scale if quantized.highest < 127 else None
    y = ops.clip(y, lowest, highest)
    return _output(call, ops.quantize(y, ops.tensor(output_scale, FLOAT32), ops.tensor(output_zero, np.int8)))


@operator("Im2Col")
def _image_to_columns(call: Call) -> Tensor:
    """A row for each channel and tap, and a column for each window. The converter builds 3-D convolutions on it."""
    x, window = call.image(), Window.of(call)
    attrs = ops.window_attrs(x, window.kernel, window.strides, window.dilations, window.pairs)
    counts = window_counts(x.shape[1:-1], window.kernel, attrs)
    taps = window_taps(ops.channels_first(x), window.kernel, counts, attrs, 0)
    return taps.transpose([1, 4, 0, 2, 3]).reshape([taps.shape[1] * taps.shape[4], -1])


@operator("Col2Im")
def _columns_to_image(call: Call) -> Tensor:
    window = Window.of(call)
    columns = call[0][None] if call[0].ndim == 2 else call[0]
    return fold_columns(columns, call.ints(1), window.kernel, window.strides, window.dilations, window.pairs)


def _transposed_sizes(call: Call, x: Tensor, window: Window) -> list[Any]:
    if x.ndim == 4 and window.options.has_output_shape:
        return call.ints(len(call.values) - 1)[1:3]
    if window.options.padding == SAME:
        return [size * stride for size, stride in zip(x.shape[1:-1], window.strides)]
    extras = window.options.output_pads or [0] * len(window.kernel)
    axes = zip(x.shape[1:-1], window.strides, map(span, window.kernel, window.dilations), window.pairs, extras)
    return [(size - 1) * stride + covered - sum(pads) + extra for size, stride, covered, pads, extra in axes]


@operator("Deconvolution", "DeconvolutionDepthwise", "ConvTranspose3D")
def _deconvolution(call: Call) -> Tensor:
    x, window = _input(call), Window.of(call)
    channels, groups = x.shape[-1], _groups(call, x)
    w, bias = _weights_and_bias(call, [channels, -1, *window.kernel])
    check(groups >= 1, "it has {} groups", groups)
    w = w.reshape([groups, channels // groups, *w.shape[1:]])
    w = w.transpose([*range(3, w.ndim), 1, 0, 2]).reshape([*window.kernel, channels // groups, -1])
    pads = []
    for axis, new_size in enumerate(_transposed_sizes(call, x, window)):
        last_start, taps = (x.shape[axis + 1] - 1) * window.strides[axis], window.kernel[axis]
        before = window.pads[axis]
        if window.options.padding == SAME:
            excess = last_start + taps - new_size
            before = excess // 2 if excess >= 0 else -(-excess // 2)
        pads.append((before, last_start + span(taps, window.dilations[axis]) - before - new_size))
    y = ops.conv_transpose(x, w, bias, strides=window.strides, dilations=window.dilations, pads=pads, groups=groups)
    return _output(call, window.activated(y))
