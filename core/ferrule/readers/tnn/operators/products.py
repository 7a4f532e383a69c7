"""Convolutions and matrix products, with weights in floats or in int8.

Weights are [O, C/groups, *window], and those of a deconvolution [C, O/groups, *window].
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT32
from ferrule.kinds.heavy import span
from ferrule.ops import Tensor, check, check_sizes, choice
from ferrule.readers.tnn.call import Call, as_image, operator
from ferrule.readers.tnn.proto import RecordFields
from ferrule.readers.tnn.steps import Steps
from ferrule.readers.tnn.stored import INT8

EXPLICIT, SAME, VALID, FULL, SAME_LOWER = -1, 0, 1, 2, 3
_NONE, _RELU = 0, 1
_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    _NONE: lambda x: x,
    _RELU: ops.relu,
    2: lambda x: ops.clip(x, 0, 6),
    256: ops.silu,
}

#: Takes the input with its channels first, the weights with the outputs last, and the bias.
Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def padding(mode: int, pads: Sequence[tuple[int, int]]) -> Any:
    return choice({EXPLICIT: pads, SAME: "same_upper", VALID: "valid"}, mode, "padding")


@dataclass(frozen=True)
class Convolution:
    groups: int
    outputs: int
    window: list[int]
    strides: list[int]
    pads: list[tuple[int, int]]
    has_bias: bool
    padding: int
    dilations: list[int]
    activation: int

    @classmethod
    def of(cls, options: RecordFields, rank: int) -> Convolution:
        groups, _, outputs = options.integers(3)  # converters disagree on what the number of inputs means
        window, strides = options.integers(rank), options.integers(rank)
        if rank == 1:
            after, before = options.integers(2)
            pads = [(before, after)]
        else:
            pads = [(size, size) for size in options.integers(rank)]
        has_bias, mode = bool(options.integer()), options.integer(SAME)
        dilations, activation = options.integers(rank, 1), options.integer(_NONE)
        is_positive = min(groups, outputs, *window, *strides, *dilations) > 0
        check(is_positive, "its groups, outputs, window, strides and dilations are not all positive")
        return cls(groups, outputs, window, strides, pads, has_bias, mode, dilations, activation)


def _reals(call: Call, w: Tensor) -> Tensor:
    """Weights with the outputs last, which may be stored as integers."""
    return Steps.of(call.entry).reals(w, -1) if w.dtype == INT8 else w


def _weighted(call: Call, product: Product, w: Tensor, has_bias: bool, activation: int = _NONE) -> Tensor:
    w, activate = Tensor(w.value), choice(_ACTIVATIONS, activation, "activation")
    if not call.layer.on_integers:
        return activate(product(call[0], _reals(call, w), call.stored("bias").flat() if has_bias else None))
    # The input's scales are part of the weights', so the product is of its steps.
    check(w.dtype == INT8, "it is quantised, and its weights are {}", w.dtype)
    integers = call.integers(0)
    x = call.steps(call.layer.inputs[0]).unscaled().reals(integers)
    of_weights, of_output = Steps.of(call.entry), call.steps(call.layer.outputs[0])
    for steps in (of_weights, of_output):
        steps.check_channels(w.shape[-1])
    if of_output.scale.size > 1 and activation in (_NONE, _RELU):
        # With the output's scales in the weights' too, one integer node does it all.
        with np.errstate(over="ignore"):
            of_weights = Steps(of_weights.scale / of_output.divisor, of_weights.zero_point)
        of_output = of_output.unscaled()
    bias = None
    if has_bias:
        sums = call.stored("bias").flat()
        check(sums.dtype == INT32, "it is quantised, and its bias is {}", sums.dtype)
        bias = Steps(of_weights.scale, np.zeros(1, INT32)).reals(sums, 0)
    return of_output.integers(activate(product(x, of_weights.reals(w, -1), bias)))


def _shaped_weights(call: Call, shape: Sequence[Any]) -> Tensor:
    w = call.stored().flat()
    check_sizes(w.size == math.prod(shape), "it has {} weights, and its input and options need {}", w.size, shape)
    return w.reshape(shape)


def _channels(call: Call, groups: int) -> Any:
    channels = ops.with_axes(call[0], 2).shape[1]
    check_sizes(channels % groups == 0, "{} channels do not make {} groups", channels, groups)
    return channels


@operator("Convolution", "QuantizedConvolution", "DynamicRangeQuantizedConvolution", "Convolution1D", "Convolution3D")
def _convolution(call: Call) -> Tensor:
    rank = {"Convolution1D": 1, "Convolution3D": 3}.get(call.layer.operator, 2)
    given = Convolution.of(call.options, rank)
    pads = padding(given.padding, given.pads)
    geometry = {"strides": given.strides, "dilations": given.dilations, "pads": pads}
    w = _shaped_weights(call, [given.outputs, _channels(call, given.groups) // given.groups, *given.window])

    def convolve(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        return ops.channels_first(ops.conv(as_image(x, rank + 2), w, bias, groups=given.groups, **geometry))

    return _weighted(call, convolve, w.transpose([*range(2, w.ndim), 1, 0]), given.has_bias, given.activation)


def _crops(given: Convolution) -> list[tuple[int, int]]:
    """What a deconvolution takes off each end of its full result. A negative amount adds to it."""
    if given.padding == EXPLICIT:
        return given.pads
    crops = []
    for covered, stride in zip(map(span, given.window, given.dilations), given.strides):
        excess = covered - stride
        totals = {SAME: excess, SAME_LOWER: excess, VALID: min(excess, 0), FULL: 2 * covered - 2}
        total = choice(totals, given.padding, "padding")
        before = (max(total, 0) + (given.padding == SAME_LOWER)) // 2
        crops.append((before, total - before))
    return crops


@operator("Deconvolution")
def _deconvolution(call: Call) -> Tensor:
    given = Convolution.of(call.options, 2)
    groups, inputs = given.groups, _channels(call, given.groups) // given.groups
    check(given.outputs % groups == 0, "{} outputs do not make {} groups", given.outputs, groups)
    w = _shaped_weights(call, [groups, inputs, given.outputs // groups, *given.window])
    w = w.transpose([3, 4, 1, 0, 2]).reshape([*given.window, inputs, given.outputs])
    geometry: dict[str, Any] = {"strides": given.strides, "dilations": given.dilations, "pads": _crops(given)}

    def spread(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        return ops.channels_first(ops.conv_transpose(as_image(x, 4), w, bias, groups=groups, **geometry))

    return _weighted(call, spread, w, given.has_bias, given.activation)


@operator("InnerProduct", "QuantizedInnerProduct", "DynamicRangeQuantizedInnerProduct")
def _inner_product(call: Call) -> Tensor:
    outputs, has_bias, _, axis = call.options.integers(4)
    shape, axis = call[0].shape, call[0].axis(axis)
    check(outputs > 0, "it has {} outputs", outputs)
    w = _shaped_weights(call, [outputs, math.prod(shape[axis:])]).transpose([1, 0])

    def multiply(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        return ops.matmul(x.reshape([*shape[:axis], w.shape[0]]), w, bias)

    return _weighted(call, multiply, w, bool(has_bias))


@operator("MatMul", "DynamicRangeQuantizedMatMul")
def _matrix_product(call: Call) -> Tensor:
    if call.has(1):
        return ops.matmul(call[0], call[1])
    w = _reals(call, call.stored().tensor())
    return ops.matmul(*choice({0: (w, call[0]), 1: (call[0], w)}, call.options.integer(-1), "place of the weights"))
