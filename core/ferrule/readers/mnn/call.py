"""What an operator's function is given, and the table of those functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.ops import Tensor
from ferrule.readers.mnn.schema import NHWC
from ferrule.readers.mnn.subgraph import Operation
from ferrule.readers.mnn.weights import Weights
from ferrule.readers.table import OperatorTable

if TYPE_CHECKING:
    from ferrule.readers.mnn.interpreter import Interpreter

#: Each function takes a `Call`, and gives a result or a list of them. A plain tensor gets the layout of input 0.
OPERATORS = OperatorTable()
operator = OPERATORS.operator


@dataclass(frozen=True)
class Tagged:
    """A tensor in its declared order, with the layout that says where its channels are."""

    tensor: Tensor
    layout: int
    on_steps: bool = False  # whether it was just dequantised from its calibrated steps


class Call:
    """One operation while it is traced. Inputs go by position."""

    def __init__(self, operation: Operation, values: list[Tagged | None], interpreter: Interpreter) -> None:
        self.operation = operation
        self.options = operation.options
        self.values = values
        self.interpreter = interpreter

    @property
    def weights(self) -> Weights:
        if self.operation.weights is None:
            raise ModelError("it has no weights")
        return self.operation.weights

    def has(self, index: int) -> bool:
        return index < len(self.values) and self.values[index] is not None

    def tagged(self, index: int) -> Tagged:
        value = self.values[index] if self.has(index) else None
        if value is None:
            raise ModelError(f"input {index} is missing")
        return value

    def __getitem__(self, index: int) -> Tensor:
        return self.tagged(index).tensor

    def all(self) -> list[Tensor]:
        return [self[index] for index in range(len(self.values))]

    def layout(self, index: int = 0) -> int:
        return self.tagged(index).layout

    def like(self, index: int, x: Tensor) -> Tagged:
        """A result with the layout of an input."""
        return Tagged(x, self.layout(index))

    def ints(self, index: int) -> list[Any]:
        return self[index].ints()

    def integer(self, index: int) -> Any:
        return ops.integer(self[index])

    def pairs(self, index: int) -> list[tuple[Any, Any]]:
        numbers = self.ints(index)
        return ops.paired("leading and trailing sizes", numbers[::2], numbers[1::2])

    def image(self, index: int = 0) -> Tensor:
        """An input with its channels last."""
        x = self[index]
        return x if self.layout(index) == NHWC or x.ndim < 3 else ops.channels_last(x)

    def from_image(self, y: Tensor) -> Tensor:
        """A result that has its channels last, in the order of input 0."""
        return y if self.layout() == NHWC or y.ndim < 3 else ops.channels_first(y)
