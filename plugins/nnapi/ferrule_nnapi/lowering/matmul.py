"""Matrix products, as FULLY_CONNECTED or BATCH_MATMUL."""

from __future__ import annotations

import math
from dataclasses import replace

from ferrule_nnapi.codes import LEVEL_6, Fuse, Op
from ferrule_nnapi.lowering.builder import Argument, Builder, Step, Unsupported, reshape
from ferrule_nnapi.lowering.convolution import dense, weighted_operands
from ferrule_nnapi.lowering.elementwise import binary
from ferrule_nnapi.lowering.movement import broadcast, joined, sliced, transpose
from ferrule_nnapi.model import Operand

#: Without BATCH_MATMUL each matrix of a batch takes operations of its own.
MAX_UNROLLED = 32


def matmul(builder: Builder, step: Step) -> Operand:
    a, b, bias = weighted_operands(step)
    depth, columns = b.shape[-2:]
    if b.size == depth * columns:
        return _by_one_matrix(builder, step, a, reshape(b, (depth, columns)), bias)
    if b.channel_scales:
        raise Unsupported("NNAPI has no batched product that is quantised per channel")

    *batch, rows, _ = step.result.shape
    count = math.prod(batch)
    a, b = (reshape(broadcast(builder, x, (*batch, *x.shape[-2:])), (count, *x.shape[-2:])) for x in (a, b))
    biased = bias.data is None or bias.data.any()
    if builder.supports(Op.BATCH_MATMUL, a.dtype) and not (step.quantized and biased):
        product = builder.emit(Op.BATCH_MATMUL, [a, b, False, False], step.result, (count, rows, columns))
        return binary(builder, Op.ADD, product, bias) if biased else product
    if count > MAX_UNROLLED:
        raise Unsupported(f"{count} products at once need BATCH_MATMUL, which has no uint8 and needs level {LEVEL_6}")
    products = []
    for index in range(count):
        left, right = (sliced(builder, x, (index, 0, 0), (1, 1, 1), (1, *x.shape[1:])) for x in (a, b))
        products.append(_by_one_matrix(builder, step, left, reshape(right, (depth, columns)), bias))
    return joined(builder, products, 0)


def _by_one_matrix(builder: Builder, step: Step, a: Operand, b: Operand, bias: Operand) -> Operand:
    depth, columns = b.shape
    rows = a.size // depth
    if b.channel_scales:  # only convolutions take a scale for each channel
        inputs = [reshape(a, (1, rows, 1, depth)), reshape(b, (1, 1, depth, columns)), bias]
        return dense(builder, replace(step, inputs=inputs, result=replace(step.result, shape=(1, rows, 1, columns))))
    arguments: list[Argument] = [reshape(a, (rows, depth)), transpose(builder, b, (1, 0)), bias, Fuse.NONE]
    return builder.emit(Op.FULLY_CONNECTED, arguments, step.result, (rows, columns))
