"""Follows floats that are a straight line of quantised bytes, so that quantising them again needs no floats.

That covers a change of scale, arithmetic with constants, clips, the hard sigmoid, movement, pools and means.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrule.plugin import ClipAttrs, HardSigmoidAttrs, MapAttrs, Node, PoolAttrs, ReduceAttrs
from ferrule_nnapi.lowering.builder import ModelBuilder, RuleRequest
from ferrule_nnapi.lowering.elementwise import clip
from ferrule_nnapi.lowering.reduction import as_windows
from ferrule_nnapi.lowering.scales import MAX_CHANNELS, SummedWindows, multiply_add, requantize
from ferrule_nnapi.model import NnapiOperand, Quant, Shape

_UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Line:
    """`clip((x - its zero) * slope + offset, *bounds)`. The slope and the offset broadcast to `x`."""

    x: NnapiOperand
    slope: np.ndarray
    offset: np.ndarray
    bounds: tuple[float, float] = _UNBOUNDED
    #: If set, the products in each window are summed before the offset is added.
    windows: SummedWindows | None = None

    @classmethod
    def of(cls, x: NnapiOperand, quant: Quant) -> Line:
        """What the bytes of `x` stand for at `quant`, which need not be the scale that NNAPI has for them."""
        return cls(x, np.array(quant.scale), np.array((x.quant.zero - quant.zero) * quant.scale))

    @property
    def shape(self) -> Shape:
        return self.windows.shape if self.windows else self.x.shape

    @property
    def is_uniform(self) -> bool:
        """Whether each float is the same function of its own byte."""
        return not (self.slope.ndim or self.offset.ndim or self.windows)

    @property
    def rises(self) -> bool:
        return self.is_uniform and bool(self.slope > 0)

    @property
    def keeps_order(self) -> bool:
        return self.rises and self.bounds == _UNBOUNDED

    def scaled(self, factor: Any, shift: Any = 0.0) -> Line | None:
        low, high = self.bounds
        if not (np.isfinite(factor).all() and np.isfinite(shift).all()):
            return None
        if self.bounds != _UNBOUNDED or self.windows:
            if np.ndim(factor) or np.ndim(shift) or factor == 0:
                return None
            low, high = sorted(float(bound * factor + shift) for bound in self.bounds)
        slope, offset = np.asarray(self.slope * factor), np.asarray(self.offset * factor + shift)
        return replace(self, slope=slope, offset=offset, bounds=(low, high))

    def clipped(self, low: float, high: float) -> Line:
        lowest, highest = (min(max(bound, low), high) for bound in self.bounds)
        return replace(self, bounds=(lowest, highest))


def mapped(request: RuleRequest, inputs: Sequence[Line | np.ndarray | None]) -> Line | None:
    """The line that a `map` makes of one line and constants, if it makes one."""
    found = [each for each in inputs if isinstance(each, Line)]
    constants = [each for each in inputs if isinstance(each, np.ndarray)]
    if len(found) != 1 or len(constants) != len(inputs) - 1 or found[0].shape != request.result.shape:
        return None
    (line,), comes_first = found, isinstance(inputs[0], Line)
    attrs = MapAttrs.of(request)
    if isinstance(attrs, ClipAttrs):
        return line.clipped(attrs.min, attrs.max)
    if isinstance(attrs, HardSigmoidAttrs):
        inner = line.scaled(attrs.alpha, attrs.beta)
        return inner.clipped(0, 1) if inner else None
    if attrs.op == "neg":
        return line.scaled(-1)
    if len(constants) != 1 or (number := _along_last_axes(constants[0], line.shape)) is None:
        return None
    match attrs.op:
        case "add":
            return line.scaled(1, number)
        case "sub":
            return line.scaled(1, -number) if comes_first else line.scaled(-1, number)
        case "mul":
            return line.scaled(number)
        case "div" if comes_first and number.all():
            return line.scaled(1 / number)
        case "max" if not number.ndim and np.isfinite(number):
            return line.clipped(float(number), math.inf)
        case "min" if not number.ndim and np.isfinite(number):
            return line.clipped(-math.inf, float(number))
    return None


def _along_last_axes(array: np.ndarray, shape: Shape) -> np.ndarray | None:
    """A constant as one number, or broadcast to the last axes of `shape` if those can be channels."""
    if (array == array.flat[0]).all():
        return np.array(array.flat[0], float)
    first = next(axis for axis, size in enumerate(array.shape) if size > 1) - array.ndim
    if math.prod(shape[first:]) > MAX_CHANNELS:
        return None
    return np.broadcast_to(array.reshape(array.shape[first:]), shape[first:]).astype(float)


def only_picks(node: Node, line: Line) -> bool:
    """Whether `node` picks some of its input's values, and would pick the same among the bytes."""
    if node.kind in ("pool", "reduce"):
        return node.attrs["op"] in ("max", "min") and line.rises
    nearest = node.kind == "resize" and node.attrs["mode"] == "nearest"
    return line.is_uniform and (nearest or node.kind in ("view", "gather"))


def summed(node: Node, line: Line) -> Line | None:
    """The line of a sum, a mean or an average pool, or of a reshape that follows one."""
    shape = node.output.shape or (1,)
    if line.windows and node.kind == "view" and node.attrs["op"] == "reshape":
        return replace(line, windows=line.windows._replace(shape=shape))
    if not line.is_uniform or line.bounds != _UNBOUNDED:
        return None
    if node.kind == "reduce" and (reduction := ReduceAttrs.of(node)).op in ("sum", "mean"):
        x = as_windows(line.x, reduction.axes)
        windows = SummedWindows(x.shape[1:3], (1, 1), shape)
    elif node.kind == "pool" and _is_plain_average(pool := PoolAttrs.of(node)):
        x, windows = line.x, SummedWindows(pool.window, pool.strides, shape)
    else:
        return None
    count = math.prod(windows.size)
    share = 1 if node.attrs["op"] == "sum" else 1 / count
    return Line(x, np.asarray(line.slope * share), np.asarray(line.offset * count * share), windows=windows)


def _is_plain_average(pool: PoolAttrs) -> bool:
    return pool.op == "average" and tuple(pool.dilations) == (1, 1) and not np.any(pool.pads)


def of_quantized(request: RuleRequest) -> Line | None:
    """The line that the `map` inside a `quantized` node is, if it is one."""
    inputs = [
        Line.of(x, x.quant) if x.data is None else (x.data.astype(float) - x.quant.zero) * x.quant.scale
        for x in request.inputs
    ]
    return mapped(request, inputs)


def quantized(builder: ModelBuilder, line: Line, quant: Quant) -> NnapiOperand:
    x = line.x
    slope, offset = (each.ravel() / quant.scale for each in np.broadcast_arrays(line.slope, line.offset))
    if line.is_uniform and line.slope == x.quant.scale and line.offset == 0:
        result = requantize(builder, x, quant)
    else:
        result = multiply_add(builder, x, slope, offset, quant, line.windows)
    return clip(builder, result, line.bounds, writer=None if result is x else builder.node)
