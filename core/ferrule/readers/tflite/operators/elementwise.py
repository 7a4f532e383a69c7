"""Arithmetic, comparisons, activations and changes of type."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32, is_float
from ferrule.ops import Tensor, check, scalar_function
from ferrule.ops.views import before_reshape
from ferrule.readers.tflite.call import Call, operator

_UNARY: dict[str, Callable[..., Tensor]] = {
    **{name: scalar_function(name.lower()) for name in ("ABS", "NEG", "SIGN", "FLOOR", "CEIL", "ROUND")},
    **{name: scalar_function(name.lower()) for name in ("SQRT", "EXP", "LOG", "SIN", "COS", "TANH")},
    "RSQRT": lambda x: 1 / ops.sqrt(x),
    "SQUARE": lambda x: x * x,
    "LOGICAL_NOT": scalar_function("not"),
    "LOGISTIC": ops.sigmoid,
    "RELU": ops.relu,
    "RELU6": lambda x: ops.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: ops.clip(x, -1, 1),
    "RELU_0_TO_1": lambda x: ops.clip(x, 0, 1),
    "ELU": lambda x: ops.elu(x, alpha=1),
    "HARD_SWISH": ops.hard_swish,
    "DEQUANTIZE": lambda x: x.astype(FLOAT32),
    "QUANTIZE": lambda x: x,
}
_BINARY: dict[str, Callable[..., Tensor]] = {
    "ATAN2": scalar_function("atan2"),
    "SQUARED_DIFFERENCE": lambda a, b: ops.power(a - b, 2),
    "POW": ops.power,
    "MAXIMUM": ops.maximum,
    "MINIMUM": ops.minimum,
    "FLOOR_DIV": ops.floor_divide,
    "FLOOR_MOD": ops.floor_mod,
    "EQUAL": ops.equal,
    "NOT_EQUAL": lambda a, b: ~ops.equal(a, b),
    "LESS": lambda a, b: a < b,
    "LESS_EQUAL": lambda a, b: a <= b,
    "GREATER": lambda a, b: a > b,
    "GREATER_EQUAL": lambda a, b: a >= b,
    "LOGICAL_AND": scalar_function("and"),
    "LOGICAL_OR": scalar_function("or"),
    "BITWISE_XOR": scalar_function("xor"),
    "RIGHT_SHIFT": lambda x, by: ops.elementwise("shr", x, ops.clip(by, 0, 8 * x.dtype.itemsize - 1)),
    "PRELU": ops.prelu,
}
_PARTS: dict[str, Callable[..., np.ndarray]] = {"REAL": np.real, "IMAG": np.imag, "COMPLEX_ABS": np.abs}


@operator(*_UNARY)
def _unary(call: Call) -> Tensor:
    return _UNARY[call.operation.operator](*call.reals(1))


@operator(*_BINARY)
def _binary(call: Call) -> Tensor:
    return _BINARY[call.operation.operator](*call.reals(2))


@operator("ADD_N")
def _add_all(call: Call) -> Tensor:
    return sum(call.reals()[1:], call.real(0))


@operator("SELECT_V2")
def _where(call: Call) -> Tensor:
    return ops.where(*call.reals(3))


@operator("ADD", "SUB", "MUL", "DIV")
def _arithmetic(call: Call) -> Tensor:
    return call.activated(ops.elementwise(call.operation.operator.lower(), call.real(0), call.real(1)))


@operator("LEAKY_RELU")
def _leaky_relu(call: Call) -> Tensor:
    return ops.leaky_relu(call.real(0), alpha=call.options.alpha)


@operator("GELU")
def _gelu(call: Call) -> Tensor:
    return (ops.gelu_tanh if call.options.approximate else ops.gelu)(call.real(0))


@operator("SELECT")
def _select(call: Call) -> Tensor:
    condition, then, otherwise = call.reals(3)
    if condition.ndim == 1 < then.ndim:  # it chooses whole rows
        condition = condition.unsqueeze(range(1, then.ndim))
    return ops.where(condition, then, otherwise)


def _on_complex(function: Callable[..., np.ndarray], x: Tensor, dtype: np.dtype) -> Tensor:
    """An elementwise function, on the host. It goes ahead of a reshape, since few backends move complex numbers."""
    source = Tensor(before_reshape(x.value))
    (y,) = ops.host(lambda array: [function(array).astype(dtype)], [source], [(dtype, source.shape)])
    return y.reshape(x.shape)


@operator("CAST")
def _cast(call: Call) -> Tensor:
    x, dtype = call.raw(0), call.output.dtype
    if x.dtype.kind == "c" or dtype.kind == "c":
        return _on_complex(np.asarray if dtype.kind == "c" else np.real, x, dtype)
    return x.astype(dtype)


@operator("BITCAST")
def _bitcast(call: Call) -> Tensor:
    x, dtype = call.raw(0), call.output.dtype
    check(not x.dtype.hasobject and not dtype.hasobject, "strings have no bits")
    if x.dtype.itemsize == dtype.itemsize:
        return x if x.dtype == dtype else ops.elementwise("bitcast", x, dtype=dtype)
    shape = (*x.shape, x.dtype.itemsize // dtype.itemsize) if x.dtype.itemsize > dtype.itemsize else x.shape[:-1]

    def reinterpret(array: np.ndarray) -> list[np.ndarray]:
        return [array.ravel().view(dtype)]

    return ops.host(reinterpret, [x], [(dtype, [math.prod(shape)])])[0].reshape(shape)


@operator("FAKE_QUANT")
def _fake_quant(call: Call) -> Tensor:
    low, high, bits = call.options.min, call.options.max, call.options.bits
    check(2 <= bits <= 16 and low < high, "{} bits cannot cover {} to {}", bits, low, high)
    steps = 2**bits - 1 - call.options.narrow
    scale = np.float32((high - low) / steps)
    check(0 < scale < math.inf, "{} bits cannot cover {} to {}", bits, low, high)
    # The range is moved so that 0 is one of its steps.
    zero = min(max(math.floor(-low / scale + 0.5), 0), steps)
    low, high = float(-zero * scale), float((steps - zero) * scale)
    return ops.floor((ops.clip(call.real(0), low, high) - low) / scale + 0.5) * scale + low


@operator("BUCKETIZE")
def _bucketize(call: Call) -> Tensor:
    x = call.real(0)
    x = x if is_float(x.dtype) else x.astype(FLOAT32)
    passed = x[..., None] >= ops.tensor(call.options.boundaries, x.dtype)
    return ops.reduce("sum", passed.astype(INT32), [-1], keepdims=False)


@operator(*_PARTS)
def _complex_part(call: Call) -> Tensor:
    return _on_complex(_PARTS[call.operation.operator], call.raw(0), call.output.dtype)
