"""Operators on strings. They all run on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.graph.dtypes import BOOL, INT64, OBJECT
from ferrule.interruptions import is_interruption
from ferrule.ops import Tensor
from ferrule.readers.onnx.table import operator

_CASE_CHANGES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
_WORD = 2**32 - 1


def _padded(rows: Sequence[list[str]], filler: str, shape: Sequence[int]) -> np.ndarray:
    """Rows of any lengths, along a new last axis."""
    width = max(map(len, rows), default=0)
    return np.array([row + [filler] * (width - len(row)) for row in rows], OBJECT).reshape(*shape, width)


@operator("StringConcat")
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    a = a.broadcast_to(b.shape)
    return ops.host(lambda left, right: [np.array(left + right, OBJECT)], [a, b], [(OBJECT, a.shape)])[0]


@operator("StringSplit")
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, ...]:
    def split(texts: np.ndarray) -> list[np.ndarray]:
        rows = [text.split(delimiter or None, maxsplit) for text in texts.flat]
        return [_padded(rows, "", texts.shape), np.array([*map(len, rows)], INT64).reshape(texts.shape)]

    return tuple(ops.host(split, [x]))


@operator("StringNormalizer")
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    change = ops.choice(_CASE_CHANGES, case_change_action, "case_change_action")
    key = str if is_case_sensitive else str.lower
    stopped = {key(word) for word in stopwords}

    def normalise(words: np.ndarray) -> list[np.ndarray]:
        kept = [change(word) for word in words.flat if key(word) not in stopped] or [""]
        return [np.array(kept, OBJECT).reshape(*words.shape[:-1], -1)]

    return ops.host(normalise, [x])[0]


def _compiled(pattern: str, *, longest_match: bool = False) -> Any:
    import re2  # ONNX specifies RE2, whose time is linear. A pattern can make Python's own engine hang.

    options = re2.Options()
    options.log_errors, options.longest_match = False, longest_match
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeError) as error:
        if is_interruption(error):
            raise
        raise ModelError(f"{pattern!r} is not a regular expression: {error}") from None


@operator("RegexFullMatch", needs="google-re2")
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    matcher = _compiled(pattern)

    def match(texts: np.ndarray) -> list[np.ndarray]:
        return [np.array([matcher.fullmatch(text) is not None for text in texts.flat], BOOL).reshape(texts.shape)]

    return ops.host(match, [x], [(BOOL, x.shape)])[0]


def _between(separator: Any, text: str) -> list[str]:
    edges = [0, *(edge for match in separator.finditer(text) for edge in match.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2])]


@operator("com.microsoft.Tokenizer", needs="google-re2")
def tokenizer(
    x: Tensor, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> Tensor:
    """The tokens of each text, along a new last axis. scikit-learn's text vectorisers are exported with it."""
    ops.check(x.dtype == OBJECT, "it takes strings, not {}", x.dtype)
    ops.check(
        mincharnum > 0 and (separators or tokenexp), "it needs a positive mincharnum, and separators or a tokenexp"
    )
    is_by_character = separators == ("",) if separators else tokenexp == "."
    patterns = [_compiled(pattern, longest_match=True) for pattern in separators or [tokenexp]]
    opening, closing = (["\x02"], ["\x03"]) if mark else ([], [])

    def tokens_of(text: str) -> list[str]:
        if is_by_character:
            return list(text)
        if separators:
            pieces = [text]
            for separator in patterns:
                pieces = [part for piece in pieces for part in _between(separator, piece)]
        else:
            pieces = [match.group() for match in patterns[0].finditer(text)]
        return [piece for piece in pieces if len(piece) >= mincharnum]

    def tokenise(texts: np.ndarray) -> list[np.ndarray]:
        rows = [*map(tokens_of, texts.flat)]
        if any(rows):
            rows = [[*opening, *row, *closing] for row in rows]
        return [_padded(rows, pad_value, texts.shape)]

    return ops.host(tokenise, [x])[0]


def _rotated(word: int, bits: int) -> int:
    word &= _WORD
    return (word << bits | word >> (32 - bits)) & _WORD


def _murmur(data: bytes, seed: int) -> int:
    """MurmurHash3, in its form for 32 bits."""
    state = seed & _WORD
    for start in range(0, len(data), 4):
        block = data[start : start + 4]
        state ^= _rotated(int.from_bytes(block, "little") * 0xCC9E2D51, 15) * 0x1B873593 & _WORD
        if len(block) == 4:
            state = (_rotated(state, 13) * 5 + 0xE6546B64) & _WORD
    state ^= len(data)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & _WORD
    return state


@operator("com.microsoft.MurmurHash3")
def murmur_hash(x: Tensor, *, positive: int = 1, seed: int = 0) -> Tensor:
    """The hash of each string's UTF-8, or each number's bytes, for scikit-learn's FeatureHasher."""
    dtype = np.dtype(np.uint32 if positive else np.int32)

    def hash_each(array: np.ndarray) -> list[np.ndarray]:
        keys = (key.encode() if array.dtype == OBJECT else key.tobytes() for key in array.flat)
        return [np.array([_murmur(key, seed) for key in keys], np.uint32).view(dtype).reshape(array.shape)]

    return ops.host(hash_each, [x], [(dtype, x.shape)])[0]
