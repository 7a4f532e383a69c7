"""An NNAPI model as plain data, before any of it is given to the runtime."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ferrule.plugin import Node, Value
from ferrule_nnapi.codes import Op, Type

BOOL, INT8, UINT8 = np.dtype(bool), np.dtype(np.int8), np.dtype(np.uint8)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
BYTES = (INT8, UINT8)

TENSOR_TYPES = {
    FLOAT32: Type.TENSOR_FLOAT32,
    FLOAT16: Type.TENSOR_FLOAT16,
    INT32: Type.TENSOR_INT32,
    BOOL: Type.TENSOR_BOOL8,
    UINT8: Type.TENSOR_QUANT8_ASYMM,
    INT8: Type.TENSOR_QUANT8_ASYMM_SIGNED,
}
SCALAR_TYPES = {FLOAT32: Type.FLOAT32, INT32: Type.INT32, BOOL: Type.BOOL}

Shape = tuple[int, ...]


class Quant(NamedTuple):
    """An integer `q` stands for `(q - zero) * scale`."""

    scale: float
    zero: int


UNQUANTIZED = Quant(0.0, 0)
#: For bytes that stand for themselves: NNAPI has no 8-bit tensor without a scale.
PLAIN_BYTES = Quant(1.0, 0)


@dataclass(frozen=True, eq=False)
class NnapiOperand:
    """A constant (`data`), an input of the model (`source`) or a result. The shape `()` is an NNAPI scalar."""

    dtype: np.dtype
    shape: Shape
    quant: Quant = UNQUANTIZED
    data: np.ndarray | None = None
    #: If its dtype is another, the host converts on each run.
    source: Value | None = None
    #: Set for a result that is seen in another shape. It gets its RESHAPE when an operation reads it.
    base: NnapiOperand | None = None
    #: The axis and the scales of a filter that is quantised per channel.
    channel_scales: tuple[int, tuple[float, ...]] | None = None
    #: Set for indices, which lie in `range(bound)`. For an input, the host sees to that on each run.
    bound: int | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def computed(self) -> bool:
        return self.data is None and self.source is None

    @property
    def type(self) -> Type:
        if self.channel_scales:
            return Type.TENSOR_QUANT8_SYMM_PER_CHANNEL
        return (TENSOR_TYPES if self.shape else SCALAR_TYPES)[self.dtype]

    @cached_property
    def description(self) -> str:
        """Everything that the runtime is told about this operand, with a digest in place of the values."""
        values = "" if self.data is None else hashlib.sha256(np.ascontiguousarray(self.data).data).hexdigest()
        return repr((self.type.value, self.shape, tuple(self.quant), self.channel_scales, values))

    @property
    def identity(self) -> object:
        """Equal for operands that can be one: equal constants, and an input that is read in the same way twice."""
        return self if self.computed else (self.description, self.source, self.bound)


class NnapiOperation(NamedTuple):
    op: Op
    inputs: Sequence[NnapiOperand]
    outputs: Sequence[NnapiOperand]
    node: Node

    @property
    def operands(self) -> list[NnapiOperand]:
        return [*self.inputs, *self.outputs]


def _needed(operations: Sequence[NnapiOperation], results: Sequence[NnapiOperand]) -> list[NnapiOperation]:
    wanted, kept = set(results), []
    for operation in reversed(operations):
        if wanted.intersection(operation.outputs):
            wanted.update(operation.inputs)
            kept.append(operation)
    return kept[::-1]


class NnapiModel:
    """The operations that the results need, in running order, with their operands numbered.

    `results` has an operand for each output of the graph. Two may be the same, which `outputs` lists once.
    """

    def __init__(self, operations: Sequence[NnapiOperation], results: Sequence[NnapiOperand]) -> None:
        self.operations = operations = _needed(operations, results)
        self.results = results
        self.outputs = list(dict.fromkeys(results))
        self.nodes = list(dict.fromkeys(operation.node for operation in operations))
        self.operands: list[NnapiOperand] = []
        #: For each operand, the first node that uses it.
        self.users: list[Node] = []
        self._numbers: dict[object, int] = {}
        for operation in operations:
            for operand in operation.operands:
                if self._numbers.setdefault(operand.identity, len(self.operands)) == len(self.operands):
                    self.operands.append(operand)
                    self.users.append(operation.node)
        #: The nodes that the graph spells in floats, and that need none here.
        self.kept_in_integers: set[Node] = set()
        self.inputs = [operand for operand in self.operands if operand.source is not None]

    def numbers(self, operands: Iterable[NnapiOperand]) -> list[int]:
        return [self._numbers[operand.identity] for operand in operands]

    def token(self, context: object) -> bytes:
        """The 32 bytes under which a driver caches this model. A collision would give wrong values silently."""
        operands = [operand.description for operand in self.operands]
        operations = [(each.op.value, self.numbers(each.operands)) for each in self.operations]
        edges = self.numbers(self.inputs), self.numbers(self.outputs)
        return hashlib.sha256(repr((operands, operations, edges, context)).encode()).digest()
