"""The named activations. Each function below is its meaning; calling it builds one `map` node of that name."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from ferrule.graph.dtypes import bounds, is_float, is_integer
from ferrule.kinds.base import check
from ferrule.kinds.scalar import ACTIVATIONS, SCALAR_OPS, ScalarOp
from ferrule.ops.arithmetic import erf, exp, log, maximum, minimum, tanh, where
from ferrule.ops.tensor import Tensor, elementwise

GELU_TANH_SCALE = math.sqrt(2 / math.pi)
GELU_TANH_CUBIC = 0.044715


def _activation(meaning: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Positional parameters are tensors, and keyword-only ones become attributes."""
    name = meaning.__name__.removeprefix("_")
    ACTIVATIONS[name] = meaning
    SCALAR_OPS[name] = ScalarOp(len(inspect.getfullargspec(meaning).args), "f")

    @functools.wraps(meaning)
    def build(*operands: Tensor, **parameters: float) -> Tensor:
        return elementwise(name, *operands, **{key: float(number) for key, number in parameters.items()})

    return build


@_activation
def _clip(x: Tensor, *, min: float, max: float) -> Tensor:
    return minimum(maximum(x, min), max)


def _known_bound(bound: Any) -> Any:
    """A constant bound as a number, and one of NaN as None."""
    if isinstance(bound, Tensor) and bound.data is not None and bound.size == 1:
        bound = bound.data.item()
    return None if isinstance(bound, float) and math.isnan(bound) else bound


def clip(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    """Bounds are numbers or tensors. One that is None or NaN does not bind."""
    low, high = _known_bound(low), _known_bound(high)
    if low is None and high is None:
        return x
    if is_float(x.dtype) and not isinstance(low, Tensor) and not isinstance(high, Tensor):
        low = -math.inf if low is None else low
        high = math.inf if high is None else high
        return _clip(x, min=min(low, high), max=high)
    for bound, limit in ((low, maximum), (high, minimum)):
        if isinstance(bound, Tensor) and is_float(x.dtype):
            x = where(elementwise("isnan", bound), x, limit(x, bound))
        elif isinstance(bound, int | float) and not is_float(x.dtype):
            check(is_integer(x.dtype), "cannot clip {}", x.dtype)
            lowest, highest = bounds(x.dtype)
            x = limit(x, min(max(bound, lowest), highest))
        elif bound is not None:
            x = limit(x, bound)
    return x


def relu(x: Tensor) -> Tensor:
    return clip(x, 0)


@_activation
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, x * alpha, x)


@_activation
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, x * slope, x)


@_activation
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


@_activation
def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@_activation
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return clip(x * alpha + beta, 0, 1)


@_activation
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@_activation
def gelu(x: Tensor) -> Tensor:
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


@_activation
def gelu_tanh(x: Tensor) -> Tensor:
    return x * 0.5 * (1 + tanh(GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x * x * x)))


@_activation
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x < 0, (exp(x) - 1) * alpha, x)


@_activation
def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + log(1 + exp(-abs(x)))
