"""Collects NNAPI operations, and refuses those that the headers do not allow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrule.plugin import Node
from ferrule_nnapi.codes import ANDROID_10, ANDROID_11, LEVEL_6, MAX_RANK, Fuse, Op
from ferrule_nnapi.model import (
    BOOL,
    BYTES,
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    PLAIN_BYTES,
    TENSOR_TYPES,
    UINT8,
    UNQUANTIZED,
    NnapiOperand,
    NnapiOperation,
    Quant,
    Shape,
)

MAX_TENSOR_BYTES = 2**31 - 1

_FIRST_LEVEL = {Op.ELU: ANDROID_11, Op.HARD_SWISH: ANDROID_11, Op.BATCH_MATMUL: LEVEL_6}
_COMPARISONS = {Op.EQUAL, Op.NOT_EQUAL, Op.LESS, Op.LESS_EQUAL}
_LOGIC = {Op.LOGICAL_AND, Op.LOGICAL_OR, Op.LOGICAL_NOT}
_NOT_FOR_BYTES = {
    *(Op.ABS, Op.DIV, Op.ELU, Op.EXP, Op.FLOOR, Op.LOG, Op.LOG_SOFTMAX, Op.NEG, Op.POW),
    *(Op.REDUCE_PROD, Op.REDUCE_SUM, Op.SIN, Op.SQRT, Op.CAST, Op.QUANTIZE, *_LOGIC),
}
#: For each dtype, the operations that take it, and from which feature level.
_LEVELS: dict[np.dtype, dict[Op, int]] = {
    FLOAT32: dict.fromkeys(set(Op) - _LOGIC, ANDROID_10),
    FLOAT16: {Op.CAST: ANDROID_10},
    UINT8: dict.fromkeys(set(Op) - _NOT_FOR_BYTES - {Op.BATCH_MATMUL}, ANDROID_10),
    INT8: dict.fromkeys(set(Op) - _NOT_FOR_BYTES, ANDROID_11),
    BOOL: dict.fromkeys(_LOGIC | _COMPARISONS, ANDROID_10),
    INT32: {
        **dict.fromkeys([Op.ARGMAX, Op.ARGMIN, Op.CAST, Op.GATHER, Op.MAXIMUM, Op.MINIMUM], ANDROID_10),
        **dict.fromkeys([Op.NEG, Op.SELECT, Op.SLICE, Op.TILE, Op.TOPK_V2, *_COMPARISONS], ANDROID_10),
        **dict.fromkeys([Op.ABS, Op.ADD, Op.MUL, Op.SUB], ANDROID_11),
        Op.RESHAPE: LEVEL_6,
    },
}

OpArgument = NnapiOperand | bool | int | float | Sequence[Any]


class Unsupported(Exception):
    """The node cannot be said in NNAPI. The message is the reason that `placement()` gives."""


@dataclass(frozen=True)
class RuleRequest:
    """What a rule lowers: a plain node, or the operator inside a `quantized` one."""

    #: Read these through the kind's class, as in `ConvAttrs.of(request)`.
    attrs: Mapping[str, Any]
    inputs: Sequence[NnapiOperand]
    #: The dtype, shape and scale that the output must have.
    result: NnapiOperand
    quantized: bool = False
    #: The node's `exact`: no approximation may stand in for it.
    exact: bool = False


def constant(data: Any, quant: Quant | None = None) -> NnapiOperand:
    array = np.atleast_1d(data)
    return NnapiOperand(array.dtype, array.shape, quant or default_quant(array.dtype), array)


def default_quant(dtype: np.dtype) -> Quant:
    return PLAIN_BYTES if dtype in BYTES else UNQUANTIZED


def reshape(x: NnapiOperand, shape: Sequence[int]) -> NnapiOperand:
    """`x` in another shape, of any rank. It costs an operation only if a result is then read in that shape."""
    shape = tuple(shape) or (1,)  # to NNAPI, rank 0 means "unknown"
    if x.data is not None:
        return replace(x, shape=shape, data=x.data.reshape(shape))
    if x.source is not None:
        return replace(x, shape=shape)
    base = x.base or x
    return base if base.shape == shape else replace(base, shape=shape, base=base)


def around(shape: Shape, axis: int) -> Shape:
    """A shape of rank 3 with `axis` in the middle."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def within_rank(x: NnapiOperand, axis: int) -> tuple[NnapiOperand, int]:
    """`x` at a rank that NNAPI takes, and where `axis` is then."""
    return (x, axis) if len(x.shape) <= MAX_RANK else (reshape(x, around(x.shape, axis)), 1)


