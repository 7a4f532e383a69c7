"""The settings that a backend declares for its own section."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NewType, get_args, get_origin

from ferrule.frozen import frozen
from ferrule.settings import values
from ferrule.settings.options import OPTIONS, variable_of

#: The type of a setting that lists files, folders and bare names, as `find_libraries` takes them.
Libraries = NewType("Libraries", tuple[str, ...])

_PARSERS: dict[Any, values.Parser] = {
    bool: values.flag,
    int: values.whole_number,
    float: values.number,
    str: values.text,
    int | str: values.index_or_name,
    Path: values.path,
    list[str]: values.words,
    list[Path]: values.paths,
    Libraries: values.libraries,
    object: lambda value, base: value,
}
_TYPES = "bool, int, float, str, int | str, Path, list[str], list[Path], Libraries, a Literal of words, or object"


@frozen
class Setting:
    """One key of a backend's section.

    `type` is bool, int, float, str, `int | str`, Path, `list[str]`, `list[Path]`, `Libraries`, a Literal of words, or
    object for a live object that only the `config` argument can give. It may also be a function that takes the value
    as written, which from a variable is text, and gives its final form or raises ValueError in words.
    `default` is given to the backend as it is. The value of a `secret` is never shown.
    """

    name: str
    type: Any
    default: Any = None
    help: str = ""
    secret: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", self.name):
            raise ValueError(f"A setting's name has lower-case letters, digits and '_', but got {self.name!r}")
        parser_of(self)


def parser_of(setting: Setting) -> values.Parser:
    wanted = setting.type
    if get_origin(wanted) is Literal and all(isinstance(word, str) for word in get_args(wanted)):
        return values.choice(*get_args(wanted))
    if callable(wanted) and get_origin(wanted) is None and wanted not in (*_PARSERS, list, tuple, set, dict):
        return lambda value, base: wanted(value)
    for known, parser in _PARSERS.items():
        if wanted == known:
            return parser
    raise TypeError(f"The type of the setting {setting.name!r} is a function, {_TYPES}, but got {wanted!r}")


def fault_in(section: str, declared: object) -> str | None:
    """What is wrong with a backend's `declared_settings`, if anything."""
    if declared is None:
        return None
    if not isinstance(declared, Sequence) or not all(isinstance(setting, Setting) for setting in declared):
        return "are not a list of Setting objects"
    taken = {"FERRULE_CONFIG", *map(variable_of, OPTIONS)}
    for setting in declared:
        variable = variable_of(f"{section}.{setting.name}")
        if variable in taken:
            return f"give {setting.name!r} the variable {variable}, which another setting has"
        taken.add(variable)
    return None
