"""Gives the operands of quantised nodes the types and scales that NNAPI's integer operations want."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ferrule.plugin import Node, Quantized, Value
from ferrule_nnapi.codes import Op
from ferrule_nnapi.lowering.builder import ModelBuilder, RuleRequest, Unsupported, constant
from ferrule_nnapi.lowering.scales import SMALLEST_SCALE, relabel, to_float, with_sign
from ferrule_nnapi.model import BYTES, FLOAT32, INT8, INT32, NnapiOperand, Quant

_WEIGHTED = ("conv", "conv_transpose", "matmul")


def quantize(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    x, scale, zero = request.inputs
    return builder.each(Op.QUANTIZE, x, like=bytes_like(request.result, scale, zero))


def dequantize(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    return to_float(builder, _labelled(builder, *request.inputs))


def inner_request(builder: ModelBuilder, pieces: Quantized, read: Mapping[Value, NnapiOperand]) -> RuleRequest:
    """The operator inside a `quantized` node, on operands that carry their scales."""
    output = pieces.output
    if output is None:
        raise Unsupported("NNAPI's quantised operations do not give floats")
    stored = NnapiOperand(output.tensor.dtype, output.tensor.shape or (1,))
    result = bytes_like(stored, read[output.scale], read[output.zero_point])
    triples = [(read[each.tensor], read[each.scale], read[each.zero_point]) for each in pieces.operands]
    if pieces.kind in _WEIGHTED:
        x, weights = _layer_operands(builder, triples[0], triples[1], result.dtype)
        operands = [x, weights, _bias(x, weights, result, triples[2] if len(triples) > 2 else None)]
    else:
        operands = [with_sign(_labelled(builder, *triple), result.dtype) for triple in triples]
    return RuleRequest(pieces.attrs, operands, result, quantized=True)


def _layer_operands(
    builder: ModelBuilder, data: Sequence[NnapiOperand], weighting: Sequence[NnapiOperand], dtype: np.dtype
) -> tuple[NnapiOperand, NnapiOperand]:
    """Only the product of the two scales counts, so constant weights make up for an input that has another."""
    x, (weights, scale, zero) = data[0], weighting
    wanted = bytes_like(*data).quant
    if x.computed and x.quant.zero == wanted.zero and weights.data is not None:
        scale = constant(_parameters(scale, zero)[0] * np.float32(wanted.scale / x.quant.scale))
    else:
        x = relabel(builder, x, wanted)
    x = with_sign(x, dtype)
    return x, _weights(builder, x, weights, scale, zero)


def scale_read(node: Node, value: Value) -> Quant | None:
    """The one scale at which `node` reads `value`, if it states one."""
    if node.kind not in ("quantized", "dequantize"):
        return None
    parameters = node.inputs[node.inputs.index(value) + 1 :][:2]
    if len(parameters) < 2 or any(each.data is None for each in parameters):
        return None
    try:
        return _per_tensor(*(constant(each.data) for each in parameters))
    except Unsupported:
        return None


def _parameters(scale: NnapiOperand, zero: NnapiOperand) -> tuple[np.ndarray, np.ndarray]:
    if scale.data is None or zero.data is None:
        raise Unsupported("NNAPI needs constant scales and zero points")
    if scale.dtype != FLOAT32 or not (np.isfinite(scale.data) & (scale.data >= SMALLEST_SCALE)).all():
        raise Unsupported("NNAPI needs scales that are positive float32 numbers")
    return scale.data, zero.data


def _per_tensor(scale: NnapiOperand, zero: NnapiOperand) -> Quant:
    scales, zeros = _parameters(scale, zero)
    if _varies(scales) or _varies(zeros):
        raise Unsupported("NNAPI takes a scale for each channel only for weights")
    return Quant(float(scales.flat[0]), int(zeros.flat[0]))


def _varies(array: np.ndarray) -> bool:
    return bool((array != array.flat[0]).any())


def bytes_like(x: NnapiOperand, scale: NnapiOperand, zero: NnapiOperand) -> NnapiOperand:
    if x.dtype not in BYTES or zero.dtype != x.dtype:
        raise Unsupported(f"NNAPI's quantised tensors are int8 or uint8, not {x.dtype}")
    return NnapiOperand(x.dtype, x.shape, _per_tensor(scale, zero))


def _labelled(builder: ModelBuilder, x: NnapiOperand, scale: NnapiOperand, zero: NnapiOperand) -> NnapiOperand:
    return relabel(builder, x, bytes_like(x, scale, zero).quant)


def _weights(
    builder: ModelBuilder, x: NnapiOperand, weights: NnapiOperand, scale: NnapiOperand, zero: NnapiOperand
) -> NnapiOperand:
    """Weights of the input's dtype with one scale, or symmetric int8 with a scale for each output channel."""
    scales, zeros = _parameters(scale, zero)
    if weights.data is None or weights.dtype not in BYTES:
        return with_sign(_labelled(builder, weights, scale, zero), x.dtype)
    if not _varies(scales) and not _varies(zeros):
        return with_sign(constant(weights.data, Quant(float(scales.flat[0]), int(zeros.flat[0]))), x.dtype)
    centered = weights.data.astype(np.int16) - zeros
    if scales.size != scales.shape[-1] or centered.min() < -128 or centered.max() > 127:
        raise Unsupported("NNAPI wants weights with several scales to be symmetric int8, with one for each output")
    each = np.broadcast_to(scales.ravel(), weights.shape[-1:])
    last = len(weights.shape) - 1
    return replace(constant(centered.astype(INT8), Quant(0.0, 0)), channel_scales=(last, tuple(each.tolist())))


def _bias(
    x: NnapiOperand, weights: NnapiOperand, result: NnapiOperand, given: Sequence[NnapiOperand] | None
) -> NnapiOperand:
    """An int32 bias in steps of the input's scale times the weights'."""
    weight_scales = weights.channel_scales[1] if weights.channel_scales else [weights.quant.scale]
    steps = np.float32(x.quant.scale) * np.array(weight_scales, FLOAT32)
    if not (np.isfinite(steps) & (steps >= SMALLEST_SCALE)).all():
        raise Unsupported("the product of its scales is out of float32's range")
    quant = Quant(0.0 if weights.channel_scales else float(steps[0]), 0)
    if given is None:
        return constant(np.zeros(weights.shape[-1], INT32), quant)
    bias, scale, zero = given
    scales, zeros = _parameters(scale, zero)
    if bias.data is None:
        if bias.source and bias.dtype == INT32 and not zeros.any() and np.allclose(scales, steps, rtol=1e-6, atol=0):
            return replace(bias, quant=quant)
        raise Unsupported("NNAPI needs a quantised operation's bias to be constant, or int32 at the product's scale")
    exact = (bias.data.astype(float) - zeros) * scales / steps
    rounded = np.rint(exact)
    lost = np.abs(rounded - exact) * steps / result.quant.scale  # in steps of the output
    if not ((np.abs(rounded) < 2**31) & (lost < 0.05)).all():
        raise Unsupported("its bias cannot be held as an int32 at the scale of the input times that of the weights")
    return constant(rounded.astype(INT32), quant)
