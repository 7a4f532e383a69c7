"""Arithmetic, logic and activations."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import is_float
from ferrule.ops import Tensor
from ferrule.readers.onnx.items import Item
from ferrule.readers.onnx.table import operator


def _unary(op: str) -> Any:
    return lambda x: ops.elementwise(op, x)


def _binary(op: str) -> Any:
    return lambda a, b: ops.elementwise(op, a, b)


def _variadic(op: str) -> Any:
    return lambda first, *others: functools.reduce(_binary(op), others, first)


for _name in ("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log", "Erf", "Not", "IsNaN"):
    operator(_name)(_unary(_name.lower()))
for _name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"):
    operator(_name)(_unary(_name.lower()))
for _name in ("Add", "Sub", "Mul", "Div"):
    operator(_name)(_binary(_name.lower()))
for _name in ("And", "Or", "Xor"):
    operator(_name, f"Bitwise{_name}")(_binary(_name.lower()))

operator("BitwiseNot")(_unary("not"))
operator("Equal")(_binary("eq"))
operator("Less")(_binary("lt"))
operator("LessOrEqual")(_binary("le"))
operator("Greater")(lambda a, b: a > b)
operator("GreaterOrEqual")(lambda a, b: a >= b)
operator("Where")(lambda condition, a, b: ops.where(condition, a, b))
operator("Max")(_variadic("max"))
operator("Min")(_variadic("min"))
operator("Sum")(_variadic("add"))
operator("Mean")(lambda first, *others: sum(others, first) / (1 + len(others)))
operator("Reciprocal")(lambda x: 1 / x)

operator("Relu")(ops.relu)
operator("Sigmoid")(lambda x: ops.sigmoid(x))
operator("HardSwish")(lambda x: ops.hard_swish(x))
operator("Softplus")(lambda x: ops.softplus(x))
operator("Softsign")(lambda x: x / (abs(x) + 1))
operator("Mish")(lambda x: x * ops.tanh(ops.softplus(x)))
operator("LeakyRelu")(lambda x, *, alpha=0.01: ops.leaky_relu(x, alpha=alpha))
operator("Elu")(lambda x, *, alpha=1.0: ops.elu(x, alpha=alpha))
operator("Celu")(lambda x, *, alpha=1.0: ops.elu(x / alpha, alpha=1) * alpha)
operator("HardSigmoid")(lambda x, *, alpha=0.2, beta=0.5: ops.hard_sigmoid(x, alpha=alpha, beta=beta))
operator("ThresholdedRelu")(lambda x, *, alpha=1.0: ops.where(x > alpha, x, 0))


@operator("Identity")
def identity(item: Item) -> Item:
    return item


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return ops.elu(x, alpha=alpha) * gamma


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return ops.prelu(x, slope) if is_float(x.dtype) else ops.where(x < 0, x * slope, x)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return ops.choice({"none": ops.gelu, "tanh": ops.gelu_tanh}, approximate, "approximation")(x)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


operator("GeGLU")(lambda a, b, *, approximate="none": gelu(a, approximate=approximate) * b)
operator("SwiGLU")(lambda a, b, *, alpha=1.0: swish(a, alpha=alpha) * b)


@operator("Clip")
def clip(
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    return ops.clip(x, min if low is None else low, max if high is None else high)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if is_float(x.dtype) else x.astype(np.float64)
    return ops.where(real < -lambd, real + bias, ops.where(real > lambd, real - bias, 0)).astype(x.dtype)


@operator("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    if is_float(exponent.dtype) and not is_float(x.dtype):
        return ops.power(x.astype(np.float64), exponent.astype(np.float64)).astype(x.dtype)
    return ops.power(x, exponent.astype(x.dtype))


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return ops.elementwise("rem", a, b) if fmod else ops.floor_mod(a, b)


@operator("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    return ops.elementwise(ops.choice({"LEFT": "shl", "RIGHT": "shr"}, direction, "direction"), x, amount)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = x if x.dtype.itemsize >= 4 else x.astype(np.float32)  # some 8-bit floats have no infinity to compare with
    signs = [sign for sign, wanted in ((-1, detect_negative), (1, detect_positive)) if wanted]
    if not signs:
        return ops.full(x.shape, False)
    return ops.equal(abs(x), math.inf) if len(signs) == 2 else ops.equal(x, signs[0] * math.inf)


@operator("Expm1")
def expm1(x: Tensor) -> Tensor:
    # Near 0, exp(x) - 1 cancels. This identity does not.
    return ops.where(abs(x) < 1, ops.tanh(x * 0.5) * (ops.exp(x) + 1), ops.exp(x) - 1)


@operator("Log1p")
def log1p(x: Tensor) -> Tensor:
    return ops.where(abs(x) < 0.5, ops.elementwise("atanh", x / (x + 2)) * 2, ops.log(x + 1))
