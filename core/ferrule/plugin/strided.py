"""Views as an offset and strides, so that a chain of them is one copy, or none."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ferrule.graph.ir import Node


@dataclass(frozen=True, slots=True)
class Strided:
    """Element `index` lies at `offset + sum(index * strides)` of a flat buffer. Units are elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def contiguous(cls, shape: tuple[int, ...], offset: int = 0) -> Strided:
        strides, step = [], 1
        for size in reversed(shape):
            strides.append(step)
            step *= size
        return cls(offset, shape, tuple(strides[::-1]))

    @classmethod
    def of(cls, view: Node) -> Strided:
        """Where a `view` node finds its output in its input."""
        found = cls.contiguous(view.inputs[0].shape).then(view)
        assert found is not None
        return found

    @property
    def is_contiguous(self) -> bool:
        return self.merged().strides in ((), (1,))

    def then(self, view: Node) -> Strided | None:
        """This followed by a `view` node, or None if that is a reshape that needs a copy."""
        attrs, shape = view.attrs, view.output.shape
        if attrs["op"] == "transpose":
            return Strided(self.offset, shape, tuple(self.strides[axis] for axis in attrs["perm"]))
        if attrs["op"] == "broadcast":
            return self.broadcast_to(shape)
        if attrs["op"] == "slice":
            offset = self.offset + sum(start * stride for start, stride in zip(attrs["starts"], self.strides))
            return Strided(offset, shape, tuple(step * stride for step, stride in zip(attrs["steps"], self.strides)))
        return self.reshaped(shape)

    def broadcast_to(self, shape: tuple[int, ...]) -> Strided:
        return Strided(
            self.offset, shape, tuple(0 if n == 1 else stride for n, stride in zip(self.shape, self.strides))
        )

    def merged(self) -> Strided:
        """The same elements in the same order, on the fewest axes."""
        shape: list[int] = []
        strides: list[int] = []
        for size, stride in zip(self.shape, self.strides):
            if size == 1:
                continue
            if strides and strides[-1] == size * stride:
                size *= shape.pop()
                strides.pop()
            shape.append(size)
            strides.append(stride)
        return Strided(self.offset, tuple(shape), tuple(strides))

    def reshaped(self, shape: tuple[int, ...]) -> Strided | None:
        assert math.prod(shape) == math.prod(self.shape)
        merged = self.merged()
        runs = list(zip(merged.shape, merged.strides))
        left, stride, strides = 1, 1, []
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Strided(self.offset, shape, tuple(strides[::-1]))
