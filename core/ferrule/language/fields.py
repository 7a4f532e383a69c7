"""Typed access to what a model's JSON files and GGUF's metadata say. A wrong value is an error that names it."""

from __future__ import annotations

import json
import math
import re
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from ferrule.errors import ModelError
from ferrule.interruptions import is_interruption

_REQUIRED: Any = ...
_LARGEST = 2**31 - 1


def is_whole(value: Any, least: int = 0) -> bool:
    return type(value) is int and least <= value <= _LARGEST


def _is_number(value: Any) -> bool:
    return (type(value) is float and math.isfinite(value)) or (type(value) is int and abs(value) < 2**63)


def _is_text(value: Any) -> bool:
    """JSON can spell half of a surrogate pair, which no encoding can write."""
    return type(value) is str and not re.search("[\ud800-\udfff]", value)


def _is_positive(value: Any) -> bool:
    return _is_number(value) and value > 0


class Fields:
    """A value that is missing or null gives the default, and is an error if there is none."""

    def __init__(self, place: str, values: Mapping[str, Any]) -> None:
        self.place = place
        self.values = values

    @classmethod
    def of_json(cls, name: str, contents: bytes) -> Fields:
        if contents.startswith(b"version https://git-lfs"):
            raise ModelError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`")
        try:
            values = json.loads(contents)
        except (ValueError, RecursionError) as error:
            if is_interruption(error):
                raise
            raise ModelError(f"{name} is not valid JSON ({error}). Correct it, or download it again") from None
        if not isinstance(values, dict):
            raise ModelError(f"{name} holds {reprlib.repr(values)}, not a JSON object. Download it again")
        return cls(name, values)

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def with_defaults(self, defaults: Mapping[str, Any]) -> Fields:
        return Fields(self.place, {**defaults, **self.values})

    def get(self, key: str, default: Any, wanted: str, fits: Callable[[Any], bool]) -> Any:
        value = self.values.get(key)
        if value is None and default is _REQUIRED:
            raise ModelError(f"{self.place} lacks {key!r}, which must be {wanted}")
        if value is not None and not fits(value):
            raise ModelError(f"{key!r} in {self.place} must be {wanted}, not {reprlib.repr(value)}")
        return default if value is None else value

    def count(self, key: str, default: Any = _REQUIRED) -> int:
        return self.get(key, default, "a whole number above 0", lambda value: is_whole(value, 1))

    def whole(self, key: str, default: Any = _REQUIRED) -> int:
        return self.get(key, default, "a whole number", is_whole)

    def offset(self, key: str) -> int:
        return self.get(key, _REQUIRED, "a count of bytes", lambda value: type(value) is int and value >= 0)

    def number(self, key: str, default: Any = _REQUIRED) -> float:
        return self.get(key, default, "a number", _is_number)

    def positive(self, key: str, default: Any = _REQUIRED) -> float:
        return self.get(key, default, "a number above 0", _is_positive)

    def flag(self, key: str, default: Any = _REQUIRED) -> bool:
        return self.get(key, default, "true or false", lambda value: type(value) is bool)

    def text(self, key: str, default: Any = _REQUIRED) -> str:
        return self.get(key, default, "text", _is_text)

    def texts(self, key: str, default: Any = _REQUIRED) -> list[str]:
        return self._list(key, default, "a list of texts", lambda item: type(item) is str)

    def positives(self, key: str) -> list[float]:
        return self._list(key, _REQUIRED, "a list of numbers above 0", _is_positive)

    def wholes(self, key: str) -> list[int]:
        return self._list(key, _REQUIRED, "a list of whole numbers", lambda item: type(item) is int and item >= 0)

    def ids(self, key: str) -> list[int]:
        """One token id or several, or none. Files write -1 for none."""
        value = self.values.get(key)
        listed = Fields(self.place, {key: [value]}) if type(value) is int else self
        found = listed._list(key, [], "a token id or a list of them", lambda item: is_whole(item, -1))
        return [token for token in found if token >= 0]

    def section(self, key: str) -> Fields:
        """One that is missing is empty."""
        values = self.get(key, {}, "an object", lambda value: isinstance(value, dict))
        return Fields(f"{key!r} of {self.place}", values)

    def _list(self, key: str, default: Any, wanted: str, fits: Callable[[Any], bool]) -> Any:
        return self.get(key, default, wanted, lambda value: isinstance(value, list) and all(map(fits, value)))