class ModelBuilder:
    def __init__(self, level: int, relaxed: bool) -> None:
        self.level = level
        self.relaxed = relaxed
        self.operations: list[NnapiOperation] = []
        self.node: Node
        #: For a result that is another operand rounded to a new scale, that operand.
        self.requantized: dict[NnapiOperand, NnapiOperand] = {}
        self._fuse_slots: dict[NnapiOperand, tuple[Node, list[NnapiOperand], int]] = {}

    def supports(self, op: Op, dtype: np.dtype) -> bool:
        return self._needed_level(op, dtype) <= self.level

    def emit(
        self,
        op: Op,
        arguments: Sequence[OpArgument],
        like: NnapiOperand,
        shape: Shape | None = None,
        bound: int | None = None,
    ) -> NnapiOperand:
        """Add an operation whose output has the dtype and scale of `like`, and its shape unless one is given.

        A Python number becomes a scalar, and a sequence a tensor of int32.
        """
        inputs = [self._operand(argument) for argument in arguments]
        output = NnapiOperand(like.dtype, shape or like.shape, like.quant, bound=bound)
        self._check(op, inputs, output)
        self.operations.append(NnapiOperation(op, inputs, [output], self.node))
        for position, argument in enumerate(arguments):
            if argument is Fuse.NONE:
                self._fuse_slots[output] = self.node, inputs, position
        return output

    def each(self, op: Op, x: NnapiOperand, *scalars: float, like: NnapiOperand | None = None) -> NnapiOperand:
        """Apply an operation to each element of `x`, in whichever shape is at hand."""
        held = x.base or (x if len(x.shape) <= MAX_RANK else reshape(x, (x.size,)))
        return reshape(self.emit(op, [held, *scalars], like or x, held.shape), x.shape)

    def top_k(self, x: NnapiOperand, k: int) -> tuple[NnapiOperand, NnapiOperand]:
        """The largest values along the last axis, and their indices: the one operation with two outputs."""
        values = self.emit(Op.TOPK_V2, [x, k], x, (*x.shape[:-1], k))
        indices = NnapiOperand(INT32, values.shape, bound=x.shape[-1])
        self.operations[-1] = self.operations[-1]._replace(outputs=[values, indices])
        return values, indices

    def copy(self, x: NnapiOperand, shape: Shape) -> NnapiOperand:
        if x.dtype != BOOL:
            return self.emit(Op.RESHAPE, [x, shape], x, shape, x.bound)
        # RESHAPE takes no bool, so a condition that gains axes in order to broadcast goes as ones and zeros.
        ones, zeros = (constant(np.full(x.shape, number, FLOAT32)) for number in (1, 0))
        numbers = self.copy(self.emit(Op.SELECT, [x, ones, zeros], ones), shape)
        return self.emit(Op.NOT_EQUAL, [numbers, constant(np.float32(0))], x, shape)

    def fuse(self, x: NnapiOperand, writer: Node, activation: Fuse) -> bool:
        """Make `activation` a part of the operation of `writer` that computes `x`, if that takes one."""
        node, inputs, position = self._fuse_slots.get(x.base or x, (None, [], 0))
        if node is not writer:
            return False
        inputs[position] = self._operand(activation)
        del self._fuse_slots[x.base or x]
        self.requantized.pop(x.base or x, None)
        return True

    def _operand(self, argument: OpArgument) -> NnapiOperand:
        if isinstance(argument, NnapiOperand):
            return self.copy(argument.base, argument.shape) if argument.base else argument
        if isinstance(argument, Sequence):
            return constant(_int32(argument))
        if isinstance(argument, bool | float):
            scalar = np.array(argument, BOOL if isinstance(argument, bool) else FLOAT32)
        else:
            scalar = _int32(argument)
        return NnapiOperand(scalar.dtype, (), data=scalar)

    def _needed_level(self, op: Op, dtype: np.dtype) -> float:
        return max(_LEVELS.get(dtype, {}).get(op, math.inf), _FIRST_LEVEL.get(op, 0))

    def _check(self, op: Op, inputs: Sequence[NnapiOperand], output: NnapiOperand) -> None:
        for operand in (*inputs, output):
            if operand.dtype not in TENSOR_TYPES:
                raise Unsupported(f"NNAPI has no {operand.dtype} tensors")
            if len(operand.shape) > MAX_RANK:
                raise Unsupported(f"NNAPI's {op.name} stops at rank {MAX_RANK}")
            if operand.nbytes > MAX_TENSOR_BYTES:
                raise Unsupported("a tensor of 2 GiB or more is too large for NNAPI")
        dtype = inputs[1 if op is Op.SELECT else 0].dtype
        needed = self._needed_level(op, dtype)
        if needed == math.inf:
            raise Unsupported(f"NNAPI has no {op.name} for {dtype}")
        if output.dtype == INT8:
            dtype, needed = INT8, max(needed, ANDROID_11)
        # A device below level 29 is offered the operations of level 29, and says itself which of them it lacks.
        if needed > max(self.level, ANDROID_10):
            raise Unsupported(f"{op.name} on {dtype} needs NNAPI feature level {needed}, and this is {self.level}")


def _int32(numbers: Any) -> np.ndarray:
    wide = np.array(numbers, np.int64)
    if (wide != wide.astype(INT32)).any():
        raise Unsupported("an attribute is too large for NNAPI's 32-bit integers")
    return wide.astype(INT32)
