"""The `quantized` nodes that have integer kernels, and the forms in which the generators take them.

Others are declined, and come back as their parts. Fusion then keeps the floats between those in registers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ferrule.plugin import MapAttrs, Node, Operand, PoolAttrs, Quantized, Value, evaluate, same
from ferrule_opencl.compiler.codegen.numbers import BYTES, FLOAT32, INT32, UINT8

LAYERS = ("conv", "conv_transpose", "matmul")
#: A sum of this many products of two 9-bit differences still fits in 32 bits.
LONGEST_SUM = 2**31 // 255**2
#: The kinds that `_as_arithmetic` makes, with their operators in C.
BYTE_ARITHMETIC = {"add_bytes": "+", "multiply_bytes": "*"}
_ARITHMETIC = ("add", "sub", "mul")
_UNBOUNDED = (-math.inf, math.inf)


class ResultGrid(NamedTuple):
    """The bounds are in steps from the zero point."""

    zero: np.int32
    low: np.float32
    high: np.float32


@dataclass(eq=False, slots=True, kw_only=True)
class IntegerLayer(Node):
    """A convolution or matmul of bytes. Its inputs are x, the weights, and the scale and the zero point of x.

    Its constants have one element, or one for each channel of the result.
    """

    #: The weights' zero points, as if the weights were signed.
    weight_zeros: Value
    #: Of each channel's weights, less their zero point. None if the model computes the weights.
    weight_sums: Value | None
    #: A result is its sum times a factor, plus a bias: in steps of the `grid`, or without one as a float.
    factors: Value
    biases: Value
    grid: ResultGrid | None

    @property
    def x_zero(self) -> Value:
        return self.inputs[3]

    @property
    def varying_scale(self) -> Value | None:
        """The scale of x, unless the factors hold it."""
        return None if _is_one_number(self.inputs[2]) else self.inputs[2]

    @property
    def has_weight_zeros(self) -> bool:
        return bool(np.any(_data(self.weight_zeros)))


def has_integer_kernel(node: Node) -> bool:
    pieces = Quantized.of(node)
    if pieces.kind in LAYERS:
        has_plain_result = _has_one_grid(pieces.output) if pieces.output else pieces.clip == _UNBOUNDED
        return has_plain_result and _suits_input(pieces) and _suits_weights(pieces)
    if not all(map(_has_one_grid, [*pieces.operands, pieces.output])):
        return False
    if pieces.kind == "map":
        return len(pieces.operands) == 1 or MapAttrs.of(pieces).op in _ARITHMETIC
    return pieces.kind == "pool" and PoolAttrs.of(pieces).op == "max" and _keeps_its_grid(pieces)


def with_integer_kernel(node: Node) -> Node:
    if node.kind != "quantized":
        return node
    pieces = Quantized.of(node)
    if pieces.kind in LAYERS:
        return _as_layer(node)
    if pieces.kind == "pool":
        return replace(node, kind="pool", inputs=node.inputs[:1], attrs=pieces.attrs)
    return _as_table(node) if len(pieces.operands) == 1 else _as_arithmetic(node)


def as_signed(numbers: np.ndarray) -> np.ndarray:
    """Unsigned bytes less 128."""
    return (numbers ^ 0x80).view(np.int8) if numbers.dtype == UINT8 else numbers


def _data(constant: Value) -> np.ndarray:
    return np.asarray(constant.data)


def _number(constant: Value) -> float:
    return _data(constant).item()


def _is_one_number(value: Value) -> bool:
    return value.data is not None and value.data.size == 1


def _is_8_bit(operand: Operand[Value]) -> bool:
    return operand.tensor.dtype in BYTES and operand.scale.dtype == FLOAT32


def _has_one_grid(operand: Operand[Value] | None) -> bool:
    if operand is None or not _is_8_bit(operand) or not all(map(_is_one_number, (operand.scale, operand.zero_point))):
        return False
    return 0 < _number(operand.scale) < math.inf


def _keeps_its_grid(pieces: Quantized) -> bool:
    """Whether a byte of the result stands for the same real as that byte of the operand."""
    x, y = pieces.operands[0], pieces.output
    assert y
    before, after = ((each.tensor.dtype, _number(each.scale), _number(each.zero_point)) for each in (x, y))
    return before == after and _result_grid(y, pieces.clip) == _result_grid(y, _UNBOUNDED)


def _suits_input(pieces: Quantized) -> bool:
    """All the terms of one sum must share a grid. Padding and computed weights take one zero point for all sums."""
    x, weights, *_ = pieces.operands
    if pieces.kind != "matmul":
        shared = [*x.scale.shape[1:], *x.zero_point.shape]
    elif _is_packed(pieces.kind, weights.tensor):
        shared = [*x.scale.shape[-1:], *x.zero_point.shape[-1:]]
    else:
        shared = [*x.scale.shape[-1:], *x.zero_point.shape]
    return _is_8_bit(x) and all(same(size, 1) for size in shared)


def _is_packed(kind: str, weights: Value) -> bool:
    return weights.data is not None and (kind != "matmul" or len(weights.shape) == 2)


def _suits_weights(pieces: Quantized) -> bool:
    _, weights, *biases = pieces.operands
    grid = (weights.scale, weights.zero_point)
    constants = [*grid, *(value for bias in biases for value in (bias.tensor, bias.scale, bias.zero_point))]
    if not _is_8_bit(weights) or any(value.data is None for value in constants):
        return False
    if _is_packed(pieces.kind, weights.tensor):
        depth = math.prod(weights.tensor.shape[:-1])
        return all(math.prod(value.shape[:-1]) == 1 for value in grid) and depth <= LONGEST_SUM
    return pieces.kind == "matmul" and all(map(_is_one_number, grid)) and weights.tensor.shape[-2] <= LONGEST_SUM


def _as_table(node: Node) -> Node:
    """Any function of one byte is a table, in the order of the byte's bits."""
    x, *parameters = node.inputs
    every = np.arange(256, dtype=UINT8).view(x.dtype)
    (table,) = evaluate(node, [every, *(_data(value).reshape(1) for value in parameters)])
    return replace(node, kind="look_up", inputs=(x, Value(table.dtype, table.shape, table)), attrs={})


