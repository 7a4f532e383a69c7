"""`Tensor`: what readers and expansions compute with. It behaves like a numpy array and builds nodes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.errors import ModelError
from ferrule.graph.dtypes import INT64, is_integer
from ferrule.graph.ir import Attrs, Shape, Value
from ferrule.graph.narrow import widened
from ferrule.graph.symbolic import Sym, hints_of, same, same_shape
from ferrule.graph.typed_attrs import TypedAttrs
from ferrule.interruptions import is_interruption
from ferrule.kinds.attributes import MapAttrs, MapOp, SliceAttrs, ViewAttrs
from ferrule.kinds.base import broadcast, check, check_sizes
from ferrule.ops import views
from ferrule.ops.builder import current
from ferrule.ops.shape_folding import object_array


def _operator(op: MapOp, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: elementwise(op, other, self) if swapped else elementwise(op, self, other)


class Tensor:
    """A value, and a transpose that is not done yet: axis `i` of the tensor is axis `order[i]` of `stored`.

    Operations work on the stored layout where they can. So the transposes around an NCHW model's convolutions
    meet and cancel, and never become nodes. `==` is identity: use `ops.equal`. `/` on integers truncates.
    """

    __slots__ = ("order", "shape", "stored")
    __array_ufunc__ = None

    def __init__(self, stored: Value, order: tuple[int, ...] | None = None) -> None:
        self.stored = stored
        self.order = tuple(range(len(stored.shape))) if order is None else order
        self.shape: Shape = stored.shape if order is None else tuple([stored.shape[axis] for axis in order])

    @property
    def dtype(self) -> np.dtype:
        return self.stored.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def value(self) -> Value:
        """The value in this tensor's own order."""
        return views.transpose(self.stored, self.order)

    @property
    def data(self) -> np.ndarray | None:
        """The contents if this is a constant, else None."""
        data = widened(self.stored).data
        return None if data is None else data.transpose(self.order)

    @property
    def is_known(self) -> bool:
        """Whether `ints` has the contents at once, as numbers or symbols, without waiting for a run."""
        return self.stored.data is not None or self.stored in current().contents

    def numpy(self) -> np.ndarray:
        """The contents, even if they are computed. The trace then holds for those contents alone."""
        return current().observe(self.value, exactly=True)

    def ints(self) -> list[Any]:
        """The contents as a flat list of ints or symbols: a shape, say. The trace holds for other contents too."""
        check(is_integer(self.dtype), "expected integers, not {}", self.dtype)
        return [dim(item) for item in current().observe(self.value, exactly=False).flat]

    def item(self) -> Any:
        """The one element: an int or a symbol as from `ints`, else a Python scalar as from `numpy`."""
        check_sizes(self.size == 1, "expected one value, not shape {}", self.shape)
        return self.ints()[0] if is_integer(self.dtype) else self.numpy().item()

    def axis(self, axis: Any) -> int:
        """An axis, checked and counted from the start."""
        check(-self.ndim <= axis < self.ndim, "axis {} is out of range for shape {}", axis, self.shape)
        return int(axis) % self.ndim

    def stored_axis(self, axis: Any) -> int:
        """Where an axis lies in `stored`."""
        return self.order[self.axis(axis)]

    def stored_like(self, order: tuple[int, ...]) -> Value:
        """The value, laid out as that of a tensor with the given `order`, with leading axes added to match."""
        if self.order == order:
            return self.stored
        shape = (1,) * (len(order) - self.ndim) + self.shape
        if (data := self.stored.data) is not None and data.size and data.dtype == self.dtype:
            # Scales and biases are most operands, and building their two views would cost more than the node.
            lined_up = data.transpose(self.order).reshape(shape).transpose(views.inverse_order(order))
            return current().constant(lined_up)
        x = self.reshape(shape)
        return x.stored if x.order == order else x.transpose(views.inverse_order(order)).value

    def by_stored_axis(self, items: Sequence[Any]) -> tuple[Any, ...]:
        """One item for each axis, rearranged for the stored layout."""
        check(len(items) == self.ndim, "{} does not have one entry for each axis of {}", items, self.shape)
        return tuple(items[axis] for axis in views.inverse_order(self.order))

    def transpose(self, perm: Sequence[int]) -> Tensor:
        axes = [self.axis(axis) for axis in perm]
        check(sorted(axes) == list(range(self.ndim)), "{} is not an order of the axes of {}", perm, self.shape)
        return Tensor(self.stored, tuple(self.order[axis] for axis in axes))

    def moveaxis(self, source: int, destination: int) -> Tensor:
        axes = list(range(self.ndim))
        axes.insert(self.axis(destination), axes.pop(self.axis(source)))
        return self.transpose(axes)

    def reshape(self, shape: Sequence[Any]) -> Tensor:
        """As in numpy: one size may be -1."""
        sizes = tuple(map(dim, shape))
        if -1 in sizes:
            at = sizes.index(-1)
            others = math.prod(sizes[:at] + sizes[at + 1 :])
            check_sizes(others > 0, "cannot reshape {} to {}", self.shape, sizes)
            sizes = (*sizes[:at], self.size // others, *sizes[at + 1 :])
        if same_shape(sizes, self.shape):
            return self
        fits = all(size >= 0 for size in sizes) and math.prod(sizes) == self.size
        check_sizes(fits, "cannot reshape {} to {}", self.shape, sizes)
        return Tensor(*views.reshape_in_place(self.stored, self.order, sizes))

    def squeeze(self, axes: Sequence[int] | None = None) -> Tensor:
        if axes is None:
            axes = [axis for axis, size in enumerate(self.shape) if size == 1]
        gone = {*map(self.axis, axes)}
        check_sizes(all(self.shape[axis] == 1 for axis in gone), "cannot squeeze axes {} of {}", axes, self.shape)
        return self.reshape([size for axis, size in enumerate(self.shape) if axis not in gone])

    def unsqueeze(self, axes: Sequence[int]) -> Tensor:
        rank = self.ndim + len(axes)
        added = {int(axis) % rank for axis in axes if -rank <= axis < rank}
        check(len(added) == len(axes), "cannot add axes {} to {}", axes, self.shape)
        sizes = iter(self.shape)
        return self.reshape([1 if axis in added else next(sizes) for axis in range(rank)])

    def broadcast_to(self, shape: Sequence[Any]) -> Tensor:
        """Broadcast with `shape`, whose ones and missing axes leave the tensor's own sizes."""
        rank = max(len(shape), self.ndim)
        x = self.reshape((1,) * (rank - self.ndim) + self.shape)
        sizes = broadcast(x.shape, (1,) * (rank - len(shape)) + tuple(map(dim, shape)))
        if same_shape(sizes, x.shape):
            return x
        return x.apply("view", ViewAttrs(op="broadcast", shape=x.by_stored_axis(sizes)))

    def astype(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else elementwise("cast", self, dtype=np.dtype(dtype))

    def apply(self, kind: str, attrs: TypedAttrs) -> Tensor:
        """A node of one input that keeps the rank. `attrs` speak of the stored layout."""
        return Tensor(current().emit(kind, [self.stored], attrs)[0], self.order)

    def __getitem__(self, index: Any) -> Tensor:
        """numpy's basic indexing: ints, slices, None and `...`. Symbols serve as ints."""
        items = self._index_of_each_axis(index)
        ranges, shape = [], []
        sizes = iter(self.shape)
        for item in items:
            if item is None:
                shape.append(1)
                continue
            ranges.append(views.index_range(item, next(sizes)))
            if isinstance(item, slice):
                shape.append(ranges[-1][2])
        if all(same(count, size) and step == 1 for (_, step, count), size in zip(ranges, self.shape)):
            return self.reshape(shape)
        starts, steps, counts = map(self.by_stored_axis, zip(*ranges))
        return self.apply("view", SliceAttrs(shape=counts, starts=starts, steps=steps)).reshape(shape)

    def _index_of_each_axis(self, index: Any) -> list[Any]:
        """An index with whole slices in place of its ellipsis, or else at its end."""
        items = list(index) if isinstance(index, tuple) else [index]
        missing = self.ndim - sum(item is not None and item is not ... for item in items)
        check(missing >= 0, "too many indices for shape {}", self.shape)
        ellipses = [at for at, item in enumerate(items) if item is ...]
        check(len(ellipses) <= 1, "an index has more than one ellipsis")
        at = ellipses[0] if ellipses else len(items)
        return [*items[:at], *[slice(None)] * missing, *items[at + 1 :]]

    def __neg__(self) -> Tensor:
        return elementwise("neg", self)

    def __invert__(self) -> Tensor:
        return elementwise("not", self)

    def __abs__(self) -> Tensor:
        return elementwise("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value: use `is None`, or item()")

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.shape})"


