"""Convolutions: dense, depthwise, grouped and transposed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.plugin import ConvAttrs
from ferrule_nnapi.codes import Fuse, Op
from ferrule_nnapi.lowering.builder import ModelBuilder, OpArgument, RuleRequest, Unsupported, constant, reshape
from ferrule_nnapi.lowering.movement import PadPairs, padded, sliced, transpose
from ferrule_nnapi.model import FLOAT32, NnapiOperand

NHWC = False  # the value of NNAPI's layout argument
#: How many times larger a filter may grow when its dilation is written out.
MAX_SPREAD = 16


def conv(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    x, weights, bias = _image_operands(request)
    attrs = ConvAttrs.of(request)
    strides, pads, groups = attrs.strides, attrs.pads, attrs.groups
    dilations = tuple(dilation if size > 1 else 1 for dilation, size in zip(attrs.dilations, weights.shape))
    if groups == 1:
        op, extra = Op.CONV_2D, []
    elif groups == x.shape[3]:
        op, extra = Op.DEPTHWISE_CONV_2D, [weights.shape[3] // groups]
    else:
        op, extra = Op.GROUPED_CONV_2D, [groups]
        weights, dilations = _spread(weights, dilations), (1, 1)

    # NNAPI wants each pad to be shorter than the filter's reach, and not negative.
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(weights.shape, dilations)]
    kept = [(_clamp(before, limit - 1), _clamp(after, limit - 1)) for (before, after), limit in zip(pads, reach)]
    x = _resized(builder, x, np.subtract(pads, kept).tolist())

    filters = _filter(builder, weights, op)
    arguments: list[OpArgument] = [x, filters, bias, *geometry(kept, strides), *extra, Fuse.NONE]
    if op is Op.GROUPED_CONV_2D:
        arguments.append(NHWC)
    elif dilations != (1, 1):
        arguments += [NHWC, *reversed(dilations)]
    return builder.emit(op, arguments, request.result)


def conv_transpose(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    x, weights, bias = _image_operands(request)
    attrs = ConvAttrs.of(request)
    strides, dilations, pads = attrs.strides, attrs.dilations, attrs.pads
    if attrs.groups == 1 and dilations == (1, 1) and np.min(pads) >= 0:
        op = Op.TRANSPOSE_CONV_2D
        filters = _filter(builder, weights, op)
        arguments: list[OpArgument] = [x, filters, bias, *geometry(pads, strides), Fuse.NONE, NHWC]
        return builder.emit(op, arguments, request.result)

    # The rest is a plain convolution, by the mirrored filter, of the input with zeros between its pixels.
    batch, height, width, channels = x.shape
    gaps = [(0, 0), (0, 0), (0, strides[0] - 1), (0, 0), (0, strides[1] - 1), (0, 0)]
    x = padded(builder, reshape(x, (batch, height, 1, width, 1, channels)), gaps)
    x = reshape(x, (batch, height * strides[0], width * strides[1], channels))
    if weights.data is None:
        last = [weights.shape[0] - 1, weights.shape[1] - 1, 0, 0]
        mirrored = sliced(builder, weights, last, (-1, -1, 1, 1), weights.shape)
    else:
        mirrored = replace(weights, data=weights.data[::-1, ::-1])
    full_pads = []
    for taps, dilation, stride, (before, after) in zip(weights.shape, dilations, strides, pads):
        overhang = (taps - 1) * dilation
        full_pads.append((overhang - before, overhang - after - (stride - 1)))
    plain = attrs.replace(strides=(1, 1), pads=full_pads)
    return conv(builder, replace(request, inputs=[x, mirrored, bias], attrs=plain))


def unstrided_conv(builder: ModelBuilder, request: RuleRequest, groups: int = 1) -> NnapiOperand:
    """A convolution with no strides, dilations or pads, for rules that are best said as one."""
    attrs = ConvAttrs(strides=(1, 1), dilations=(1, 1), pads=((0, 0), (0, 0)), groups=groups)
    return conv(builder, replace(request, attrs=attrs))


def geometry(pads: PadPairs, strides: Sequence[int]) -> list[int]:
    """Pads and strides in NNAPI's order, which has the width first."""
    (top, bottom), (left, right) = pads
    return [left, right, top, bottom, strides[1], strides[0]]


def weighted_operands(request: RuleRequest) -> tuple[NnapiOperand, NnapiOperand, NnapiOperand]:
    """The input, the weights and the bias, which NNAPI always wants."""
    x, weights, *bias = request.inputs
    if x.dtype != FLOAT32 and not request.quantized:
        raise Unsupported(f"NNAPI multiplies by weights in float32 or quantised, and not in plain {x.dtype}")
    return x, weights, bias[0] if bias else constant(np.zeros(weights.shape[-1], FLOAT32))


def _image_operands(request: RuleRequest) -> tuple[NnapiOperand, NnapiOperand, NnapiOperand]:
    if len(request.result.shape) != 4:
        raise Unsupported("NNAPI has no convolution over more than two axes")
    return weighted_operands(request)


def _filter(builder: ModelBuilder, weights: NnapiOperand, op: Op) -> NnapiOperand:
    """Weights of `[H,W,C,O]` in the layout that `op` wants."""
    height, width, _, outputs = weights.shape
    if op is Op.DEPTHWISE_CONV_2D:
        laid_out, axis = reshape(weights, (1, height, width, outputs)), 3
    else:
        laid_out, axis = transpose(builder, weights, (3, 0, 1, 2)), 0
    if weights.channel_scales is None:
        return laid_out
    _, scales = weights.channel_scales
    return replace(laid_out, channel_scales=(axis, scales))


def _spread(weights: NnapiOperand, dilations: Sequence[int]) -> NnapiOperand:
    """The filter with its dilation written out as zeros."""
    if tuple(dilations) == (1, 1):
        return weights
    if weights.data is None:
        raise Unsupported("NNAPI cannot dilate a grouped convolution whose weights are computed")
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(weights.shape, dilations)]
    if reach[0] * reach[1] > MAX_SPREAD * weights.shape[0] * weights.shape[1]:
        raise Unsupported("NNAPI cannot dilate a grouped convolution, and this one is too wide to fill with zeros")
    spread = np.full((*reach, *weights.shape[2:]), weights.quant.zero, weights.dtype)
    spread[:: dilations[0], :: dilations[1]] = weights.data
    return replace(weights, shape=spread.shape, data=spread)


def _resized(builder: ModelBuilder, x: NnapiOperand, pads: PadPairs) -> NnapiOperand:
    """An image with zeros added at its edges, and with pixels cut off where a pad is negative."""
    pads = [(0, 0), *pads, (0, 0)]
    x = padded(builder, x, [(max(before, 0), max(after, 0)) for before, after in pads])
    shape = tuple(size + min(before, 0) + min(after, 0) for size, (before, after) in zip(x.shape, pads))
    if min(shape) < 1:
        raise Unsupported("its pads crop away the whole input")
    return sliced(builder, x, [max(-before, 0) for before, _ in pads], (1, 1, 1, 1), shape)


def _clamp(pad: int, most: int) -> int:
    return min(max(pad, 0), most)
