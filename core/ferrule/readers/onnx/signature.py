"""Holds a node to the signature of its operator's function, so that the function gets only what it declares."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.kinds.base import check
from ferrule.ops import Tensor

_NONE = type(None)
_WORDS = {
    int: "an integer",
    float: "a number",
    str: "a string",
    tuple: "a list",
    list: "a sequence",
    Tensor: "a tensor",
}


@frozen
class _Expected:
    """The classes that an argument may have, and those of its items if it is a tuple."""

    classes: tuple[type, ...]
    items: tuple[type, ...] = (object,)

    def admits(self, value: Any) -> bool:
        if not isinstance(value, self.classes):
            return False
        # An attribute's items all have one type.
        return not (isinstance(value, tuple) and value) or isinstance(value[0], self.items)

    def __str__(self) -> str:
        wanted = _WORDS.get(self.classes[0], f"a {self.classes[0].__name__}")
        return f"{wanted}, each item {_WORDS[self.items[0]]}" if self.items[0] in _WORDS else wanted


def _classes(annotation: Any) -> tuple[type, ...]:
    origin = typing.get_origin(annotation) or annotation
    if origin in (types.UnionType, typing.Union):
        return tuple(each for member in typing.get_args(annotation) for each in _classes(member))
    if origin is float:
        return float, int
    if origin is Sequence:
        return (tuple,)
    return (origin,) if isinstance(origin, type) and origin is not Any else (object,)


def _annotated(annotation: Any) -> _Expected:
    for member in (annotation, *typing.get_args(annotation)):
        if typing.get_origin(member) is Sequence:
            return _Expected(_classes(annotation), _classes(typing.get_args(member)[0]))
    return _Expected(_classes(annotation))


def _expected(parameter: inspect.Parameter) -> _Expected:
    """A lambda has no annotations. Its inputs are tensors, and each attribute is like its default."""
    default = parameter.default
    if parameter.annotation is not parameter.empty:
        return _annotated(parameter.annotation)
    if parameter.kind != parameter.KEYWORD_ONLY:
        return _Expected((Tensor, _NONE) if default is None else (Tensor,))
    if default is None or default is parameter.empty:
        return _Expected((object,))
    return _annotated(float if isinstance(default, int) else type(default))


class Signature:
    """What a function takes: inputs by position, and attributes by keyword."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._inputs: list[_Expected] = []
        self._more_inputs: _Expected | None = None
        self._fewest_inputs = 0
        self._required: list[str] = []
        self.attributes: dict[str, _Expected] = {}
        self.takes_any_attribute = False
        self.takes_node = False
        for parameter in inspect.signature(function, eval_str=True).parameters.values():
            self._add(parameter)

    def _add(self, parameter: inspect.Parameter) -> None:
        is_required = parameter.default is parameter.empty
        if parameter.kind == parameter.VAR_KEYWORD:
            self.takes_any_attribute = True
        elif parameter.kind == parameter.VAR_POSITIONAL:
            self._more_inputs = _expected(parameter)
        elif parameter.kind != parameter.KEYWORD_ONLY:
            self._inputs.append(_expected(parameter))
            self._fewest_inputs += is_required
        elif parameter.name == "node":
            self.takes_node = True
        else:
            self.attributes[parameter.name] = _expected(parameter)
            if is_required:
                self._required.append(parameter.name)

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        check(len(inputs) >= self._fewest_inputs, "it needs {} inputs, and has {}", self._fewest_inputs, len(inputs))
        for position, item in enumerate(inputs):
            expected = self._inputs[position] if position < len(self._inputs) else self._more_inputs
            if expected is None:
                raise ModelError(f"it takes at most {len(self._inputs)} inputs, and has {len(inputs)}")
            if not expected.admits(item):
                raise ModelError(f"input {position} " + ("is missing" if item is None else f"must be {expected}"))

    def check_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name in self._required:
            check(name in attributes, "it lacks the attribute {!r}", name)
        for name, value in attributes.items():
            if expected := self.attributes.get(name):
                check(expected.admits(value), "attribute {!r} must be {}", name, expected)
