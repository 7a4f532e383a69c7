"""One parser for each type of setting. Each gives the value in its final form, or raises ValueError in words."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

#: Takes the value as written, and the folder that a relative path starts from.
Parser = Callable[[Any, Path], Any]

_LARGEST = 2**63 - 1
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def choice(*options: str) -> Parser:
    def parse(value: Any, base: Path) -> str:
        word = value.strip() if isinstance(value, str) else None
        if word in options:
            return word
        for option in options:
            if word is not None and word.lower() == option.lower():
                return option
        raise ValueError(f"expected one of {', '.join(map(repr, options))}")

    return parse


def count(most: int = _LARGEST, least: int = 1) -> Parser:
    def parse(value: Any, base: Path) -> int:
        if isinstance(value, str) and value.strip().isdecimal():
            value = int(value)
        if isinstance(value, numbers.Integral) and not isinstance(value, bool) and least <= int(value) <= most:
            return int(value)
        bounds = f"from {least} to {most}"
        if most == _LARGEST:
            bounds = "above 0, such as 1000" if least else "from 0 up"
        raise ValueError(f"expected a whole number {bounds}")

    return parse


def flag(value: Any, base: Path) -> bool:
    word = str(value).strip().lower()
    if word not in _FLAGS:
        raise ValueError("expected true or false")
    return _FLAGS[word]


def whole_number(value: Any, base: Path) -> int:
    if isinstance(value, str | numbers.Integral) and not isinstance(value, bool):
        with contextlib.suppress(ValueError):
            return int(value)
    raise ValueError("expected a whole number")


def number(value: Any, base: Path) -> float:
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        with contextlib.suppress(ValueError, OverflowError):
            if not math.isnan(float(value)):
                return float(value)
    raise ValueError("expected a number, such as 0.5")


def text(value: Any, base: Path) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text, in quotes")
    return value


def words(value: Any, base: Path) -> tuple[str, ...]:
    """A list, or text with commas."""
    if isinstance(value, str):
        return tuple(word.strip() for word in value.split(",") if word.strip())
    if not isinstance(value, list | tuple) or not all(isinstance(word, str) for word in value):
        raise ValueError("expected a list of words")
    return tuple(value)


def backends(value: Any, base: Path) -> tuple[Any, ...]:
    """Names, and objects that have one. The registry sees to it that those are backends."""
    if isinstance(value, str):
        value = value.split(",")
    entries = value if isinstance(value, list | tuple) else [value]
    entries = [entry.strip() if isinstance(entry, str) else entry for entry in entries]
    objects: dict[str, Any] = {}
    for entry in entries or [""]:
        if isinstance(entry, type):
            raise ValueError(f"expected an object, not its class: write {entry.__name__}()")
        name = entry if isinstance(entry, str) else getattr(entry, "name", None)
        if not isinstance(name, str) or not name:
            raise ValueError('expected a backend\'s name, a Backend that has a `name`, a list of those, or "auto"')
        if entry is not name and objects.setdefault(name, entry) is not entry:
            raise ValueError(f"two of these objects have the name {name!r}; give each its own")
    return tuple(entries)


def index_or_name(value: Any, base: Path) -> int | str:
    if isinstance(value, str) and value.strip():
        return int(value) if value.strip().isdecimal() else value.strip()
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    raise ValueError("expected an index or a name")


def path(value: Any, base: Path) -> Path:
    expanded = os.path.expanduser(_path_text(value))
    if Path(expanded).parts[:1] == ("~",) and not expanded.startswith("."):
        raise ValueError("this user has no home folder for ~ to stand for; write the whole path, or set HOME")
    return Path(os.path.abspath(base / expanded))


def paths(value: Any, base: Path) -> tuple[Path, ...]:
    return tuple(path(entry, base) for entry in _entries(value))


def libraries(value: Any, base: Path) -> tuple[str, ...]:
    """Paths, except that a bare name is left for the system's loader to find."""

    def is_bare(entry: Any) -> bool:
        return isinstance(entry, str) and not os.path.dirname(entry) and entry not in (".", "..", "~")

    return tuple(_path_text(entry) if is_bare(entry) else str(path(entry, base)) for entry in _entries(value))


def _entries(value: Any) -> list[Any]:
    if isinstance(value, str):
        # In PATH an empty entry means the current folder, which is never searched unless it is named.
        return [entry for entry in value.split(os.pathsep) if entry]
    return list(value) if isinstance(value, list | tuple) else [value]


def _path_text(value: Any) -> str:
    written = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(written, str) or not written:
        raise ValueError("expected a path")
    if any(character < " " for character in written):
        raise ValueError("a path holds a control character; in TOML, put a path with backslashes in single quotes")
    try:
        os.fsencode(written)
    except UnicodeEncodeError:
        raise ValueError("this locale cannot spell the path; set PYTHONUTF8=1") from None
    return written
