"""`quantize`, `dequantize`, `dynamic_quantize`, and `quantized`, which holds an integer operator whole."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from ferrule.frozen import frozen
from ferrule.graph.dtypes import FLOAT32, INT32, bounds, is_float, is_integer
from ferrule.graph.ir import Attrs, Node, Value
from ferrule.kinds.attributes import NoAttrs, QuantizedAttrs
from ferrule.kinds.base import KINDS, Result, Values, check, check_broadcasts_to, common_dtype, with_size
from ferrule.ops.activations import clip as clip_to
from ferrule.ops.arithmetic import equal, maximum, minimum, reduce, where
from ferrule.ops.builder import current
from ferrule.ops.composites import Composite
from ferrule.ops.tensor import Tensor, elementwise, node, tensor

T = TypeVar("T")
UINT8 = np.dtype(np.uint8)


class Quantize(Composite[NoAttrs]):
    name = "quantize"
    attrs_type = NoAttrs

    def results(self, inputs: Values, attrs: NoAttrs) -> list[Result]:
        x, scale, zero_point = inputs
        check(is_float(zero_point.dtype) or is_integer(zero_point.dtype), "cannot quantise to {}", zero_point.dtype)
        self.float_dtype([x, scale])
        check_broadcasts_to(x.shape, scale, zero_point)
        return [(zero_point.dtype, x.shape)]

    def expand(self, attrs: NoAttrs, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        steps = x / scale
        if not is_float(zero_point.dtype):
            steps = elementwise("round", steps)
        if zero_point.dtype.itemsize > 2:  # float32 cannot hold the bounds of int32
            steps = steps.astype(np.float64)
        shifted = steps + zero_point.astype(steps.dtype)
        return clip_to(shifted, *bounds(zero_point.dtype)).astype(zero_point.dtype)


class Dequantize(Composite[NoAttrs]):
    name = "dequantize"
    attrs_type = NoAttrs

    def results(self, inputs: Values, attrs: NoAttrs) -> list[Result]:
        q, scale, zero_point = inputs
        common_dtype([q, zero_point])
        check_broadcasts_to(q.shape, scale, zero_point)
        return [(self.float_dtype([scale]), q.shape)]

    def expand(self, attrs: NoAttrs, q: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        steps = q.astype(scale.dtype)
        if zero_point.data is None or zero_point.data.any():
            steps = steps - zero_point.astype(scale.dtype)
        return steps * scale


class DynamicQuantize(Composite[NoAttrs]):
    name = "dynamic_quantize"
    attrs_type = NoAttrs

    def results(self, inputs: Values, attrs: NoAttrs) -> list[Result]:
        return [(UINT8, inputs[0].shape), (self.float_dtype(inputs), ()), (UINT8, ())]

    def expand(self, attrs: NoAttrs, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        low = minimum(reduce("min", x, keepdims=False), 0)
        high = maximum(reduce("max", x, keepdims=False), 0)
        scale = where(equal(low, high), 1, (high - low) / 255)
        zero_point = quantize(-low, scale, tensor(0, UINT8))
        return quantize(x, scale, zero_point), scale, zero_point


def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """To uint8, on the grid that spans x and 0. Gives the integers, the scale and the zero point."""
    q, scale, zero_point = current().emit("dynamic_quantize", [x.stored], NoAttrs())
    return Tensor(q, x.order), Tensor(scale), Tensor(zero_point)


def _convert(kind: str, x: Tensor, scale: Tensor, zero_point: Tensor, axis: int | None) -> Tensor:
    def laid_out(parameter: Tensor) -> Value:
        if parameter.size == 1:
            parameter = parameter.reshape(())
        elif axis is not None:
            parameter = parameter.reshape(with_size((1,) * x.ndim, x.axis(axis), -1))
        return parameter.stored_like(x.order)

    (y,) = current().emit(kind, [x.stored, laid_out(scale), laid_out(zero_point)], NoAttrs())
    return Tensor(y, x.order)


def quantize(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int | None = None) -> Tensor:
    """To the zero point's dtype. Scale and zero point lie along `axis`, or without it broadcast to x."""
    return _convert("quantize", x, scale, zero_point, axis)


def dequantize(q: Tensor, scale: Tensor, zero_point: Tensor | None = None, axis: int | None = None) -> Tensor:
    return _convert("dequantize", q, scale, tensor(0, q.dtype) if zero_point is None else zero_point, axis)


def centered(q: Tensor, zero_point: Tensor | None) -> Tensor:
    """`q - zero_point` in int32, for exact integer products. A pass turns their scaled results into `quantized`."""
    return dequantize(q, tensor(1, FLOAT32), zero_point).astype(INT32)


@frozen
class Operand(Generic[T]):
    """An integer tensor with its scale and zero point, which have its rank and broadcast to it."""

    tensor: T
    scale: T
    zero_point: T


def _operands(inputs: Sequence[T]) -> tuple[list[Operand[T]], Sequence[T]]:
    """The triples, and the output's scale and zero point if there are any."""
    end = len(inputs) - len(inputs) % 3
    return [Operand(*inputs[start : start + 3]) for start in range(0, end, 3)], inputs[end:]


@frozen
class Quantized:
    """The pieces of a `quantized` node. `output` is None when the result is float32; `clip` is in real values."""

    kind: str
    attrs: Attrs
    operands: list[Operand[Value]]
    output: Operand[Value] | None
    clip: tuple[float, float]

    @classmethod
    def of(cls, node: Node) -> Quantized:
        attrs = QuantizedAttrs.of(node)
        operands, grid = _operands(node.inputs)
        output = Operand(node.output, *grid) if grid else None
        return cls(attrs.kind, attrs.attrs, operands, output, attrs.clip)


class QuantizedKind(Composite[QuantizedAttrs]):
    name = "quantized"
    attrs_type = QuantizedAttrs

    def results(self, inputs: Values, attrs: QuantizedAttrs) -> list[Result]:
        operands, output = _operands(inputs)
        reals = []
        for each in operands:
            (real,) = KINDS["dequantize"].infer([each.tensor, each.scale, each.zero_point], NoAttrs())
            reals.append(Value(*real))
        (result,) = KINDS[attrs.kind].infer(reals, attrs.attrs)
        check(result[0] == FLOAT32, "a quantised operator cannot give {}", result[0])
        return KINDS["quantize"].infer([Value(*result), *output], NoAttrs()) if output else [result]

    def expand(self, attrs: QuantizedAttrs, *inputs: Tensor) -> Tensor:
        operands, output = _operands(inputs)
        reals = [dequantize(each.tensor, each.scale, each.zero_point) for each in operands]
        y = node(attrs.kind, reals, attrs.attrs)
        if attrs.clip != (-math.inf, math.inf):
            y = clip_to(y, *attrs.clip)
        return quantize(y, output[0], output[1]) if output else y
