"""Every scalar op, in each family of dtypes, with broadcasting and special values."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.kinds.scalar import SCALAR_OPS
from ferrule.testing.case import bytes_of, case, constant, exactly, flags, floats, integers, title

_PARAMETERS: dict[str, dict[str, float]] = {
    "clip": {"min": -0.5, "max": 1.25},
    "leaky_relu": {"alpha": 0.5},
    "hard_sigmoid": {"alpha": 0.2, "beta": 0.5},
    "elu": {"alpha": 1.5},
}
_DOMAINS = {
    **dict.fromkeys(["sqrt", "log", "pow", "div", "rem"], (0.25, 4.0)),
    **dict.fromkeys(["asin", "acos", "atanh", "tan"], (-0.95, 0.95)),
    "acosh": (1.1, 9.0),
}
_INTEGER_DOMAINS = {"pow": (0, 3), "shl": (0, 7), "shr": (0, 7)}


def _each_dtype(op: str, arity: int, *operands: Any) -> list[Any]:
    """One graph for several dtypes, since a driver takes as long to build a small program as a large one."""
    return [ops.elementwise(op, *operands[start : start + arity]) for start in range(0, len(operands), arity)]


for name, op in SCALAR_OPS.items():
    if name in ("where", "cast", "bitcast"):
        continue
    function = partial(ops.elementwise, name, **_PARAMETERS.get(name, {}))
    if op.takes == "*" or "f" in op.takes:
        low, high = _DOMAINS.get(name, (-4.0, 4.0))
        case(title("map", name, "float32"), function, *[floats(3, 23, low=low, high=high)] * op.arity)
    if op.takes == "*" or "i" in op.takes:
        least, most = _INTEGER_DOMAINS.get(name, (-9, 9))
        draws = [
            integers(37, low=max(least, np.iinfo(dtype).min), high=most, dtype=dtype)
            for dtype in (np.int32, np.int64, np.uint8)
            for _ in range(op.arity)
        ]
        case(title("map", name, "integers"), partial(_each_dtype, name, op.arity), *draws)
    if op.takes == "*" or "b" in op.takes:
        case(title("map", name, "bool"), function, *[flags(19)] * op.arity)

for a, b in [
    ((), ()),
    ((1,), (67,)),
    ((2, 3, 4, 17), (17,)),
    ((2, 5, 3, 8), (2, 1, 1, 8)),
    ((5, 1), (1, 7)),
    ((2, 1, 3, 1, 2), (1, 4, 1, 5, 1)),
]:
    case(title("map-broadcast", a, b), lambda x, y: [x - y, y - x], floats(*a), floats(*b))
case("map-constants", lambda x: (2 - x) * constant(floats(9)) / constant(floats(4, 1, low=1)), floats(4, 9))
case("map-float64", lambda x, y: ops.exp(x) / y + x, *[floats(9, low=1, dtype=np.float64)] * 2, tolerance=1e-12)
case("map-where", ops.where, flags(3, 1), floats(3, 5), floats(5))
case("map-where-int64", ops.where, flags(7), *[integers(7, low=-(2**62), high=2**62, dtype=np.int64)] * 2)
case("map-wraps-around", lambda x, y: [x + y, x * y, -x], *[bytes_of(np.int8, 40)] * 2)
case("map-bitcast", partial(ops.elementwise, "bitcast", dtype=np.dtype(np.int32)), floats(9))
case("map-round-to-even", partial(ops.elementwise, "round"), exactly([0.5, 1.5, 2.5, -2.5]))

_INT_MIN = np.iinfo(np.int32).min
case(
    "map-division-that-traps",
    lambda x, y: [x / y, ops.elementwise("rem", x, y)],
    exactly([7, -7, 7, 5, _INT_MIN], np.int32),
    exactly([2, 2, -2, 0, -1], np.int32),
)

_DTYPES = (np.float32, np.float16, np.int8, np.uint8, np.int32, np.int64, np.bool_)
for source in _DTYPES:
    case(
        title("map-cast", np.dtype(source).name),
        lambda x: [x.astype(dtype) for dtype in _DTYPES if dtype != x.dtype],
        exactly([0, 1, 2.75, 100, 0.5, 127] * 3, source),
    )

_SPECIAL = exactly([-np.inf, -100, -1, 0, 1e-20, 1, 100, np.inf, np.nan])
case("map-special-clip-to-infinity", partial(ops.clip, low=1e-12, high=np.inf), _SPECIAL)
case("map-special-clip-from-infinity", partial(ops.clip, low=-np.inf, high=6), _SPECIAL)
case("map-special-clip-to-nan", lambda x: [ops.clip(x, np.nan, 6.0), ops.clip(x, -1.0, np.nan)], _SPECIAL)
case("map-special-constants", lambda x: [x + np.inf, x * np.nan, x - np.inf], floats(5))
case("map-special-extremes", lambda x, y: [ops.maximum(x, y), ops.minimum(y, x)], _SPECIAL, floats(9))
case("map-special-comparisons", lambda x: [x < 1, x <= x, ops.elementwise("isnan", x)], _SPECIAL)
case("map-special-saturating", lambda x: [ops.sigmoid(x), ops.tanh(x), ops.erf(x), ops.exp(-abs(x))], _SPECIAL)
case(
    "map-special-far-from-zero",
    lambda x: [ops.gelu(x), ops.gelu_tanh(x), ops.silu(x), ops.softplus(x), ops.elu(x, alpha=1)],
    exactly([-1000, -100, -20, 20, 100, 1000]),
)
