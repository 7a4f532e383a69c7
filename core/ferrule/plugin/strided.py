"""Views as an offset and strides, so that a chain of them is one copy, or none."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ferrule.graph.ir import Node
from ferrule.graph.symbolic import same, same_shape
from ferrule.kinds.attributes import SliceAttrs, TransposeAttrs, ViewAttrs


@dataclass(frozen=True, slots=True)
class Strided:
    """Element `index` lies at `offset + sum(index * strides)` of a flat buffer. Units are elements.

    Any of the numbers may be a `Sym`. One that happens to be 1 is not treated as special, so the result suits every
    size. Only a broadcast between two different `Sym`s, or from one to a number, records a guard.
    """

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def contiguous(cls, shape: Sequence[int], offset: int = 0) -> Strided:
        strides, step = [], 1
        for size in reversed(shape):
            strides.append(step)
            step *= size
        return cls(offset, tuple(shape), tuple(strides[::-1]))

    @classmethod
    def of(cls, view: Node) -> Strided:
        """Where a `view` node finds its output in its input."""
        found = cls.contiguous(view.inputs[0].shape).then(view)
        assert found is not None
        return found

    @property
    def is_contiguous(self) -> bool:
        strides = self.merged().strides
        return not strides or same_shape(strides, (1,))

    def then(self, view: Node) -> Strided | None:
        """This followed by a `view` node, or None if that is a reshape that needs a copy."""
        attrs, shape = ViewAttrs.of(view), view.output.shape
        if isinstance(attrs, TransposeAttrs):
            return Strided(self.offset, shape, tuple(self.strides[axis] for axis in attrs.perm))
        if attrs.op == "broadcast":
            return self.broadcast_to(shape)
        if isinstance(attrs, SliceAttrs):
            offset = self.offset + sum(start * stride for start, stride in zip(attrs.starts, self.strides))
            return Strided(offset, shape, tuple(step * stride for step, stride in zip(attrs.steps, self.strides)))
        return self.reshaped(shape)

    def take(self, axes: Iterable[int]) -> Strided:
        """These axes alone, in this order."""
        axes = list(axes)
        shape = tuple(self.shape[axis] for axis in axes)
        return Strided(self.offset, shape, tuple(self.strides[axis] for axis in axes))

    def broadcast_to(self, shape: Sequence[int]) -> Strided:
        strides = []
        for own, size, stride in zip(self.shape, shape, self.strides):
            is_repeated = same(own, 1) or (own != size and own == 1)
            strides.append(0 if is_repeated else stride)
        return Strided(self.offset, tuple(shape), tuple(strides))

    def merged(self) -> Strided:
        """The same elements in the same order, on the fewest axes."""
        shape: list[int] = []
        strides: list[int] = []
        for size, stride in zip(self.shape, self.strides):
            if same(size, 1):
                continue
            if strides and same(strides[-1], size * stride):
                size *= shape.pop()
                strides.pop()
            shape.append(size)
            strides.append(stride)
        return Strided(self.offset, tuple(shape), tuple(strides))

    def reshaped(self, shape: Sequence[int]) -> Strided | None:
        """None if an axis of the shape would have to span a jump in the strides."""
        merged = self.merged()
        runs = list(zip(merged.shape, merged.strides))
        strides = []
        # The run that the axes are being cut from: its length, how much they have taken, and the next one's stride.
        length, taken, stride = 1, 1, 1
        for size in reversed(shape):
            if runs and same(taken, length) and not same(size, 1):
                length, stride = runs.pop()
                taken = 1
            strides.append(stride)
            taken *= size
            stride *= size
        return None if runs else Strided(self.offset, tuple(shape), tuple(strides[::-1]))
