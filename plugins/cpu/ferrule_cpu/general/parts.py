"""Lets one lowering be written as a few simpler nodes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.plugin import Node, Strided, Value, is_symbolic, same
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.copies import copy_view
from ferrule_cpu.memory import aligned
from ferrule_cpu.sizes import Length


def emit(draft: Draft, kind: str, inputs: Sequence[Value], y: Value, attrs: Mapping[str, Any] | None = None) -> Value:
    """Add the steps of a node that writes `y`."""
    draft.lower(Node(kind, tuple(inputs), (y,), attrs or {}, ""))
    return y


def constant(array: np.ndarray) -> Value:
    return Value(array.dtype, array.shape, array)


def viewed(draft: Draft, x: Value, source: Strided, shape: Sequence[int] | None = None) -> Value:
    """The elements of `x` at `source`, in `shape` if given. A constant gives a constant, the same in every program."""
    shape = source.shape if shape is None else tuple(shape)
    if x.data is None or is_symbolic((source.offset, source.shape, source.strides, shape)):
        y = Value(x.dtype, shape)
        copy_view(draft, x, source, y)
        return y

    def rearrange() -> Value:
        flat = np.ascontiguousarray(x.data, x.dtype).reshape(-1)[source.offset :]
        strides = [stride * flat.itemsize for stride in source.strides]
        picked = np.lib.stride_tricks.as_strided(flat.view(f"u{flat.itemsize}"), source.shape, strides)
        return constant(aligned(picked).view(x.dtype).reshape(shape))

    return draft.packed(x, (source, shape), rearrange)


def reshaped(draft: Draft, x: Value, shape: Sequence[int]) -> Value:
    is_same = len(x.shape) == len(shape) and all(map(same, x.shape, shape))
    return x if is_same else viewed(draft, x, Strided.contiguous(x.shape), shape)


def permuted(shape: Sequence[int], order: Sequence[int]) -> Strided:
    return Strided.contiguous(shape).take(order)


def channel_starts(parts: Sequence[Value]) -> list[Length]:
    """Where each lies in their concat along the last axis."""
    return [0, *itertools.accumulate(part.shape[-1] for part in parts[:-1])]
