"""Functions of floats that NNAPI lacks, made of those that it has."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule.plugin import HardSigmoidAttrs, MapAttrs
from ferrule_nnapi.codes import Op
from ferrule_nnapi.lowering.builder import ModelBuilder, RuleRequest, Unsupported, constant
from ferrule_nnapi.lowering.elementwise import binary, clip, filled, select
from ferrule_nnapi.model import BOOL, FLOAT32, NnapiOperand

#: Beyond this, erf is 1 in float32.
_ERF_REACH = 4
#: A minimax fit of P, lowest power first: `tanh(w * P(w * w))` is within 6e-8 of `erf(4 * w)` for w in [-1, 1].
#: In terms of w, every coefficient is a normal float16 too.
_ERF_POLYNOMIAL = (4.51351882, 6.57699081, -0.188808888, -10.2517897, 23.5176173, -25.1058081, 10.6676414)


def _number(value: float) -> NnapiOperand:
    return constant(np.float32(value))


def _compared(builder: ModelBuilder, op: Op, a: NnapiOperand, b: NnapiOperand) -> NnapiOperand:
    return binary(builder, op, a, b, NnapiOperand(BOOL, ()))


def _approximated(request: RuleRequest) -> NnapiOperand:
    """The input of a function whose last digits may differ from the true ones."""
    name, (x,) = MapAttrs.of(request).op, request.inputs
    if x.dtype != FLOAT32:
        raise Unsupported(f"NNAPI has no operation for {name} on {x.dtype}")
    if request.exact:
        raise Unsupported(f"NNAPI can only approximate {name}, and this result reaches a step or a pole")
    return x


def _erf(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    shrunk = binary(builder, Op.MUL, _approximated(request), _number(1 / _ERF_REACH))
    w = clip(builder, shrunk, (-1.0, 1.0), writer=builder.node)
    square = binary(builder, Op.MUL, w, w)
    *lower, highest = map(_number, _ERF_POLYNOMIAL)
    total = highest
    for coefficient in reversed(lower):
        total = binary(builder, Op.ADD, binary(builder, Op.MUL, square, total), coefficient)
    return builder.each(Op.TANH, binary(builder, Op.MUL, w, total))


def _cos(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    """`1 - 2 sin²(x / 2)`. Halving loses nothing, where adding π/2 would round a large angle."""
    sine = builder.each(Op.SIN, binary(builder, Op.MUL, _approximated(request), _number(0.5)))
    square = binary(builder, Op.MUL, sine, sine)
    return binary(builder, Op.ADD, binary(builder, Op.MUL, square, _number(-2)), _number(1))


def _sign(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    (x,) = request.inputs
    if x.dtype != FLOAT32:
        return clip(builder, x, (-1, 1))
    positive = _compared(builder, Op.LESS, _number(0), x)
    negative = _compared(builder, Op.LESS, x, _number(0))
    capped = select(builder, [positive, filled(1, x), x], x)
    return select(builder, [negative, filled(-1, x), capped], x)


def _round(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    """To the nearest whole number, and a tie to the even one. `floor(x + 0.5)` would round the sum first."""
    (x,), half = request.inputs, _number(0.5)
    below = builder.each(Op.FLOOR, x)
    fraction = binary(builder, Op.SUB, x, below)
    halved = binary(builder, Op.MUL, below, half)
    odd = _compared(builder, Op.LESS, builder.each(Op.FLOOR, halved), halved)
    odd_tie = binary(builder, Op.LOGICAL_AND, _compared(builder, Op.EQUAL, fraction, half), odd)
    goes_up = binary(builder, Op.LOGICAL_OR, _compared(builder, Op.LESS, half, fraction), odd_tie)
    return select(builder, [goes_up, binary(builder, Op.ADD, below, _number(1)), below], x)


def _hard_sigmoid(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    (x,), attrs = request.inputs, HardSigmoidAttrs.of(request)
    line = binary(builder, Op.ADD, binary(builder, Op.MUL, x, _number(attrs.alpha)), _number(attrs.beta))
    return clip(builder, line, (0.0, 1.0))


FUNCTIONS: dict[str, Callable[[ModelBuilder, RuleRequest], NnapiOperand]] = {
    "cos": _cos,
    "erf": _erf,
    "hard_sigmoid": _hard_sigmoid,
    "round": _round,
    "sign": _sign,
}