def dim(size: Any) -> Any:
    """A size as a Python int or a symbol, never a numpy integer."""
    return size if isinstance(size, Sym) else int(size)


def tensor(contents: Any, dtype: Any = None) -> Tensor:
    """A tensor from an array or a scalar, or from a symbol or a flat list that holds some. Arrays are not copied."""
    if isinstance(contents, Tensor):
        return contents if dtype is None else contents.astype(dtype)
    if isinstance(contents, Sym):
        return tensor([contents], dtype).reshape(())
    if isinstance(contents, list | tuple) and any(isinstance(item, Sym) for item in contents):
        return tensor(Tensor(current().symbols(object_array(contents, (len(contents),)), INT64)), dtype)
    if dtype is None and isinstance(contents, np.ndarray):
        return Tensor(current().constant(np.asarray(contents)))
    try:
        with np.errstate(over="ignore"):
            return Tensor(current().constant(np.asarray(contents, dtype)))
    except (OverflowError, ValueError) as error:  # a number that the dtype cannot hold
        if is_interruption(error):
            raise
        raise ModelError(str(error)) from None


def leading_order(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """The layout in which tensors should meet: that of the largest computed one, so that the least data moves."""
    if len({x.order for x in tensors}) == 1:
        return tensors[0].order

    def claim(x: Tensor) -> tuple[bool, int, bool]:
        return x.stored.data is None, math.prod(hints_of(x.shape)), x.order != tuple(range(x.ndim))

    leader = max(tensors, key=claim)
    added = max(x.ndim for x in tensors) - leader.ndim
    return (*range(added), *(axis + added for axis in leader.order))


def elementwise(op: str, *operands: Any, **parameters: Any) -> Tensor:
    """A `map` node, with numpy's broadcasting. Operands that are not tensors take the dtype of those that are."""
    numbers = operands[1:] if op == "where" else operands
    dtype = next((x.dtype for x in numbers if isinstance(x, Tensor)), None)
    tensors = [x if isinstance(x, Tensor) else tensor(x, dtype) for x in operands]
    order = leading_order(tensors)
    inputs = [x.stored_like(order) for x in tensors]
    (result,) = current().emit("map", inputs, MapAttrs.parse({"op": op, **parameters}) if parameters else _bare(op))
    return Tensor(result, order)


@functools.cache
def _bare(op: str) -> MapAttrs:
    return MapAttrs.parse({"op": op})


def node(kind: str, inputs: Sequence[Tensor | None], attrs: Attrs) -> Tensor:
    """A node of one output, on inputs in their own order. An input of None is left out."""
    values = [x.value for x in inputs if x is not None]
    return Tensor(current().emit(kind, values, attrs)[0])