def _as_arithmetic(node: Node) -> Node:
    """Its inputs are those of `scalar.byte_arithmetic`. The result's scale goes into the factors, to save dividing."""
    pieces = Quantized.of(node)
    (a, b), y, op = pieces.operands, pieces.output, MapAttrs.of(pieces).op
    assert y
    first, second = _number(a.scale) / _number(y.scale), _number(b.scale) / _number(y.scale)
    factors = {"add": (first, second), "sub": (first, -second), "mul": (first, _number(b.scale))}[op]
    numbers = [
        np.array(each, ndmin=len(y.tensor.shape))
        for each in (*np.array(factors, FLOAT32), *_result_grid(y, pieces.clip))
    ]
    constants = (Value(array.dtype, array.shape, array) for array in numbers)
    inputs = (a.tensor, a.zero_point, b.tensor, b.zero_point, *constants)
    return replace(node, kind="multiply_bytes" if op == "mul" else "add_bytes", inputs=inputs, attrs={})


def _as_layer(node: Node) -> IntegerLayer:
    pieces = Quantized.of(node)
    x, weights, *biases = pieces.operands
    step = _number(pieces.output.scale) if pieces.output else 1.0
    x_scale = _number(x.scale) if _is_one_number(x.scale) else 1.0
    zeros = as_signed(_data(weights.zero_point)).reshape(-1).astype(INT32)
    return IntegerLayer(
        pieces.kind,
        (x.tensor, weights.tensor, x.scale, x.zero_point),
        node.outputs,
        pieces.attrs,
        node.name,
        node.id,
        weight_zeros=_by_channel(zeros, INT32),
        weight_sums=_sums(weights) if _is_packed(pieces.kind, weights.tensor) else None,
        factors=_by_channel(_data(weights.scale).astype(np.float64) * x_scale / step, FLOAT32),
        biases=_by_channel(_reals(biases[0]) / step if biases else np.zeros(1), FLOAT32),
        grid=_result_grid(pieces.output, pieces.clip) if pieces.output else None,
    )


def _by_channel(numbers: np.ndarray, dtype: np.dtype) -> Value:
    """One number will do where all are equal."""
    with np.errstate(over="ignore", under="ignore"):
        row = numbers.reshape(-1).astype(dtype)
    row = row[:1].copy() if (row == row[0]).all() else row
    return Value(dtype, row.shape, row)


def _sums(weights: Operand[Value]) -> Value:
    data = _data(weights.tensor)
    totals = data.sum(tuple(range(data.ndim - 1)), INT32)
    return _by_channel(totals - math.prod(data.shape[:-1]) * _data(weights.zero_point).reshape(-1).astype(INT32), INT32)


def _reals(constant: Operand[Value]) -> np.ndarray:
    return (_data(constant.tensor).astype(np.float64) - _data(constant.zero_point)) * _data(constant.scale)


def _result_grid(output: Operand[Value], clip: tuple[float, float]) -> ResultGrid:
    zero, limits = int(_number(output.zero_point)), np.iinfo(output.tensor.dtype)
    with np.errstate(over="ignore"):
        steps = np.rint(np.array(clip, FLOAT32) / _data(output.scale).reshape(()))
    low, high = steps.clip(limits.min - zero, limits.max - zero)
    return ResultGrid(np.int32(zero), np.float32(low), np.float32(high))
