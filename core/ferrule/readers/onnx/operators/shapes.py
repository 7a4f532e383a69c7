"""Operators that make tensors, or change only their shape and order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64, OBJECT, is_integer
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import PadMode
from ferrule.ops import Tensor
from ferrule.readers.onnx.dtypes import dtype_of
from ferrule.readers.onnx.operators.layers import pairs
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator

_MOST_SLICED_PIECES = 5


def listed(given: Tensor | None, attribute: Sequence[int] | None) -> list[Any] | None:
    """Integers that are an attribute in old opsets and an input in new ones."""
    if given is not None:
        return given.ints()
    return None if attribute is None else list(attribute)


@operator("Constant")
def constant(
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Tensor:
    forms = [
        (None, (value, sparse_value)),
        (FLOAT32, (value_float, value_floats)),
        (INT64, (value_int, value_ints)),
        (OBJECT, (value_string, value_strings)),
    ]
    given = [ops.tensor(each, dtype) for dtype, values in forms for each in values if each is not None]
    ops.check(len(given) == 1, "it must have one value, not {}", len(given))
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    return ops.full(shape.ints(), np.float32(0) if value is None else value)


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return ops.tensor(list(x.shape[start:end]), INT64)


operator("Size")(lambda x: ops.tensor(x.size, INT64))
operator("Expand")(lambda x, shape: x.broadcast_to(shape.ints()))
operator("Tile")(lambda x, repeats: ops.tile(x, repeats.ints()))


@operator("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return ops.concat(inputs, axis)


@operator("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(range(x.ndim)[::-1] if perm is None else perm)


@operator("Squeeze")
def squeeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] | None = None) -> Tensor:
    return x.squeeze(listed(given, axes) or None)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] | None = None) -> Tensor:
    ops.check(given is not None or axes is not None, "it names no axes")
    return x.unsqueeze(listed(given, axes) or ())


@operator("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = shape.ints()
    for axis, size in enumerate(() if allowzero else sizes):
        is_kept = axis < x.ndim and same(size, x.shape[axis])
        if not is_kept and size == 0:  # 0 keeps a size
            sizes[axis] = x.shape[x.axis(axis)]
    return x.reshape(sizes)


@operator("Flatten")
def as_matrix(x: Tensor, *, axis: int = 1) -> Tensor:
    ops.check(-x.ndim <= axis <= x.ndim, "axis {} is out of range for shape {}", axis, x.shape)
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@operator("Split")
def split(
    x: Tensor,
    given: Tensor | None = None,
    *,
    node: OnnxNode,
    axis: int = 0,
    num_outputs: int | None = None,
    split: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    sizes, count = listed(given, split), len(node.outputs)
    ops.check(num_outputs in (None, count), "num_outputs is {}, and it has {} outputs", num_outputs, count)
    if not sizes:
        length = x.shape[x.axis(axis)]
        piece = (length + count - 1) // count
        sizes = [min(piece, max(length - piece * index, 0)) for index in range(count)]
    if given is None or given.is_known or len(sizes) <= _MOST_SLICED_PIECES:
        return tuple(ops.split(x, sizes, axis))
    # As for a mixture of experts. A slice would tie each piece's plan to the sizes of all those before it.
    ops.split(x, sizes, axis)  # which checks them
    start, pieces = ops.tensor(0, INT64), []
    for at, size in enumerate(sizes):
        pieces.append(ops.take(x, start + ops.arange(size), axis))
        start = start + given.reshape([len(sizes)])[at].astype(INT64)
    return tuple(pieces)


@operator("Pad")
def pad(
    x: Tensor,
    given: Tensor | None = None,
    filler: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] | None = None,
    value: float = 0,
) -> Tensor:
    chosen = range(x.ndim) if axes is None else map(x.axis, axes.ints())
    by_axis = dict(ops.paired("axes and pairs of pads", chosen, pairs(listed(given, pads) or [])))
    default = "" if x.dtype == OBJECT else value
    amounts = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    return ops.pad(
        x, amounts, ops.one_of(PadMode, mode, "mode"), default if filler is None or filler.size == 0 else filler
    )


@operator("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    amounts: list[tuple[Any, Any]] = [(0, 0)] * x.ndim
    chosen = range(x.ndim) if axes is None else map(x.axis, axes)
    for axis, size in ops.paired("axes and sizes", chosen, shape.ints()):
        change = size - x.shape[axis]
        before = change // 2 if change >= 0 else -(-change // 2)
        amounts[axis] = (before, change - before)
    return ops.pad(x, amounts)


@operator("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    start, limit, delta = (x.reshape(()) for x in (start, limit, delta))
    if is_integer(start.dtype) and start.is_known:
        first, last, step = map(ops.integer, (start, limit, delta))
        ops.check(step != 0, "its step is 0")
        count = max(-((first - last) // step), 0)
        if same(first, 0) and same(step, 1):
            return ops.arange(count, start.dtype)
        return ops.derived(start.dtype, [count], np.arange, first, last, step)
    # Only the count is looked at, so that one plan serves every range of that length.
    wide = INT64 if is_integer(start.dtype) else np.float64
    first, last, step = (x.astype(wide) for x in (start, limit, delta))
    count = ops.maximum(-ops.floor_divide(first - last, step), 0).astype(INT64).item()
    ops.check_sizes(count >= 0, "its bounds or its step do not give a finite range")
    return (first + ops.arange(count, wide) * step).astype(start.dtype)


def _diagonals(x: Tensor) -> Tensor:
    """For each element of the last two axes, how far above the main diagonal it lies."""
    ops.check(x.ndim >= 2, "it needs a matrix, not shape {}", x.shape)
    return ops.arange(x.shape[-1]) - ops.arange(x.shape[-2])[:, None]


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    return ops.equal(_diagonals(x), k).astype(dtype_of(dtype) if dtype else x.dtype)


@operator("Trilu", "com.microsoft.Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offset = 0 if k is None else k.reshape(())
    return ops.where(_diagonals(x) >= offset if upper else _diagonals(x) <= offset, x, 0)
