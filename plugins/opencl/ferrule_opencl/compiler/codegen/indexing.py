"""The index arithmetic that finds the elements of a tensor, as C expressions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from ferrule.plugin import Strided, same
from ferrule_opencl.compiler.codegen.sizes import divides


def quotient(index: str, size: int) -> str:
    # Indices are never negative, and unsigned division takes fewer instructions.
    return index if same(size, 1) else f"(int)((uint)({index}) / (uint){size})"


def remainder(index: str, size: int) -> str:
    return "0" if same(size, 1) else f"(int)((uint)({index}) % (uint){size})"


def in_range(place: str, size: int) -> str:
    return f"((uint)({place}) < (uint){size})"


def offset_of(indices: Iterable[str], strides: Iterable[int], start: int | str = 0) -> str:
    """The C expression for `start` plus each index times its stride."""
    terms = [f"{start}"]
    for index, stride in zip(indices, strides):
        if index != "0" and not same(stride, 0):
            terms.append(f"({index})" if same(stride, 1) else f"({index}) * {stride}")
    return " + ".join(term for term in terms if term != "0") or "0"


def coordinates(index: str, shape: Sequence[int]) -> list[str]:
    """The C expressions for the coordinates of a row-major index that is in range."""
    found = []
    for axis in reversed(range(len(shape))):
        outermost = all(same(size, 1) for size in shape[:axis]) and not same(shape[axis], 1)
        found.append(index if outermost else remainder(index, shape[axis]))
        index = quotient(index, shape[axis])
    return found[::-1]


def paired_coordinates(item: str, rows: int, columns: int) -> tuple[str, str]:
    """A work-item's row and column in a grid.

    Neighbours in turn share a column and a row. Local memory serves two of them at once if they read the same vector.
    """
    if rows % 2:
        return f"{item} / {columns} % {rows}", f"{item} % {columns}"
    return f"({item} / {2 * columns} * 2 + {item} % 2) % {rows}", f"{item} / 2 % {columns}"


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """A shape as three axes: all that come before this one, itself, and all that come after."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return Strided.contiguous(shape).strides


def element_at(layout: Strided, place: Iterable[str]) -> str:
    """The C expression for the place of the element with these coordinates."""
    return offset_of(place, layout.strides, layout.offset)


def place_of(layout: Strided, index: str) -> str:
    """The C expression for the place of the element with this row-major index."""
    merged = layout.merged()
    return element_at(merged, coordinates(index, merged.shape))


def is_identity(layout: Strided) -> bool:
    return same(layout.offset, 0) and layout.is_contiguous


def has_vectors(layout: Strided, width: int) -> bool:
    """Whether the last axis is made of aligned runs of `width` neighbours."""
    if not layout.shape or not same(layout.strides[-1], 1):
        return False
    outer = (stride for size, stride in zip(layout.shape[:-1], layout.strides) if not same(size, 1))
    return divides(width, layout.shape[-1], layout.offset, *outer)
