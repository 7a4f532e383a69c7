"""Frozen dataclasses that cost no time to import."""

from __future__ import annotations

import dataclasses
from inspect import Parameter, Signature
from typing import Any, NoReturn, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(cls: Class) -> Class:
    """`dataclass(frozen=True)`, for fields with plain defaults or none.

    That compiles six methods for each class, which would be a fifth of a warm start. These classes share theirs.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` makes one up, which takes milliseconds
    made: Any = dataclasses.dataclass(cls, init=False, repr=False, eq=False)
    made.__dataclass_params__.frozen = True  # so that a frozen dataclass may inherit from it
    made.__init__ = _initialiser(made)
    made.__repr__, made.__eq__, made.__hash__ = _text, _equals, _hash
    made.__setattr__ = made.__delattr__ = _refuse_change
    return cls


def _initialiser(cls: Any) -> Any:
    parameters = [*map(_parameter, dataclasses.fields(cls))]
    signature = Signature(parameters)
    names = list(signature.parameters)

    def __init__(self: Any, /, *values: Any, **named: Any) -> None:
        if named or len(values) != len(names):
            bound = signature.bind(*values, **named)
            bound.apply_defaults()
            values = bound.args
        vars(self).update(zip(names, values))
        if hasattr(self, "__post_init__"):
            self.__post_init__()

    __init__.__signature__ = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *parameters])  # type: ignore[attr-defined]
    return __init__


def _parameter(field: dataclasses.Field[Any]) -> Parameter:
    assert field.default_factory is dataclasses.MISSING, "a field with a factory needs `dataclass` itself"
    default = Parameter.empty if field.default is dataclasses.MISSING else field.default
    return Parameter(field.name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=field.type)


def _values(item: Any) -> tuple[Any, ...]:
    return tuple([getattr(item, name) for name in item.__dataclass_fields__])


def _equals(item: Any, other: Any) -> Any:
    return _values(item) == _values(other) if type(item) is type(other) else NotImplemented


def _hash(item: Any) -> int:
    return hash(_values(item))


def _text(item: Any) -> str:
    shown = (f"{field.name}={getattr(item, field.name)!r}" for field in dataclasses.fields(item) if field.repr)
    return f"{type(item).__qualname__}({', '.join(shown)})"


def _refuse_change(item: Any, name: str, *_: Any) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r} of a {type(item).__name__}")
