"""The `map` kind: arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.plugin import AlphaAttrs, ClipAttrs, MapAttrs, Node
from ferrule_nnapi.codes import MAX_RANK, Fuse, Op
from ferrule_nnapi.lowering.builder import ModelBuilder, RuleRequest, Unsupported, constant, reshape
from ferrule_nnapi.lowering.movement import tiled
from ferrule_nnapi.lowering.scales import relabel, requantize, to_float
from ferrule_nnapi.model import (
    BOOL,
    BYTES,
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    PLAIN_BYTES,
    TENSOR_TYPES,
    UINT8,
    NnapiOperand,
    Quant,
)

_ARITHMETIC = {"add": Op.ADD, "sub": Op.SUB, "mul": Op.MUL, "div": Op.DIV}
_BINARY = {
    **_ARITHMETIC,
    "pow": Op.POW,
    "max": Op.MAXIMUM,
    "min": Op.MINIMUM,
    "prelu": Op.PRELU,
    "eq": Op.EQUAL,
    "lt": Op.LESS,
    "le": Op.LESS_EQUAL,
    "and": Op.LOGICAL_AND,
    "or": Op.LOGICAL_OR,
}
_UNARY = {
    "abs": Op.ABS,
    "exp": Op.EXP,
    "floor": Op.FLOOR,
    "hard_swish": Op.HARD_SWISH,
    "log": Op.LOG,
    "neg": Op.NEG,
    "not": Op.LOGICAL_NOT,
    "sigmoid": Op.LOGISTIC,
    "sin": Op.SIN,
    "sqrt": Op.SQRT,
    "tanh": Op.TANH,
}
_ACTIVATIONS = {
    Fuse.RELU: (Op.RELU, (0.0, math.inf)),
    Fuse.RELU6: (Op.RELU6, (0.0, 6.0)),
    Fuse.RELU1: (Op.RELU1, (-1.0, 1.0)),
}
#: Operations whose quantised output has one allowed scale, with the zero point for uint8.
_FIXED_OUTPUTS = {Op.LOGISTIC: Quant(1 / 256, 0), Op.SOFTMAX: Quant(1 / 256, 0), Op.TANH: Quant(1 / 128, 128)}
#: What CAST does as the graph does. From int32 to uint8, it saturates where the graph wraps.
_CASTS = {(INT32, FLOAT32), (FLOAT16, FLOAT32), (FLOAT32, FLOAT16), (FLOAT32, INT32), (FLOAT32, UINT8)}
_QUANTIZED = {
    *("add", "sub", "mul", "max", "min"),
    *("abs", "prelu", "leaky_relu", "hard_swish", "sigmoid", "tanh", "clip"),
}
#: Rounding twice stays within one step while the first scale is at most this many times the second.
_COARSEST = 1.5
#: A constant that SELECT needs at more than this size is repeated by the driver, and not stored whole.
_LARGEST_FILLED = 2**16


def scalar_map(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    name, x, result = MapAttrs.of(request).op, request.inputs[0], request.result
    if request.quantized:
        _check_quantized(request)
    elif name == "cast":
        return _cast(builder, x, result)
    elif request.inputs[-1].dtype in BYTES:
        raise Unsupported(f"NNAPI's {x.dtype} arithmetic is for quantised numbers, and saturates where this wraps")

    if name in _BINARY:
        return binary(builder, _BINARY[name], x, request.inputs[1], result)
    if name == "abs" and request.quantized:
        return binary(builder, Op.PRELU, x, _slope(-1.0, x.dtype), result)
    if name in _UNARY:
        op = _UNARY[name]
        return rescaled(builder, request, builder.each(op, x, like=allowed_output(op, result)))
    match name:
        case "clip":
            bounds = ClipAttrs.of(request)
            return clip(builder, x, (bounds.min, bounds.max))
        case "leaky_relu":
            return binary(builder, Op.PRELU, x, _slope(AlphaAttrs.of(request).alpha, x.dtype), result)
        case "elu":
            return builder.each(Op.ELU, x, AlphaAttrs.of(request).alpha)
        case "ceil":
            return builder.each(Op.NEG, builder.each(Op.FLOOR, builder.each(Op.NEG, x)))
        case "isnan":
            return binary(builder, Op.NOT_EQUAL, x, x, result)
        case "xor" if x.dtype == BOOL:
            return binary(builder, Op.NOT_EQUAL, x, request.inputs[1], result)
        case "where":
            return select(builder, request.inputs, result)
    raise Unsupported(f"NNAPI has no operation for {name} on {x.dtype}")


def binary(
    builder: ModelBuilder, op: Op, a: NnapiOperand, b: NnapiOperand, like: NnapiOperand | None = None
) -> NnapiOperand:
    shape = np.broadcast_shapes(a.shape, b.shape)
    if len(shape) > MAX_RANK:
        a, b = _merge_axes(a, b, len(shape))
    activation = [Fuse.NONE] if op in _ARITHMETIC.values() else []
    merged_shape = np.broadcast_shapes(a.shape, b.shape)
    return reshape(builder.emit(op, [a, b, *activation], like or a, merged_shape), shape)


def _merge_axes(a: NnapiOperand, b: NnapiOperand, rank: int) -> tuple[NnapiOperand, NnapiOperand]:
    """Join neighbouring axes that broadcast in the same way."""
    shapes = [(1,) * (rank - len(x.shape)) + x.shape for x in (a, b)]
    pairs = [pair for pair in zip(*shapes) if pair != (1, 1)]
    runs = [list(run) for _, run in itertools.groupby(pairs, key=lambda pair: (pair[0] == 1, pair[1] == 1))]
    left = [math.prod(size for size, _ in run) for run in runs]
    right = [math.prod(size for _, size in run) for run in runs]
    return reshape(a, left), reshape(b, right)


def clip(builder: ModelBuilder, x: NnapiOperand, bounds: Sequence[float], writer: Node | None = None) -> NnapiOperand:
    """Keep `x` within real bounds. Given its `writer`, nothing else reads `x`, so the clip may be fused."""
    whole = _stored((-math.inf, math.inf), x)
    low, high = stored = _stored(bounds, x)
    if stored == whole:
        return x
    for activation, (op, its_bounds) in _ACTIVATIONS.items():
        if x.dtype != INT32 and _stored(its_bounds, x) == stored:
            return x if writer and builder.fuse(x, writer, activation) else builder.each(op, x)
    for op, bound, limit in ((Op.MAXIMUM, low, whole[0]), (Op.MINIMUM, high, whole[1])):
        if bound != limit:
            x = binary(builder, op, x, constant(np.array(bound, x.dtype), x.quant))
    return x


def _stored(bounds: Sequence[float], x: NnapiOperand) -> tuple[float, ...]:
    """Real bounds as the values that `x` stores."""
    if x.dtype not in BYTES:
        return tuple(bounds)
    limits = np.iinfo(x.dtype)
    steps = np.rint(np.divide(bounds, x.quant.scale))
    return tuple(np.clip(steps + x.quant.zero, limits.min, limits.max))


def allowed_output(op: Op, result: NnapiOperand) -> NnapiOperand:
    """`result`, at the one scale that `op` can give if it has such a rule."""
    if result.dtype not in BYTES or op not in _FIXED_OUTPUTS:
        return result
    scale, zero = _FIXED_OUTPUTS[op]
    return replace(result, quant=Quant(scale, zero + int(np.iinfo(result.dtype).min)))


def rescaled(builder: ModelBuilder, request: RuleRequest, y: NnapiOperand, rounded: bool = True) -> NnapiOperand:
    """`y` at the scale that a quantised request wants. Unless it was `rounded`, that loses nothing."""
    wanted = request.result.quant
    if not request.quantized or y.quant == wanted:
        return y
    if rounded and (request.exact or y.quant.scale > _COARSEST * wanted.scale):
        raise Unsupported(f"NNAPI would round this to a scale of {y.quant.scale:.3g} before its own {wanted.scale:.3g}")
    return requantize(builder, y, wanted)


def _check_quantized(request: RuleRequest) -> None:
    name, output = MapAttrs.of(request).op, request.result.quant
    scales = [x.quant.scale for x in request.inputs]
    if name not in _QUANTIZED:
        raise Unsupported(f"NNAPI has no quantised {name}")
    if name == "clip" and request.inputs[0].quant != output:
        raise Unsupported("NNAPI's quantised clip cannot change the scale")
    # These work in fixed point, with a multiplier that must be below 1.
    multiplier = 0.0
    if name == "mul":
        multiplier = math.prod(scales)
    elif name in ("add", "sub"):
        multiplier = max(scales) / 2**19
    if np.float32(multiplier) >= np.float32(output.scale):
        raise Unsupported(f"the output's scale is too fine for NNAPI's quantised {name}")


def _slope(alpha: float, dtype: np.dtype) -> NnapiOperand:
    if dtype not in BYTES:
        return constant(np.float32(alpha))
    return constant(np.array(1 + np.sign(alpha), dtype), Quant(abs(alpha) or 1.0, 1))


def filled(number: int, like: NnapiOperand) -> NnapiOperand:
    """A constant that broadcasts to `like`."""
    return constant(np.full((1,) * len(like.shape), number, like.dtype))


def select(builder: ModelBuilder, inputs: Sequence[NnapiOperand], result: NnapiOperand) -> NnapiOperand:
    held = result.shape if len(result.shape) <= MAX_RANK else (result.size,)
    whole = []
    for x in inputs:  # SELECT does not broadcast
        if x.data is not None and x.size == 1 and x.dtype != BOOL and result.size > _LARGEST_FILLED:
            whole.append(builder.emit(Op.TILE, [reshape(x, (1,) * len(held)), held], x, held))
        else:
            whole.append(reshape(tiled(builder, x, result.shape), held))
    return reshape(builder.emit(Op.SELECT, whole, result, held), result.shape)


def _host_casts(source: np.dtype, target: np.dtype) -> bool:
    """Whether numpy's own conversion is the graph's cast, to a dtype that NNAPI has."""
    return (source.kind in "iuf" and target in (FLOAT32, BOOL)) or (source.kind in "iu" and target == INT32)


def _cast(builder: ModelBuilder, x: NnapiOperand, result: NnapiOperand) -> NnapiOperand:
    if x.dtype == result.dtype or (x.dtype, result.dtype) == (INT32, INT64):  # the host widens what leaves the model
        return x
    if x.source is not None and x.dtype not in TENSOR_TYPES and _host_casts(x.dtype, result.dtype):
        return replace(x, dtype=result.dtype)
    if x.dtype == BOOL and result.dtype in (FLOAT32, INT32):
        return select(builder, [x, filled(1, result), filled(0, result)], result)
    if result.dtype == BOOL and x.dtype in (FLOAT32, INT32):
        return binary(builder, Op.NOT_EQUAL, x, constant(np.zeros(1, x.dtype)), result)
    if x.dtype in BYTES and result.dtype in (FLOAT32, INT32):
        return _cast(builder, to_float(builder, relabel(builder, x, PLAIN_BYTES)), result)
    if (x.dtype, result.dtype) in _CASTS:
        return builder.each(Op.CAST, x, like=result)
    raise Unsupported(f"NNAPI cannot cast {x.dtype} to {result.dtype}")
