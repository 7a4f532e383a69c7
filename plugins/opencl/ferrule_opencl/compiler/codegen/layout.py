"""Where the elements of a tensor lie, and the index arithmetic that finds them.

Unlike the core's `Strided`, nothing here treats a free size of 1 as special, so that one source suits every plan.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ferrule.plugin import Node
from ferrule_opencl.compiler.codegen.sizes import divides, is_fixed


def quotient(index: str, size: int) -> str:
    # Indices are never negative, and unsigned division takes fewer instructions.
    return index if is_fixed(size, 1) else f"(int)((uint)({index}) / (uint){size})"


def remainder(index: str, size: int) -> str:
    return "0" if is_fixed(size, 1) else f"(int)((uint)({index}) % (uint){size})"


def in_range(place: str, size: int) -> str:
    return f"((uint)({place}) < (uint){size})"


def offset_of(indices: Iterable[str], strides: Iterable[int], start: int | str = 0) -> str:
    """The C expression for `start` plus each index times its stride."""
    terms = [f"{start}"]
    for index, stride in zip(indices, strides):
        if index != "0" and not is_fixed(stride, 0):
            terms.append(f"({index})" if is_fixed(stride, 1) else f"({index}) * {stride}")
    return " + ".join(term for term in terms if term != "0") or "0"


def coordinates(index: str, shape: Sequence[int]) -> list[str]:
    """The C expressions for the coordinates of a row-major index that is in range."""
    found = []
    for axis in reversed(range(len(shape))):
        outermost = all(is_fixed(size, 1) for size in shape[:axis]) and not is_fixed(shape[axis], 1)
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
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Layout:
    """Element `i` of a tensor of this shape is at `offset + sum(i * strides)` in another."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def of(shape: Sequence[int]) -> Layout:
        return Layout(tuple(shape), row_major(shape))

    def take(self, axes: Iterable[int]) -> Layout:
        axes = list(axes)
        return Layout(tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes), self.offset)

    def broadcast(self, shape: Sequence[int]) -> Layout:
        strides = (
            stride if own == size and not is_fixed(own, 1) else 0
            for own, size, stride in zip(self.shape, shape, self.strides)
        )
        return Layout(tuple(shape), tuple(strides), self.offset)

    def viewed(self, node: Node) -> Layout | None:
        """The layout of a `view` of this one, or None for a reshape that needs a copy."""
        shape, attrs = tuple(node.output.shape), node.attrs
        if attrs["op"] == "transpose":
            return self.take(attrs["perm"])
        if attrs["op"] == "broadcast":
            return self.broadcast(shape)
        if attrs["op"] == "reshape":
            return self._reshaped(shape)
        offset = self.offset + sum(start * stride for start, stride in zip(attrs["starts"], self.strides))
        return Layout(shape, tuple(stride * int(step) for stride, step in zip(self.strides, attrs["steps"])), offset)

    def _reshaped(self, shape: tuple[int, ...]) -> Layout | None:
        merged = self.merged()
        runs = list(zip(merged.shape, merged.strides))
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and runs and not is_fixed(size, 1):
                left, stride = runs.pop()
            while left == 1 and size != 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Layout(shape, tuple(strides[::-1]), self.offset)

    def merged(self) -> Layout:
        """The same elements in the same order, with as few axes as there can be."""
        shape: list[int] = []
        strides: list[int] = []
        for size, stride in zip(self.shape, self.strides):
            if is_fixed(size, 1):
                continue
            if shape and strides[-1] == stride * size:
                shape[-1], strides[-1] = shape[-1] * size, stride
            else:
                shape.append(size)
                strides.append(stride)
        return Layout(tuple(shape), tuple(strides), self.offset)

    @property
    def is_identity(self) -> bool:
        merged = self.merged()
        return is_fixed(self.offset, 0) and merged.strides in ((), (1,))

    def index_of(self, place: Iterable[str]) -> str:
        """The C expression for the place of the element with these coordinates."""
        return offset_of(place, self.strides, self.offset)

    def locate(self, index: str) -> str:
        """The C expression for the place of the element with this row-major index."""
        merged = self.merged()
        return offset_of(coordinates(index, merged.shape), merged.strides, self.offset)

    def has_vectors(self, width: int) -> bool:
        """Whether the last axis is made of aligned runs of `width` neighbours."""
        outer = (stride for size, stride in zip(self.shape[:-1], self.strides) if not is_fixed(size, 1))
        return (
            bool(self.shape) and is_fixed(self.strides[-1], 1) and divides(width, self.shape[-1], self.offset, *outer)
        )
