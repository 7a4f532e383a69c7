"""Integer operators. They are written as a reader writes them, and the passes make the `quantized` nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.ops import Tensor
from ferrule.testing.case import bytes_of, case, constant, exactly, floats, integers, title

_INPUT_SCALE = 0.02


def _zero(dtype: Any, offset: int) -> Tensor:
    return ops.tensor(offset + (128 if dtype == np.uint8 else 0), dtype)


def _real(q: Tensor, scale: float = _INPUT_SCALE, offset: int = -7) -> Tensor:
    return ops.dequantize(q, ops.tensor(scale, np.float32), _zero(q.dtype, offset))


def _integer(x: Tensor, dtype: Any, scale: float = 0.03, offset: int = 5) -> Tensor:
    return ops.quantize(x, ops.tensor(scale, np.float32), _zero(dtype, offset))


def _layer(q: Tensor, layer: Callable[..., Tensor], shape: tuple[int, ...], relu6: bool = False) -> Tensor:
    """int8 has symmetric weights with a scale for each channel; uint8 has one scale, and a zero point."""
    signed = q.dtype == np.int8
    size = 0.012 / np.sqrt(np.prod(shape[:-1]))
    scale = constant(floats(shape[-1] if signed else 1, low=size / 2, high=size))
    steps = constant(integers(*shape, low=-127, high=127, dtype=np.int8) if signed else bytes_of(np.uint8, *shape))
    w = ops.dequantize(steps, scale, _zero(q.dtype, 0 if signed else 9), axis=-1)
    bias = ops.dequantize(constant(integers(shape[-1], low=-5000, high=5000)), scale * _INPUT_SCALE, axis=0)
    y = layer(_real(q), w, bias)
    return _integer(ops.clip(y, 0, 6) if relu6 else y, q.dtype)


_same_conv = partial(ops.conv, pads="same_upper")
_LAYERS: dict[str, tuple[tuple[int, ...], Callable[..., Tensor], tuple[int, ...]]] = {
    "pointwise": ((1, 5, 7, 19), ops.conv, (1, 1, 19, 35)),
    "stem": ((2, 9, 8, 3), partial(_same_conv, strides=(2, 2)), (3, 3, 3, 16)),
    "dilated": ((1, 7, 7, 8), partial(_same_conv, dilations=(2, 2)), (3, 3, 8, 5)),
    "grouped": ((1, 4, 5, 8), partial(_same_conv, groups=2), (3, 3, 4, 6)),
    "depthwise": ((1, 6, 7, 21), partial(_same_conv, groups=21), (3, 3, 1, 21)),
    "depthwise-strided": ((2, 7, 6, 32), partial(_same_conv, groups=32, strides=(2, 2)), (3, 3, 1, 32)),
    "transposed": ((1, 3, 4, 5), partial(ops.conv_transpose, strides=(2, 2)), (3, 3, 5, 4)),
    "matmul": ((3, 67), ops.matmul, (67, 17)),
}
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "average": partial(ops.pool, "average", window=(3, 3), pads="same_upper"),
    "max": partial(ops.pool, "max", window=(2, 2), strides=(2, 2)),
    "mean": partial(ops.reduce, "mean", axes=(1, 2)),
    "resize": partial(ops.resize, shape=(1, 7, 9, 17), mode="linear"),
    "hard_swish": ops.hard_swish,
}


def _unary(q: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    return _integer(function(_real(q)), q.dtype, _INPUT_SCALE, -7)


def _share(q: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    return _integer(function(_real(q)), q.dtype, 1 / 256, -128)


def _binary(a: Tensor, b: Tensor, op: str) -> Tensor:
    return _integer(ops.elementwise(op, _real(a), _real(b, 0.013, 20)), a.dtype)


for dtype in (np.int8, np.uint8):
    named = partial(title, "quantized", np.dtype(dtype).name)
    for name, (input_shape, layer, shape) in _LAYERS.items():
        function = partial(_layer, layer=layer, shape=shape, relu6=name in ("pointwise", "depthwise"))
        case(named(name), function, bytes_of(dtype, *input_shape), steps=1)
    for name, unary in _UNARY.items():
        case(named(name), partial(_unary, function=unary), bytes_of(dtype, 1, 4, 6, 17), steps=1)
    case(named("softmax"), partial(_share, function=ops.softmax), bytes_of(dtype, 3, 12), steps=1)
    case(named("sigmoid"), partial(_share, function=ops.sigmoid), bytes_of(dtype, 3, 70), steps=1)
    case(named("add"), partial(_binary, op="add"), *[bytes_of(dtype, 2, 3, 23)] * 2, steps=1)
    case(
        named("mul-broadcast"), partial(_binary, op="mul"), bytes_of(dtype, 2, 3, 9), bytes_of(dtype, 2, 1, 9), steps=1
    )
    case(named("quantize"), partial(_integer, dtype=dtype), floats(70, low=-5, high=5), steps=1)
    case(named("dequantize"), _real, bytes_of(dtype, 70))


def _dynamic_matmul(q: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    w = ops.centered(constant(bytes_of(np.int8, 70, 33)), ops.tensor(3, np.int8))
    product = ops.matmul(ops.centered(q, zero_point), w).astype(np.float32)
    return product * (scale * constant(floats(33, low=0.001, high=0.002))) + constant(floats(33))


def _saturating_matmul(q: Tensor) -> Tensor:
    w = ops.dequantize(ops.tensor(np.tile(np.array([127, -127], np.int8), (64, 2))), ops.tensor(0.01, np.float32))
    return ops.matmul(_real(q, offset=-128), w)


_RUN_TIME_GRID = floats(low=0.01, high=0.02), bytes_of(np.uint8)
case("quantized-run-time-scales", _dynamic_matmul, bytes_of(np.uint8, 2, 7, 70), *_RUN_TIME_GRID)
case("quantized-extreme-products", _saturating_matmul, exactly(np.full((2, 64), 255), np.uint8))
case("dynamic-quantize", ops.dynamic_quantize, floats(3, 23), steps=1)
case("quantize-run-time-scales", ops.quantize, floats(3, 23), *_RUN_TIME_GRID, steps=1)
case(
    "dequantize-per-axis", partial(ops.dequantize, axis=1), bytes_of(np.int8, 2, 3, 5), floats(3), bytes_of(np.int8, 3)
)
case("quantize-int16", partial(_integer, dtype=np.int16, scale=1e-4, offset=0), floats(33, low=-5, high=5), steps=1)
