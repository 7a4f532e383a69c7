"""`map`: one scalar function over broadcast inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ferrule.graph.dtypes import BOOL, is_float, is_integer, is_native
from ferrule.graph.ir import Attrs
from ferrule.kinds.attributes import CastAttrs, MapAttrs
from ferrule.kinds.base import Kind, NodeArrays, Result, Values, broadcast, check, common_dtype


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if not is_integer(a.dtype) else (a - np.fmod(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not is_integer(a.dtype):
        return np.power(a, b)
    # A negative power truncates to 0, except of 1 and -1, where only its parity counts.
    reciprocal = np.where(np.abs(a) == 1, np.power(a, b & 1), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0)))


def _shift(bits: np.ndarray) -> np.ndarray:
    """On a 32-bit machine, numpy looks only at the low half of a 64-bit shift."""
    return np.where((bits < 0) | (bits > 64), bits.dtype.type(64), bits)


def _erf(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _cast(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if not is_native(x.dtype) and not is_native(dtype):
        x = x.astype(np.float32)  # ml_dtypes has no cast between some of its own types
    return x.astype(dtype)


class ScalarOp(NamedTuple):
    """`takes` lists the operands that it is defined on: f for floats, i for integers, b for bool, * for any."""

    arity: int
    takes: str
    function: Callable[..., Any] | None = None
    gives_bool: bool = False


_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("floor", "ceil", "sqrt", "exp", "log")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "round": np.rint,
    "erf": _erf,
}

SCALAR_OPS: dict[str, ScalarOp] = {
    **{name: ScalarOp(1, "f", function) for name, function in _FLOAT_FUNCTIONS.items()},
    "neg": ScalarOp(1, "fi", np.negative),
    "abs": ScalarOp(1, "fi", np.abs),
    "sign": ScalarOp(1, "fi", np.sign),
    "add": ScalarOp(2, "fi", np.add),
    "sub": ScalarOp(2, "fi", np.subtract),
    "mul": ScalarOp(2, "fi", np.multiply),
    "div": ScalarOp(2, "fi", _divide),
    "rem": ScalarOp(2, "fi", np.fmod),
    "pow": ScalarOp(2, "fi", _power),
    "max": ScalarOp(2, "fib", np.maximum),
    "min": ScalarOp(2, "fib", np.minimum),
    "atan2": ScalarOp(2, "f", np.arctan2),
    "eq": ScalarOp(2, "*", np.equal, gives_bool=True),
    "lt": ScalarOp(2, "fib", np.less, gives_bool=True),
    "le": ScalarOp(2, "fib", np.less_equal, gives_bool=True),
    "isnan": ScalarOp(1, "f", np.isnan, gives_bool=True),
    "and": ScalarOp(2, "ib", np.bitwise_and),
    "or": ScalarOp(2, "ib", np.bitwise_or),
    "xor": ScalarOp(2, "ib", np.bitwise_xor),
    "not": ScalarOp(1, "ib", np.invert),
    "shl": ScalarOp(2, "i", lambda a, b: np.left_shift(a, _shift(b))),
    "shr": ScalarOp(2, "i", lambda a, b: np.right_shift(a, _shift(b))),
    "where": ScalarOp(3, "*", np.where),
    "cast": ScalarOp(1, "*", _cast),
    "bitcast": ScalarOp(1, "fib", lambda x, dtype: x.view(dtype)),
}

#: The expansions of the named activations. `ferrule.ops.activations` fills it.
ACTIVATIONS: dict[str, Callable[..., Any]] = {}


def _letter(dtype: np.dtype) -> str:
    if is_float(dtype):
        return "f"
    if is_integer(dtype):
        return "i"
    return "b" if dtype == BOOL else "?"


class Map(Kind[MapAttrs]):
    name = "map"
    attrs_type = MapAttrs

    def results(self, inputs: Values, attrs: MapAttrs) -> list[Result]:
        name = attrs.op
        op = SCALAR_OPS[name]
        check(len(inputs) == op.arity, "{} takes {} operands, not {}", name, op.arity, len(inputs))
        if name == "where":
            check(inputs[0].dtype == BOOL, "a condition must be bool, not {}", inputs[0].dtype)
        dtype = common_dtype(inputs[1:] if name == "where" else inputs)
        check(op.takes == "*" or _letter(dtype) in op.takes, "{} is not defined on {}", name, dtype)
        if isinstance(attrs, CastAttrs):
            fits = name == "cast" or attrs.dtype.itemsize == dtype.itemsize
            check(fits, "{} and {} differ in width", dtype, attrs.dtype)
            dtype = attrs.dtype
        shape = broadcast(*(value.shape for value in inputs))
        return [(BOOL if op.gives_bool else dtype, shape)]

    def evaluate(self, inputs: NodeArrays, attrs: MapAttrs) -> NodeArrays:
        op = SCALAR_OPS[attrs.op]
        assert op.function is not None
        if isinstance(attrs, CastAttrs):
            return [op.function(inputs[0], attrs.dtype)]
        return [np.asarray(op.function(*inputs), BOOL if op.gives_bool else inputs[-1].dtype)]

    def expansion(self, attrs: Attrs) -> Callable[..., Any] | None:
        meaning = ACTIVATIONS.get(MapAttrs.parse(attrs).op)
        if meaning is None:
            return None
        parameters = {name: number for name, number in attrs.items() if name != "op"}
        return functools.partial(meaning, **parameters)
