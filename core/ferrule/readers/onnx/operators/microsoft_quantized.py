"""The quantised operators of the com.microsoft domain."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32, is_float, is_integer
from ferrule.ops import BlockWeights, Tensor
from ferrule.readers.onnx.operators.layers import conv, gemm, max_pool
from ferrule.readers.onnx.operators.normalization import over_later_axes
from ferrule.readers.onnx.operators.quantization import dynamic_quantize_linear, per_row
from ferrule.readers.onnx.operators.recurrent import recurrent_layer
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import delegate, operator

# The values that bitsandbytes' 4-bit codes stand for: FP4, and the normal quantiles of NF4.
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_BNB4_VALUES = {0: (*_FP4, *(-value for value in _FP4)), 1: _NF4}
#: The `accuracy_level` at which onnxruntime rounds activations to 8 bits.
_INT8_ACCURACY = 4
_SHORTEST_BLOCK = 16


def _requantized(y: Tensor, dtype: np.dtype, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    return ops.quantize(y, scale, ops.tensor(0, dtype) if zero is None else zero)


def _reals(inputs: Sequence[Any]) -> list[Tensor]:
    """From triples of tensor, scale and zero point. A zero point may be left out."""
    triples = [inputs[at : at + 3] for at in range(0, len(inputs), 3)]
    ops.check(all(len(triple) > 1 and None not in triple[:2] for triple in triples), "an input lacks data or a scale")
    return [ops.dequantize(*triple) for triple in triples]


def _through_floats(function: Callable[..., Tensor], operands: int = 1) -> Callable[..., Tensor]:
    """An operator on `operands` triples of tensor, scale and zero point, then the output's scale and zero point."""

    def build(first: Tensor, *others: Tensor | None, **attributes: Any) -> Tensor:
        inputs: list[Any] = [first, *others]
        ops.check(len(inputs) - 3 * operands in (1, 2), "it cannot have {} inputs", len(inputs))
        ops.check(inputs[3 * operands] is not None, "its output has no scale")
        reals = _reals(inputs[: 3 * operands])
        return _requantized(function(*reals, **attributes), first.dtype, *inputs[3 * operands :])

    return build


def _pool(x: Tensor, *, channels_last: int = 0, **attributes: Any) -> Tensor:
    y = delegate("AveragePool", [ops.channels_first(x) if channels_last else x], attributes)
    return ops.channels_last(y) if channels_last else y


def _global_pool(x: Tensor, *, channels_last: int = 0) -> Tensor:
    return ops.reduce("mean", x, range(1, x.ndim - 1) if channels_last else range(2, x.ndim))


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return ops.softmax(x, axis) if opset >= 13 else over_later_axes(ops.softmax, x, axis)


for _name, _function, _operands in (
    ("Add", lambda a, b: a + b, 2),
    ("Mul", lambda a, b: a * b, 2),
    ("Sigmoid", lambda x: ops.sigmoid(x), 1),
    ("LeakyRelu", lambda x, *, alpha=0.01: ops.leaky_relu(x, alpha=alpha), 1),
    ("AveragePool", _pool, 1),
    ("GlobalAveragePool", _global_pool, 1),
    ("Softmax", _softmax, 1),
):
    operator(f"com.microsoft.QLinear{_name}", forwards_to=_function)(_through_floats(_function, _operands))


