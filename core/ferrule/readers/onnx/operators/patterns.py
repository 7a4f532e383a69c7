"""Regular expressions. ONNX specifies RE2, whose time is linear, where a pattern can make Python's own engine hang.

RE2's wrapper takes microseconds for each match. So the plainest patterns, which mean the same to both and which
Python's engine also matches in linear time, go to that.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ferrule.errors import ModelError
from ferrule.interruptions import is_interruption

_LITERAL = r"(?:[\w !\"#%',/:;<=>@`]|\\[!-/:-@\[-^`{-~])"
#: One character: a literal, or a set of literals and of ranges of letters or digits.
_ONE = rf"(?:{_LITERAL}|\[(?:[^\W_]-[^\W_]|{_LITERAL})+\])"
_FIXED = rf"(?:{_ONE}(?:\{{[1-9]\}})?)"
#: A search tries each start, so nothing may fail after a repetition.
_PLAIN_SEARCH = re.compile(rf"{_FIXED}*{_ONE}\+?", re.ASCII)
_PLAIN_WHOLE = re.compile(rf"{_FIXED}*(?:{_ONE}[+*]{_FIXED}*)?", re.ASCII)
_PLAIN_SEPARATOR = re.compile(rf"{_ONE}\+?", re.ASCII)
_LONGEST_PLAIN = 64


def _in_re2(pattern: str, longest_match: bool) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.longest_match = False, longest_match
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeError) as error:
        if is_interruption(error):
            raise
        raise ModelError(f"{pattern!r} is not a regular expression: {error}") from None


def _is_plain(pattern: str, grammar: re.Pattern[str]) -> bool:
    return len(pattern) <= _LONGEST_PLAIN and grammar.fullmatch(pattern) is not None


def for_whole_texts(pattern: str) -> Any:
    checked = _in_re2(pattern, longest_match=False)
    return re.compile(pattern) if _is_plain(pattern, _PLAIN_WHOLE) else checked


def for_searching(pattern: str) -> Any:
    """It finds the longest match at the first place that has one."""
    checked = _in_re2(pattern, longest_match=True)
    return re.compile(pattern) if _is_plain(pattern, _PLAIN_SEARCH) else checked


def for_splitting(separators: Sequence[str]) -> list[Any]:
    """To be applied in turn. Single characters leave the same pieces in any order, so they become one pattern."""
    patterns = [*map(for_searching, separators)]
    if all(_is_plain(separator, _PLAIN_SEPARATOR) for separator in separators):
        return [re.compile("|".join(separators))]
    return patterns


def matches(pattern: Any, text: str) -> list[str]:
    return [match.group() for match in pattern.finditer(text)] if pattern.groups else pattern.findall(text)


def between(separator: Any, text: str) -> list[str]:
    pieces: list[str] = separator.split(text)
    return pieces[:: 1 + separator.groups]
