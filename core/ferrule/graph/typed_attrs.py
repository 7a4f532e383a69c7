"""How a node's attributes are declared and checked. The attributes of each kind are in `kinds/attributes.py`."""

from __future__ import annotations

import functools
import inspect
import numbers
import operator
import re
import reprlib
import types
from collections.abc import Callable, Iterable
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NoReturn,
    Protocol,
    Self,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

import numpy as np

from ferrule.errors import ModelError
from ferrule.graph.ir import Attrs

_REQUIRED = object()


class _Misfit(Exception):
    """An item is not of the type that its field has."""


class _HasAttrs(Protocol):
    @property
    def attrs(self) -> Attrs: ...


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class TypedAttrs(dict[str, Any]):
    """A read-only dict whose keys are also fields, with the types that a subclass annotates.

    Making one checks it: a missing, unknown or ill-typed attribute is a `ModelError`. Lists become tuples and numpy's
    scalars become Python's. No size is compared, since that would tie a trace to it.

    To mypy a subclass is a frozen dataclass. It is not one, because each of those takes a millisecond to import.
    """

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        own = inspect.get_annotations(cls)
        cls._declared = {  # type: ignore[attr-defined]
            **getattr(cls, "_declared", {}),
            **{name: (annotation, vars(cls).get(name, _REQUIRED)) for name, annotation in own.items()},
        }
        for name in own:
            setattr(cls, name, property(operator.itemgetter(name)))

    def __init__(self, given: Attrs | Iterable[tuple[str, Any]] = (), /, **named: Any) -> None:
        unread = dict(given, **named) if given else named
        fields = {}
        for name, rule, default in _rules(type(self)):
            item = unread.pop(name, default)
            try:
                fields[name] = rule.convert(item)
            except _Misfit:
                self._refuse_item(name, rule, item)
        if unread:
            known = ", ".join(fields) or "none"
            raise ModelError(f"{self._title()} has no attribute {next(iter(unread))!r}. Its attributes: {known}")
        super().__init__(fields)
        self._validate()

    @classmethod
    def of(cls, node: _HasAttrs) -> Self:
        """The attributes of a node, or of a `Quantized`. It costs nothing unless they were given as a plain dict."""
        attrs = node.attrs
        return attrs if isinstance(attrs, cls) else cls.parse(attrs)

    @classmethod
    def parse(cls, attrs: Attrs) -> Self:
        """Any mapping as this class, or as the subclass that its `op` calls for."""
        if isinstance(attrs, cls):
            return attrs
        variant = cls._variant(attrs)
        return variant(attrs) if variant is not None and issubclass(variant, cls) else cls(attrs)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, which is checked again."""
        return self.parse({**self, **changes})

    def mapped(self, function: Callable[[Any], Any]) -> Self:
        """A copy with `function` applied to each field. It must keep their types, as numbers for symbols do."""
        return _unchecked(type(self), {name: function(item) for name, item in self.items()})

    @classmethod
    def _variant(cls, attrs: Attrs) -> type[TypedAttrs] | None:
        """For a kind whose attributes depend on its `op`, the class that fits these."""
        return None

    def _validate(self) -> None:
        """Check what the annotations cannot say."""
        variant = self._variant(self)
        if variant is not None and variant is not type(self):
            raise ModelError(f"the attributes {self} belong in {variant.__name__}, not in {type(self).__name__}")

    @classmethod
    def _title(cls) -> str:
        return "_".join(re.findall("[A-Z][a-z]*", cls.__name__.removesuffix("Attrs"))).lower() or "this kind"

    def _refuse_item(self, name: str, rule: _Rule, item: Any) -> NoReturn:
        if item is _REQUIRED:
            raise ModelError(f"{self._title()} needs the attribute {name!r}: {rule.expected}") from None
        given = reprlib.repr(item)
        raise ModelError(f"the attribute {name!r} of {self._title()} must be {rule.expected}, not {given}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unchecked, (type(self), dict(self))

    if not TYPE_CHECKING:

        def _refuse_change(self, *_: Any, **__: Any) -> NoReturn:
            raise TypeError("nodes share their attributes, which are read-only: `replace` gives a changed copy")

        __setitem__ = __delitem__ = __ior__ = __setattr__ = _refuse_change
        clear = pop = popitem = setdefault = update = _refuse_change


def _unchecked(cls: type[TypedAttrs], fields: Attrs) -> Any:
    attrs = dict.__new__(cls)
    dict.update(attrs, fields)
    return attrs


class _Rule(NamedTuple):
    """`convert` gives an item in its plain form, or raises `_Misfit`."""

    expected: str
    convert: Callable[[Any], Any]


@functools.cache
def _rules(cls: Any) -> list[tuple[str, _Rule, Any]]:
    return [(name, _rule(annotation), default) for name, (annotation, default) in cls._declared.items()]


def _integer(item: Any) -> int:
    if isinstance(item, int) and not isinstance(item, bool):
        return item
    if isinstance(item, np.integer):
        return int(item)
    raise _Misfit


def _real(item: Any) -> float:
    if type(item) is float or (isinstance(item, numbers.Real) and not isinstance(item, bool)):
        return float(item)
    raise _Misfit


def _flag(item: Any) -> bool:
    if isinstance(item, bool | np.bool_):
        return bool(item)
    raise _Misfit


_PLAIN_RULES: dict[Any, _Rule] = {
    int: _Rule("an integer", _integer),
    float: _Rule("a number", _real),
    bool: _Rule("True or False", _flag),
}


def _rule(annotation: Any) -> _Rule:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _PLAIN_RULES:
        return _PLAIN_RULES[annotation]
    if origin is Annotated:
        return _symbolic_rule(_rule(arguments[0]), arguments[1])
    if origin is Literal:
        return _choice_rule(arguments)
    if origin is tuple:
        return _sequence_rule(_rule(arguments[0])) if arguments[-1] is ... else _record_rule([*map(_rule, arguments)])
    if origin in (Union, types.UnionType):
        return _union_rule([*map(_rule, arguments)])
    return _instance_rule(origin or annotation)


def _symbolic_rule(plain: _Rule, symbol: type) -> _Rule:
    """`Annotated[int, Sym]` is an int to mypy, and lets a symbol pass untouched."""

    def convert(item: Any) -> Any:
        return item if isinstance(item, symbol) else plain.convert(item)

    return _Rule(plain.expected, convert)


def _choice_rule(choices: tuple[str, ...]) -> _Rule:
    allowed = frozenset(choices)

    def convert(item: Any) -> Any:
        if not isinstance(item, str) or item not in allowed:
            raise _Misfit
        return item

    return _Rule(f"one of {', '.join(choices)}", convert)


def _sequence_rule(each: _Rule) -> _Rule:
    def convert(items: Any) -> tuple[Any, ...]:
        if not isinstance(items, tuple | list):
            raise _Misfit
        return tuple(map(each.convert, items))

    return _Rule(f"a tuple in which each is {each.expected}", convert)


def _record_rule(parts: list[_Rule]) -> _Rule:
    def convert(items: Any) -> tuple[Any, ...]:
        if not isinstance(items, tuple | list) or len(items) != len(parts):
            raise _Misfit
        return tuple([part.convert(item) for part, item in zip(parts, items)])

    return _Rule(f"({', '.join(part.expected for part in parts)})", convert)


def _union_rule(options: list[_Rule]) -> _Rule:
    def convert(item: Any) -> Any:
        for option in options:
            try:
                return option.convert(item)
            except _Misfit:
                continue
        raise _Misfit

    return _Rule(" or ".join(option.expected for option in options), convert)


def _instance_rule(cls: type) -> _Rule:
    def convert(item: Any) -> Any:
        if not isinstance(item, cls):
            raise _Misfit
        return item

    return _Rule("None" if cls is types.NoneType else f"a {cls.__name__}", convert)