@operator("com.microsoft.QLinearConv", forwards_to=conv)
def qlinear_conv_in_any_layout(x: Tensor, *inputs: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
    y = delegate("QLinearConv", [ops.channels_first(x) if channels_last else x, *inputs], attributes)
    return ops.channels_last(y) if channels_last else y


@operator("com.microsoft.NhwcMaxPool", forwards_to=max_pool)
def nhwc_max_pool(x: Tensor, *, node: OnnxNode, **attributes: Any) -> Tensor:
    return ops.channels_last(max_pool(ops.channels_first(x), node=node, **attributes)[0])


@operator("com.microsoft.QLinearWhere")
def qlinear_where(condition: Tensor, first: Tensor, *others: Tensor) -> Tensor:
    return _through_floats(lambda a, b: ops.where(condition, a, b), 2)(first, *others)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(scale: Tensor, zero: Tensor, *inputs: Tensor | None, axis: int) -> Tensor:
    return ops.concat([ops.quantize(x, scale, zero) for x in _reals(inputs)], axis)


@operator("com.microsoft.QGemm")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a_scale = a_scale.reshape(()) * alpha
    right = ops.dequantize(b.transpose([1, 0]) if transB else b, b_scale, b_zero)
    bias = None if c is None else ops.dequantize(c.broadcast_to(b_scale.shape), a_scale * b_scale)
    y = gemm(ops.dequantize(a, a_scale, a_zero), right, bias, transA=transA)
    return y if scale is None else _requantized(y, a.dtype, scale, zero)


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    left = ops.dequantize(a, per_row(a_scale), None if a_zero is None else per_row(a_zero))
    return ops.matmul(left, ops.dequantize(b, b_scale, b_zero), bias)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    q, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(q, b, scale, b_scale, zero, b_zero, bias)


@operator("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    tokens: Tensor, segments: Tensor | None, *inputs: Tensor | None, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    """After the three tables and the norm's two parameters come the mask, their five scales and their zero points."""
    ops.check(len(inputs) == 16, "it needs 18 inputs, and has {}", 2 + len(inputs))
    triples = zip(inputs[:5], inputs[6:11], inputs[11:])
    reals = [None if triple[0] is None else _reals(triple)[0] for triple in triples]
    arguments = [tokens, segments, *reals, inputs[5]]
    return delegate("com.microsoft.EmbedLayerNormalization", arguments, {"epsilon": epsilon})[:2]


@operator("com.microsoft.DynamicQuantizeLSTM", forwards_to=recurrent_layer)
def dynamic_quantize_lstm(x: Tensor, w: Tensor, r: Tensor, *inputs: Any, **attributes: Any) -> tuple[Tensor, ...]:
    """Only the weights are quantised here, which is closer to the float layer than quantising each step's state."""
    has_scales = len(inputs) >= 4 and all(isinstance(each, Tensor) for each in inputs[-4:])
    ops.check(has_scales, "it lacks the scales and zero points of its weights")
    *optional, w_scale, w_zero, r_scale, r_zero = inputs

    def real(q: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (parameter.reshape([ops.with_rank(q, 3).shape[0], 1, -1]) for parameter in (scale, zero))
        return (ops.centered(q, zero).astype(FLOAT32) * scale).transpose([0, 2, 1])

    return delegate("LSTM", [x, real(w, w_scale, w_zero), real(r, r_scale, r_zero), *optional], attributes)


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """Each byte of the last axis as `8 / bits` bytes, lowest bits first."""
    _check_bits(packed, bits)
    return ops.unpack_codes(ops.with_axes(packed, 1), bits)


def _check_bits(packed: Tensor, bits: int) -> None:
    ops.check(bits in (2, 4, 8) and packed.dtype == np.uint8, "it cannot unpack {} bits from {}", bits, packed.dtype)


def _packed_weights(codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, block: int) -> BlockWeights[Tensor]:
    """From tensors that each have a row for each row of the weights. Zero points are floats, or packed like codes."""
    _check_bits(codes, bits)
    if zeros is None:
        return ops.block_weights(codes, scales, bits=bits, block=block, zero=2 ** (bits - 1))
    zeros = zeros if is_float(zeros.dtype) else _unpacked(zeros, bits)[:, : scales.shape[1]]
    return ops.block_weights(codes, scales, bits=bits, block=block, zero_points=zeros)


@operator("com.microsoft.MatMulNBits")
def matmul_nbits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
) -> Tensor:
    ops.check(block_size > 0, "its blocks have a size of {}", block_size)
    ops.check_sizes(ops.with_axes(a, 1).shape[-1] == K, "its input {} does not have {} columns", a.shape, K)
    blocks = (K + block_size - 1) // block_size
    zeros = None if zeros is None else zeros.reshape([N, -1])
    weights = _packed_weights(packed.reshape([N, -1]), scales.reshape([N, blocks]), zeros, bits, block_size)
    if groups is not None:
        order = None if groups.data is None else _order_of_blocks(groups[:K].numpy(), block_size)
        if order is None:
            return ops.matmul(a, _with_scattered_blocks(weights, groups[:K]).astype(a.dtype).transpose([1, 0]), bias)
        if (order != np.arange(K)).any():
            a, weights = ops.take(a, ops.tensor(order), -1), _reordered(weights, order)
    return ops.block_matmul(a, weights, bias, rounds=accuracy_level == _INT8_ACCURACY)


def _order_of_blocks(groups: np.ndarray, block_size: int) -> np.ndarray | None:
    """GPTQ names each column's block. This is the order of the columns in which blocks are whole, if there is one."""
    order = np.argsort(groups.ravel(), kind="stable")
    return order if np.array_equal(groups.ravel()[order], np.arange(groups.size) // block_size) else None


def _reordered(weights: BlockWeights[Tensor], order: np.ndarray) -> BlockWeights[Tensor]:
    bits, columns = weights.attrs.bits, np.concatenate([order, np.arange(len(order), weights.shape[1])])
    codes = ops.take(ops.unpack_codes(weights.codes, bits), ops.tensor(columns), 1)
    return replace(weights, codes=ops.tensor(ops.pack_codes(codes.numpy(), bits)))


def _with_scattered_blocks(weights: BlockWeights[Tensor], groups: Tensor) -> Tensor:
    steps = ops.unpack_codes(weights.codes, weights.attrs.bits)[:, : groups.size].astype(FLOAT32)
    zeros = weights.attrs.zero if weights.shifts is None else ops.take(weights.shifts.astype(FLOAT32), groups, 1)
    return (steps - zeros) * ops.take(weights.scales.astype(FLOAT32), groups, 1)


@operator("com.microsoft.MatMulBnb4")
def matmul_bnb4(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    levels, block = ops.choice(_BNB4_VALUES, quant_type, "quant_type"), math.gcd(K, block_size)
    if transB and min(N, K, block_size) > 0 and block >= _SHORTEST_BLOCK and packed.is_known:
        ops.check(packed.dtype == np.uint8, "its weights are {}, not bytes", packed.dtype)
        stream = packed.reshape([-1])[: N * K // 2].reshape([N, K // 2]).numpy()
        # Its blocks run on from one row to the next, so those of a row are a common part of both lengths.
        scales = ops.tile(scales.reshape([-1, 1]), [1, block_size // block]).reshape([-1])[: N * K // block]
        codes, scales = stream << 4 | stream >> 4, scales.reshape([N, K // block])
        return ops.block_matmul(a, ops.block_weights(codes, scales, bits=4, block=block, levels=levels))
    values = ops.tensor(levels, a.dtype)
    codes = _unpacked(packed.reshape([-1, 1]), 4)[:, ::-1].reshape([-1])  # the high half of each byte comes first
    codes = ops.pad(codes, [(0, scales.size * block_size - codes.size)]).reshape([scales.size, block_size])
    blocks = ops.take(values, codes.astype(INT32)) * scales.reshape([-1, 1])
    w = blocks.reshape([-1])[: N * K].reshape([N, K])
    return ops.matmul(a, w.transpose([1, 0]) if transB else w)


def _table_in_blocks(
    table: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, block: int
) -> BlockWeights[Any] | None:
    """None unless its rows are whole blocks."""
    is_packed = table.dtype == np.uint8
    row_bits = table.shape[1] * (8 if is_packed else bits)
    if scales.ndim != 2 or row_bits != scales.shape[1] * block * bits or block * bits % 8:
        return None
    if is_packed:
        return _packed_weights(table, scales, None if zeros is None else ops.with_rank(zeros, 2), bits, block)
    constants = [piece for piece in (table, scales, zeros) if piece is not None]
    if not is_integer(table.dtype) or table.dtype.itemsize > 1 or not all(x.is_known and x.size for x in constants):
        return None
    return ops.weights_from_steps(table.numpy(), scales.numpy(), zero_points=None if zeros is None else zeros.numpy())


@operator("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    axis, packed = table.axis(quantize_axis), table.dtype == np.uint8
    ops.check(block_size > 0, "its blocks have a size of {}", block_size)

    if table.ndim == 2 and (table.axis(gather_axis), axis) == (0, 1):
        weights = _table_in_blocks(table, scales, zeros, bits, block_size)
        if weights is not None:
            return ops.block_gather(weights, indices).astype(scales.dtype)

    def unpacked(x: Tensor) -> Tensor:
        return _unpacked(x, bits) if packed else x.astype(np.int8)

    table = unpacked(table)
    middle = 2 ** (bits - 1) if packed else 0
    zeros = ops.full(scales.shape, middle, table.dtype) if zeros is None else unpacked(zeros)

    def gathered(parameter: Tensor) -> Tensor:
        """Rows are gathered before blocks are spread, so that the whole table is never dequantised."""
        if axis == table.axis(gather_axis):
            positions = ops.where(indices < 0, indices + table.shape[axis], indices)
            return ops.take(parameter, positions / block_size, axis)
        moved = axis + indices.ndim - 1 if axis > table.axis(gather_axis) else axis
        return ops.take(ops.take(parameter, indices, gather_axis), ops.arange(table.shape[axis]) / block_size, moved)

    steps = ops.take(table, indices, gather_axis).astype(scales.dtype)
    return (steps - gathered(zeros).astype(scales.dtype)) * gathered(scales)
