"""Pooling and resizing."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from ferrule.plugin import Node, PoolAttrs, Value, resize_taps
from ferrule_nnapi.codes import ANDROID_11, Fuse, Op
from ferrule_nnapi.lowering.builder import ModelBuilder, OpArgument, RuleRequest, Unsupported, constant, with_size
from ferrule_nnapi.lowering.convolution import NHWC, geometry
from ferrule_nnapi.lowering.elementwise import binary, rescaled
from ferrule_nnapi.lowering.movement import padded, taken
from ferrule_nnapi.lowering.scales import SummedWindows, multiply_add
from ferrule_nnapi.model import FLOAT32, NnapiOperand

#: A resize that NNAPI has no operation for takes three operations for each tap.
MAX_TAPS = 16
#: How far apart two sampling positions may be and still count as one, in pixels.
_SAME_PLACE = 1e-4

TapTable = tuple[np.ndarray, np.ndarray]


def pool(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    x, attrs = request.inputs[0], PoolAttrs.of(request)
    window, pads = attrs.window, np.array(attrs.pads)
    if len(x.shape) != 4:
        raise Unsupported("NNAPI pools over two axes only")
    if any(dilation > 1 and size > 1 for dilation, size in zip(attrs.dilations, window)):
        raise Unsupported("NNAPI has no dilated pooling")
    if attrs.op == "average":
        # NNAPI leaves padding out of the count, so what should count is made a part of the input.
        counted = np.minimum(attrs.counted, pads)
        x, pads = padded(builder, x, [(0, 0), *counted.tolist(), (0, 0)]), pads - counted
        if request.quantized and x.quant != request.result.quant and not pads.any():
            # Unlike AVERAGE_POOL_2D, this changes the scale as it rounds.
            quant, windows = request.result.quant, SummedWindows(window, attrs.strides, request.result.shape)
            return multiply_add(builder, x, x.quant.scale / quant.scale / math.prod(window), 0.0, quant, windows)
    if (pads.max(axis=1) >= window).any():
        raise Unsupported("NNAPI wants a pool's pads to be smaller than its window")
    op = Op.MAX_POOL_2D if attrs.op == "max" else Op.AVERAGE_POOL_2D
    arguments: list[OpArgument] = [x, *geometry(pads.tolist(), attrs.strides), *reversed(window), Fuse.NONE]
    pooled = builder.emit(op, arguments, x, request.result.shape)
    return rescaled(builder, request, pooled, rounded=attrs.op != "max")


def resize(builder: ModelBuilder, request: RuleRequest) -> NnapiOperand:
    x, shape = request.inputs[0], request.result.shape
    node = Node("resize", (Value(FLOAT32, x.shape),), (Value(FLOAT32, shape),), request.attrs, "")
    tables = {axis: (indices, weights) for axis, indices, weights in resize_taps(node)}
    # Formats have many ways to say where a resize samples. The tables show whether it is one of NNAPI's.
    tolerance = 0.0 if request.exact and not request.quantized else _SAME_PLACE
    if len(shape) == 4 and tables and set(tables) <= {1, 2}:
        for op, corners, centers in _variants(builder.level):
            native = {axis: _native_taps(op, corners, centers, x.shape[axis], shape[axis]) for axis in tables}
            if all(_same_taps(native[axis], tables[axis], tolerance) for axis in tables):
                resized = builder.emit(op, [x, shape[2], shape[1], *_flags(op, corners, centers)], x, shape)
                return rescaled(builder, request, resized, rounded=op is Op.RESIZE_BILINEAR)
    for axis, (indices, weights) in tables.items():
        x = _resample(builder, x, axis, indices, weights)
    return rescaled(builder, request, x, rounded=False)


def _variants(level: int) -> Iterator[tuple[Op, bool, bool]]:
    """Each operation, with its flags for aligned corners and for half-pixel centres."""
    for op in (Op.RESIZE_NEAREST_NEIGHBOR, Op.RESIZE_BILINEAR):
        yield op, False, False
        if level >= ANDROID_11:
            yield op, True, False
            yield op, False, True


def _flags(op: Op, corners: bool, centers: bool) -> list[bool]:
    """The fewest optional arguments that say it, since older devices know fewer."""
    if corners or centers:
        return [NHWC, corners, centers]
    return [] if op is Op.RESIZE_BILINEAR else [NHWC]


def _native_taps(op: Op, corners: bool, centers: bool, old: int, new: int) -> TapTable:
    """Where NNAPI samples along one axis. It works in float32, which decides the nearest pixel at a tie."""
    if corners and new > 1:
        scale = np.float32(old - 1) / np.float32(new - 1)
    else:
        scale = np.float32(old) / np.float32(new)
    places = (np.arange(new, dtype=FLOAT32) + np.float32(0.5 * centers)) * scale
    if op is Op.RESIZE_NEAREST_NEIGHBOR:
        nearest = np.floor(places.astype(float) + 0.5 * corners)
        return np.minimum(nearest, old - 1).astype(int)[:, None], np.ones((new, 1))
    places = places - 0.5 * centers
    fraction = places % 1
    indices = np.clip(np.floor(places)[:, None] + [0, 1], 0, old - 1).astype(int)
    return indices, np.stack([1 - fraction, fraction], axis=1)


def _same_taps(first: TapTable, second: TapTable, tolerance: float) -> bool:
    """Whether each output gives each input the same weight, however the two tables list them."""
    if second[0].shape[1] > MAX_TAPS:
        return False
    indices, weights = np.hstack([first[0], second[0]]), np.hstack([first[1], -second[1]])
    same_input = indices[:, :, None] == indices[:, None, :]
    return bool(np.abs((same_input * weights[:, None, :]).sum(axis=2)).max() <= tolerance)


def _resample(
    builder: ModelBuilder, x: NnapiOperand, axis: int, indices: np.ndarray, weights: np.ndarray
) -> NnapiOperand:
    taps = indices.shape[1]
    if taps == 1 and (weights == 1).all():
        return taken(builder, x, axis, indices[:, 0])
    if x.dtype != FLOAT32 or taps > MAX_TAPS:
        raise Unsupported(f"NNAPI has no resize of {x.dtype} that samples as this one does")
    along = with_size((1,) * len(x.shape), axis, len(indices))
    terms = []
    for column, weight in zip(indices.T, weights.T):
        factors = constant(weight.astype(FLOAT32).reshape(along))
        terms.append(binary(builder, Op.MUL, taken(builder, x, axis, column), factors))
    return functools.reduce(functools.partial(binary, builder, Op.ADD), terms)
