"""Matrix products, as FULLY_CONNECTED or BATCH_MATMUL."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ferrule_nnapi.codes import LEVEL_6, Fuse, Op
from ferrule_nnapi.lowering.builder import ModelBuilder, OpArgument, RuleRequest, Unsupported, reshape
from ferrule_nnapi.lowering.convolution import unstrided_conv, weighted_operands
from ferrule_nnapi.lowering.elementwise import binary
from ferrule_nnapi.lowering.movement import joined, sliced, tiled, transpose
from ferrule_nnapi.model import NnapiOperand

#: Without BATCH_MATMUL each matrix of a batch takes operations of its own.
MAX_UNROLLED = 32


def matmul(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    a, b, bias = weighted_operands(request)
    depth, columns = b.shape[-2:]
    if b.size == depth * columns:
        return _by_one_matrix(builder, request, a, reshape(b, (depth, columns)), bias)
    if b.channel_scales:
        raise Unsupported("NNAPI has no batched product that is quantised per channel")

    *batch, rows, _ = request.result.shape
    count = math.prod(batch)
    a, b = _stacked(builder, a, batch), _stacked(builder, b, batch)
    biased = bias.data is None or bias.data.any()
    if builder.supports(Op.BATCH_MATMUL, a.dtype) and not (request.quantized and biased):
        product = builder.emit(Op.BATCH_MATMUL, [a, b, False, False], request.result, (count, rows, columns))
        return binary(builder, Op.ADD, product, bias) if biased else product
    if count > MAX_UNROLLED:
        raise Unsupported(f"{count} products at once need BATCH_MATMUL, which has no uint8 and needs level {LEVEL_6}")
    products = []
    for index in range(count):
        left, right = (sliced(builder, x, (index, 0, 0), (1, 1, 1), (1, *x.shape[1:])) for x in (a, b))
        products.append(_by_one_matrix(builder, request, left, reshape(right, (depth, columns)), bias))
    return joined(builder, products, 0)


def _stacked(builder: ModelBuilder, x: NnapiOperand, batch: Sequence[int]) -> NnapiOperand:
    """A matrix for each item of the batch, along one axis."""
    matrix = x.shape[-2:]
    return reshape(tiled(builder, x, (*batch, *matrix)), (math.prod(batch), *matrix))


def _by_one_matrix(
    builder: ModelBuilder, request: RuleRequest, a: NnapiOperand, b: NnapiOperand, bias: NnapiOperand
) -> NnapiOperand:
    depth, columns = b.shape
    rows = a.size // depth
    if b.channel_scales:  # only convolutions take a scale for each channel
        inputs = [reshape(a, (1, rows, 1, depth)), reshape(b, (1, 1, depth, columns)), bias]
        result = replace(request.result, shape=(1, rows, 1, columns))
        return unstrided_conv(builder, replace(request, inputs=inputs, result=result))
    arguments: list[OpArgument] = [reshape(a, (rows, depth)), transpose(builder, b, (1, 0)), bias, Fuse.NONE]
    return builder.emit(Op.FULLY_CONNECTED, arguments, request.result, (rows, columns))
