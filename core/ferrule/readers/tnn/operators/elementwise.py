"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.ops import Tensor, check, check_sizes, choice, scalar_function
from ferrule.readers.tnn.call import Call, operator
from ferrule.readers.tnn.stored import DTYPES, INT8
from ferrule.readers.tnn.weights import plain_type

_SAME_NAMES = ("Abs", "Acos", "Asin", "Atan", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Sign", "Sin", "Sqrt")
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: scalar_function(name.lower()) for name in (*_SAME_NAMES, "Tan", "Tanh")},
    "GELU": ops.gelu,
    "LogSigmoid": lambda x: -ops.softplus(-x),
    "Not": lambda x: ops.equal(x, 0).astype(INT8),
    "ReLU": ops.relu,
    "Relu": ops.relu,
    "ReLU6": lambda x: ops.clip(x, 0, 6),
    "Relu6": lambda x: ops.clip(x, 0, 6),
    "Reciprocal": lambda x: 1 / x,
    "Rsqrt": lambda x: 1 / ops.sqrt(x),
    "Sigmoid": ops.sigmoid,
    "Softplus": ops.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": ops.silu,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{name: scalar_function(name.lower()) for name in ("Add", "Sub", "Mul", "Div")},
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "SquaredDifference": lambda a, b: ops.power(a - b, 2),
    "And": lambda a, b: (a.astype(bool) & b.astype(bool)).astype(INT8),
    "Equal": lambda a, b: ops.equal(a, b).astype(INT8),
    "Greater": lambda a, b: (a > b).astype(INT8),
    "Less": lambda a, b: (a < b).astype(INT8),
}


@operator(*_UNARY, "QuantizedReLU", "QuantizedSigmoid")
def _unary(call: Call) -> Tensor:
    return _UNARY[plain_type(call.layer.operator)](call[0])


def _operand(call: Call, x: Tensor) -> Tensor:
    """The stored operand. One without a shape lies along the first of these runs of axes that is as large."""
    stored = call.stored()
    if stored.shape or stored.values.size == 1:
        return stored.tensor()
    for start, stop in ((1, 2), (1, x.ndim), (3, 4), (2, x.ndim)):
        if start < x.ndim and math.prod(x.shape[start:stop]) == stored.values.size:
            return stored.flat().reshape([*x.shape[start:stop], *[1] * (x.ndim - stop)])
    raise ModelError(f"its {stored.values.size} weights do not fit {x.shape}")


@operator(*_BINARY, "QuantizedAdd")
def _binary(call: Call) -> Tensor:
    operands = call.all()
    if len(operands) == 1:
        place = call.options.integer(1)
        check(place in (0, 1), "its weights are operand {} of 2", place)
        operands.insert(place, _operand(call, operands[0]))
    return functools.reduce(_BINARY[plain_type(call.layer.operator)], operands)


@operator("Where")
def _where(call: Call) -> Tensor:
    return ops.where(call[2].astype(bool), call[0], call[1])


@operator("Cast")
def _cast(call: Call) -> Tensor:
    return call[0].astype(choice(DTYPES, call.options.integer(0), "type"))


@operator("Clip")
def _clip(call: Call) -> Tensor:
    return ops.clip(call[0], call.options.number(), call.options.number())


@operator("Power")
def _power(call: Call) -> Tensor:
    exponent, scale, shift = call.options.number(1), call.options.number(1), call.options.number(0)
    x = call[0] if scale == 1 else call[0] * scale
    return ops.power(x + shift if shift else x, exponent)


@operator("Elu")
def _elu(call: Call) -> Tensor:
    return ops.elu(call[0], alpha=call.options.number(1))


@operator("Selu")
def _selu(call: Call) -> Tensor:
    return ops.elu(call[0], alpha=call.options.number()) * call.options.number()


@operator("HardSigmoid")
def _hard_sigmoid(call: Call) -> Tensor:
    return ops.hard_sigmoid(call[0], alpha=call.options.number(1), beta=call.options.number(0))


@operator("HardSwish")
def _hard_swish(call: Call) -> Tensor:
    """With a second input, that one opens the gate."""
    alpha, beta = call.options.number(1), call.options.number(0)
    if len(set(call.layer.inputs)) == 1 and (round(alpha, 6), beta) == (round(1 / 6, 6), 0.5):
        return ops.hard_swish(call[0])
    return call[0] * ops.hard_sigmoid(call[1 if call.has(1) else 0], alpha=alpha, beta=beta)


@operator("GLU")
def _gated(call: Call) -> Tensor:
    x, axis = call[0], call.options.integer(-1)
    check_sizes(x.shape[x.axis(axis)] % 2 == 0, "axis {} of {} has no two halves", axis, x.shape)
    values, gates = ops.split(x, 2, axis)
    return values * ops.sigmoid(gates)


@operator("BiasAdd")
def _add_bias(call: Call) -> Tensor:
    return call[0] + call.by_channel("weights", call[0])


@operator("PReLU")
def _prelu(call: Call) -> Tensor:
    x, is_shared = call[0], call.options.integer(0) == 1
    return ops.prelu(x, call.stored().flat()[0] if is_shared else call.by_channel("weights", x))


@operator("BatchNormCxx", "BatchNormalization", "Scale")
def _scale(call: Call) -> Tensor:
    """The converter has folded the mean and the variance in."""
    y = call[0] * call.by_channel("weights", call[0])
    return y + call.by_channel("bias", y) if "bias" in call.entry else y
