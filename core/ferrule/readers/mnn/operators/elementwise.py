"""Arithmetic, comparisons, activations and casts. MNN holds booleans as int32."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping

from ferrule import ops
from ferrule.errors import UnsupportedOperator
from ferrule.graph.dtypes import FLOAT32, INT32, is_float
from ferrule.ops import Tensor, check, scalar_function
from ferrule.readers.mnn import schema
from ferrule.readers.mnn.call import Call, Tagged, operator
from ferrule.readers.mnn.weights import dtype_of

Functions = Mapping[int, Callable[..., Tensor]]


def _truth(x: Tensor) -> Tensor:
    return x.astype(bool)


def _round_away(x: Tensor) -> Tensor:
    nearest = ops.elementwise("round", x)
    return ops.where(ops.equal(abs(x - nearest), 0.5), x + ops.elementwise("sign", x) * 0.5, nearest)


def _inverse_erf(x: Tensor) -> Tensor:
    """Winitzki's approximation, then Newton's method."""
    logarithm = ops.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * 0.147) + logarithm * 0.5
    square = ops.sqrt(middle * middle - logarithm / 0.147) - middle
    y = ops.elementwise("sign", x) * ops.sqrt(ops.maximum(square, 0))
    for _ in range(2):
        correction = (ops.erf(y) - x) * ops.exp(y * y) * (math.sqrt(math.pi) / 2)
        y = ops.where(abs(x) < 1, y - correction, y)
    return y


_UNARY: Functions = {
    0: scalar_function("abs"),
    1: scalar_function("neg"),
    2: scalar_function("floor"),
    3: scalar_function("ceil"),
    4: lambda x: x * x,
    5: ops.sqrt,
    6: lambda x: 1 / ops.sqrt(x),
    7: scalar_function("exp"),
    8: scalar_function("log"),
    9: scalar_function("sin"),
    10: scalar_function("cos"),
    11: scalar_function("tan"),
    12: scalar_function("asin"),
    13: scalar_function("acos"),
    14: scalar_function("atan"),
    15: lambda x: 1 / x,
    16: lambda x: ops.log(1 + x),
    17: ops.softplus,
    18: scalar_function("acosh"),
    19: scalar_function("sinh"),
    20: scalar_function("asinh"),
    21: scalar_function("atanh"),
    22: scalar_function("sign"),
    23: _round_away,
    24: scalar_function("cosh"),
    25: ops.erf,
    26: lambda x: 1 - ops.erf(x),
    27: _inverse_erf,
    28: lambda x: ops.exp(x) - 1,
    29: ops.sigmoid,
    30: ops.tanh,
    31: ops.hard_swish,
    32: ops.gelu_tanh,
    33: ops.gelu,
    34: ops.silu,
}

COMPARISONS: Functions = {
    10: lambda a, b: a > b,
    11: lambda a, b: a >= b,
    12: lambda a, b: a < b,
    15: ops.equal,
    16: lambda a, b: a <= b,
    21: lambda a, b: _truth(a) | _truth(b),
    22: lambda a, b: ~ops.equal(a, b),
    26: lambda a, b: _truth(a) ^ _truth(b),
}

_BINARY: Functions = {
    0: scalar_function("add"),
    1: scalar_function("sub"),
    2: scalar_function("mul"),
    3: scalar_function("div"),
    4: scalar_function("max"),
    5: scalar_function("min"),
    6: ops.power,
    7: scalar_function("div"),
    8: scalar_function("min"),
    9: scalar_function("max"),
    13: ops.floor_divide,
    14: lambda a, b: ops.power(a - b, 2),
    # Of the two remainders, each floors one kind of number and truncates the other.
    17: lambda a, b: ops.floor_mod(a, b) if is_float(a.dtype) else ops.elementwise("rem", a, b),
    19: lambda a, b: ops.elementwise("rem", a, b) if is_float(a.dtype) else ops.floor_mod(a, b),
    20: scalar_function("atan2"),
    23: scalar_function("and"),
    24: scalar_function("or"),
    25: scalar_function("xor"),
    27: scalar_function("shl"),
    28: scalar_function("shr"),
    29: lambda a, b: a * ops.silu(b),
    **COMPARISONS,
}

_ELTWISE: Functions = dict(enumerate(map(scalar_function, ("mul", "add", "max", "sub"))))


def _chosen(functions: Functions, call: Call) -> Callable[..., Tensor]:
    if call.options.function not in functions:
        raise UnsupportedOperator(f"Ferrule lacks function {call.options.function} of this operator")
    return functions[call.options.function]


@operator("UnaryOp")
def _unary(call: Call) -> Tensor:
    return _chosen(_UNARY, call)(call[0])


@operator("BinaryOp")
def _binary(call: Call) -> Tagged:
    y = _chosen(_BINARY, call)(call[0], call[1])
    y = y.astype(INT32) if call.options.function in COMPARISONS else y
    return call.like(int(call[0].ndim < call[1].ndim), ops.relu(y) if call.options.activation else y)


@operator("Eltwise")
def _eltwise(call: Call) -> Tensor:
    operands, factors = call.all(), call.options.factors
    check(operands, "it has no inputs")
    if factors:
        weighted = ops.paired("inputs and factors", operands, factors)
        operands = [x if factor == 1 else x * factor for x, factor in weighted]
    return functools.reduce(_chosen(_ELTWISE, call), operands)


@operator("Select")
def _select(call: Call) -> Tagged:
    return call.like(1, ops.where(_truth(call[0]), call[1], call[2]))


@operator("Sigmoid")
def _sigmoid(call: Call) -> Tensor:
    return ops.sigmoid(call[0])


@operator("TanH")
def _tanh(call: Call) -> Tensor:
    return ops.tanh(call[0])


@operator("ReLU")
def _relu(call: Call) -> Tensor:
    return ops.leaky_relu(call[0], alpha=call.options.slope) if call.options.slope else ops.relu(call[0])


@operator("ReLU6")
def _clip(call: Call) -> Tensor:
    return ops.clip(call[0], call.options.low, call.options.high)


@operator("PReLU")
def _prelu(call: Call) -> Tensor:
    slope = call.options.slope
    check(len(slope), "it has no slope")
    if len(slope) == 1:
        return ops.leaky_relu(call[0], alpha=slope[0])
    return call.from_image(ops.prelu(call.image(), ops.tensor(slope)))


@operator("ELU")
def _elu(call: Call) -> Tensor:
    return ops.elu(call[0], alpha=call.options.alpha)


@operator("Selu")
def _selu(call: Call) -> Tensor:
    return ops.elu(call[0], alpha=call.options.alpha) * call.options.scale


@operator("Threshold")
def _threshold(call: Call) -> Tensor:
    return (call[0] > call.options.alpha).astype(FLOAT32)


@operator("Cast")
def _cast(call: Call) -> Tensor:
    return (_truth(call[0]) if call.options.dtype == schema.BOOL else call[0]).astype(dtype_of(call.options.dtype))


@operator("CastLike")
def _cast_like(call: Call) -> Tensor:
    return call[0].astype(call[1].dtype)
