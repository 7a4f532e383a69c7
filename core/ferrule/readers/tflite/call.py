"""What an operator's function is given, and the table of those functions.

An operator is written once, on real numbers: `Call.real` dequantises an input, and `to_stored` quantises a result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.graph.dtypes import FLOAT32, INT32, is_float, is_half, is_integer
from ferrule.kinds.attributes import GateFunction
from ferrule.ops import BlockWeights, Tensor, check
from ferrule.readers.table import OperatorTable
from ferrule.readers.tflite.subgraph import Operation
from ferrule.readers.tflite.tensors import TensorSpec

if TYPE_CHECKING:
    from ferrule.readers.tflite.interpreter import Interpreter

#: Each function takes a `Call`, and gives a tensor or a list of them.
OPERATORS = OperatorTable()
operator = OPERATORS.operator

NO_ACTIVATION, TANH = 0, 4
_CLIPS = {NO_ACTIVATION: (None, None), 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}


def activate(x: Tensor, activation: int) -> Tensor:
    if activation == TANH:
        return ops.tanh(x)
    check(activation in _CLIPS, "activation {} is unknown", activation)
    return ops.clip(x, *_CLIPS[activation])


def gate_function(activation: int) -> tuple[GateFunction, float, float]:
    """An activation as `custom_rnn` takes it."""
    if activation == TANH:
        return "tanh", 0, 0
    check(activation in _CLIPS, "activation {} is unknown", activation)
    low, high = _CLIPS[activation]
    return "clip", -math.inf if low is None else low, math.inf if high is None else high


def to_real(x: Tensor, spec: TensorSpec, perm: Sequence[int] | None = None) -> Tensor:
    """With `perm`, it is transposed first, so that integer weights reach a backend in the graph's layout."""
    if perm is not None:
        x = Tensor(x.transpose(perm).value)
    if spec.quantization is None:
        return x.astype(FLOAT32) if is_half(x.dtype) else x
    scale, zero_point, axis = spec.quantization.scale, spec.quantization.zero_point, spec.quantization.axis
    if perm is not None and len(scale) > 1:
        check(axis in perm, "tensor {!r} does not have the rank that it declares", spec.name)
        axis = list(perm).index(axis)
    return ops.dequantize(x, ops.tensor(scale), ops.tensor(zero_point), axis)


def to_stored(x: Tensor, spec: TensorSpec) -> Tensor:
    """A result, in the type that the file declares for it."""
    if spec.quantization is not None and is_float(x.dtype):
        scale, zero_point = ops.tensor(spec.quantization.scale), ops.tensor(spec.quantization.zero_point)
        return ops.quantize(x.astype(FLOAT32), scale, zero_point, spec.quantization.axis)
    alike = x.dtype == spec.dtype or any(test(x.dtype) and test(spec.dtype) for test in (is_float, is_integer))
    check(alike, "it gives {}, and tensor {!r} is declared as {}", x.dtype, spec.name, spec.dtype)
    return x.astype(spec.dtype)


class Call:
    """One operation while it is traced. Inputs go by position."""

    def __init__(self, operation: Operation, values: list[Any], interpreter: Interpreter) -> None:
        self.operation = operation
        self.options = operation.options
        self.values = values
        self.interpreter = interpreter

    @property
    def output(self) -> TensorSpec:
        check(self.operation.outputs, "it has no output")
        return self.operation.outputs[0]

    def has(self, index: int) -> bool:
        return index < len(self.values) and self.values[index] is not None

    def spec(self, index: int) -> TensorSpec:
        spec = self.operation.inputs[index] if self.has(index) else None
        if spec is None:
            raise ModelError(f"input {index} is missing")
        return spec

    def raw(self, index: int) -> Tensor:
        """An input as it is stored: for operators that only move values."""
        check(not self.spec(index).is_resource, "input {} is a resource, not a tensor", index)
        return self.values[index]

    def blocks(self, index: int) -> BlockWeights[np.ndarray] | None:
        """An input that is weights with a scale for each block, for the operators that get it so."""
        return self.values[index] if self.has(index) and isinstance(self.values[index], BlockWeights) else None

    def real(self, index: int, perm: Sequence[int] | None = None) -> Tensor:
        return to_real(self.raw(index), self.spec(index), perm)

    def reals(self, count: int | None = None) -> list[Tensor]:
        """Every input, of which there must be `count` if that is given."""
        check(count in (None, len(self.values)), "it takes {} inputs, not {}", count, len(self.values))
        return [self.real(index) for index in range(len(self.values))]

    def ints(self, index: int) -> list[Any]:
        return self.raw(index).ints()

    def item(self, index: int) -> Any:
        return self.raw(index).item()

    def integer(self, index: int) -> Any:
        return ops.integer(self.raw(index))

    def pairs(self, index: int) -> list[tuple[Any, Any]]:
        numbers = self.ints(index)
        return ops.paired("leading and trailing sizes", numbers[::2], numbers[1::2])

    def zero(self, index: int) -> Any:
        """The stored value of an input that stands for 0."""
        quantization = self.spec(index).quantization
        return 0 if quantization is None else quantization.zero_point[0].item()

    def bias(self, index: int, x: int, weights: int) -> Tensor | None:
        """An integer bias has the product of the input's and the weights' scales, whatever the file says of it."""
        if not self.has(index):
            return None
        bias, of_x, of_weights = self.raw(index), self.spec(x).quantization, self.spec(weights).quantization
        bias = bias.reshape([bias.size])
        if not is_integer(bias.dtype) or of_x is None or of_weights is None:
            return self.real(index).reshape(bias.shape)
        check(len(of_x.scale) == 1, "its input has a scale for each channel")
        with np.errstate(over="ignore"):
            scale = ops.tensor(of_x.scale * of_weights.scale)
        return ops.dequantize(bias, scale, axis=0) if bias.dtype == INT32 else bias.astype(FLOAT32) * scale

    def activated(self, x: Tensor) -> Tensor:
        return activate(x, self.options.activation)

    def update(self, index: int, x: Tensor) -> None:
        """Give an input that is a variable its next value."""
        spec = self.spec(index)
        check(spec.is_variable, "its state {!r} is not a variable", spec.name)
        self.interpreter.assign(spec, to_stored(x, spec).reshape(self.raw(index).shape))
