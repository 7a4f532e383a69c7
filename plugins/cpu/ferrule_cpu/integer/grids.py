"""Scales and zero points in the form that the kernels read: as if every 8-bit tensor were uint8."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.plugin import Operand, Quantized, Value
from ferrule_cpu.general.types import FLOAT32, INT8, UINT8
from ferrule_cpu.structs import Members, float_word

#: What to xor a byte with, or add to its value, to make it unsigned.
FLIPS = {UINT8: 0, INT8: 128}


def data_of(constant: Value) -> Any:
    assert constant.data is not None
    return constant.data


def is_8_bit(operand: Operand[Value]) -> bool:
    return operand.tensor.dtype in FLIPS and operand.scale.dtype == FLOAT32


def has_constant_grid(operand: Operand[Value]) -> bool:
    return operand.scale.data is not None and operand.zero_point.data is not None


def has_one_grid(operand: Operand[Value] | None) -> bool:
    """Whether this is an 8-bit tensor with one constant, positive scale and one constant zero point."""
    if operand is None or not is_8_bit(operand) or not has_constant_grid(operand):
        return False
    return operand.scale.size == operand.zero_point.size == 1 and 0 < scale_of(operand) < np.inf


def scale_of(operand: Operand[Value] | None) -> float:
    """A result in floats has steps of 1."""
    return float(data_of(operand.scale).item()) if operand else 1.0


def zero_of(operand: Operand[Value]) -> int:
    return int(data_of(operand.zero_point).item()) + FLIPS[operand.tensor.dtype]


def source_grid(operand: Operand[Value], scale: float) -> Members:
    """C's `struct source_grid`."""
    return {"flip": FLIPS[operand.tensor.dtype], "zero": zero_of(operand), "scale": float_word(scale)}


def result_grid(pieces: Quantized) -> Members:
    """C's `struct grid`."""
    if pieces.output is None:
        return {"low": float_word(pieces.clip[0]), "high": float_word(pieces.clip[1])}
    zero = zero_of(pieces.output)
    with np.errstate(over="ignore"):
        steps = np.rint(np.array(pieces.clip, np.float32) / np.float32(scale_of(pieces.output)))
    low, high = map(int, (steps + zero).clip(0, 255))
    return {"zero": zero, "low": low, "high": high, "flip": FLIPS[pieces.output.tensor.dtype]}
