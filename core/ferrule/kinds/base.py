"""What defines a kind of node, and the table of them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar, get_args

import numpy as np

from ferrule.errors import ModelError
from ferrule.graph.ir import Attrs, Shape, Value
from ferrule.graph.symbolic import same
from ferrule.graph.typed_attrs import TypedAttrs

Result = tuple[np.dtype, Shape]
NodeArrays = Sequence[np.ndarray]
Values = Sequence[Value]

AttrsT = TypeVar("AttrsT", bound=TypedAttrs)

KINDS: dict[str, Kind[Any]] = {}

_LONGEST_LISTING = 40


class ShapeError(ModelError):
    """Sizes that do not fit together. When a model has free dimensions, its inputs are to blame."""


class Kind(Generic[AttrsT]):
    """A shape rule and a meaning in numpy, which is the constant folder, the `reference` backend and the oracle."""

    name: ClassVar[str]
    attrs_type: type[AttrsT]
    #: Its numpy is quick, and other kinds would spell it out badly. If a backend declines it, it runs as `host` does.
    suits_host: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            KINDS[cls.name] = cls()

    def infer(self, inputs: Values, attrs: Attrs) -> list[Result]:
        """Check everything that a kernel relies on, and give each output's dtype and shape."""
        return self.results(inputs, self.attrs_type.parse(attrs))

    def results(self, inputs: Values, attrs: AttrsT) -> list[Result]:
        """The kind's own part of `infer`: whether the inputs fit each other and the attributes."""
        raise NotImplementedError

    def scratch(self, inputs: Values, attrs: AttrsT) -> list[Shape]:
        """The shapes that it works through besides its outputs'. The limit on tensors bounds these too."""
        return []

    def evaluate(self, inputs: NodeArrays, attrs: AttrsT) -> NodeArrays:
        raise NotImplementedError

    def expansion(self, attrs: Attrs) -> Callable[..., Any] | None:
        """For a composite, the function that builds it from other kinds, given a tensor for each input."""
        return None


def typed_attrs(kind: str, attrs: Attrs) -> TypedAttrs:
    """A mapping as the attributes of a kind, checked."""
    if kind not in KINDS:
        raise ModelError(f"{kind!r} is not a kind of node. The kinds: {', '.join(sorted(KINDS))}")
    return KINDS[kind].attrs_type.parse(attrs)


def _described(problem: str, details: Sequence[Any]) -> str:
    """A damaged model can give a list of millions where a shape belongs."""

    def shortened(detail: Any) -> Any:
        is_long = isinstance(detail, tuple | list) and len(detail) > _LONGEST_LISTING
        return f"{detail[:_LONGEST_LISTING]} and {len(detail) - _LONGEST_LISTING} more" if is_long else detail

    return problem.format(*map(shortened, details))


def check(condition: Any, problem: str, *details: Any) -> None:
    """Raise `ModelError` unless `condition` holds. The text is only formatted on failure."""
    if not condition:
        raise ModelError(_described(problem, details))


def check_sizes(condition: Any, problem: str, *details: Any) -> None:
    if not condition:
        raise ShapeError(_described(problem, details))


def check_op(op: str, choices: Any, kind: str) -> None:
    """For a shortcut that builds no node of that kind, and so no attributes. `choices` is a `Literal`."""
    if op not in get_args(choices):
        raise ModelError(f"the attribute 'op' of {kind} must be one of {', '.join(get_args(choices))}, not {op!r}")


def check_axis(axis: int, value: Value) -> None:
    check(0 <= axis < len(value.shape), "axis {} is out of range for shape {}", axis, value.shape)


def common_dtype(inputs: Values) -> np.dtype:
    dtype = inputs[0].dtype
    if any(value.dtype != dtype for value in inputs):
        raise ModelError(f"the operands have different types: {', '.join(str(value.dtype) for value in inputs)}")
    return dtype


def broadcast(*shapes: Shape) -> Shape:
    """The shape that shapes of one rank broadcast to."""
    check(len({*map(len, shapes)}) == 1, "shapes {} differ in rank", shapes)
    result = list(shapes[0])
    for shape in shapes[1:]:
        for axis, size in enumerate(shape):
            if size is result[axis] or same(size, 1) or same(size, result[axis]):
                continue
            if same(result[axis], 1) or (size != result[axis] and result[axis] == 1):
                result[axis] = size
            else:
                check_sizes(size == result[axis] or size == 1, "shapes {} do not broadcast", shapes)
    return tuple(result)


def check_broadcasts_to(shape: Shape, *values: Value) -> None:
    for value in values:
        axes = zip(value.shape, shape)
        fits = len(value.shape) == len(shape) and all(same(a, 1) or a == b or a == 1 for a, b in axes)
        check_sizes(fits, "shape {} does not broadcast to {}", value.shape, shape)


def with_size(shape: Shape, axis: int, size: Any) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
