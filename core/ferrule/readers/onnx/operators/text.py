"""Operators on strings. They all run on the host."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import BOOL, INT64, OBJECT
from ferrule.ops import Tensor
from ferrule.readers.onnx.operators import patterns
from ferrule.readers.onnx.table import operator

_CASE_CHANGES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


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


@operator("RegexFullMatch", needs="google-re2")
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    matcher = patterns.for_whole_texts(pattern)

    def match(texts: np.ndarray) -> list[np.ndarray]:
        return [np.fromiter(map(bool, map(matcher.fullmatch, texts.flat)), BOOL, texts.size).reshape(texts.shape)]

    return ops.host(match, [x], [(BOOL, x.shape)])[0]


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
    compiled = patterns.for_splitting(separators) if separators else [patterns.for_searching(tokenexp)]
    opening, closing = (["\x02"], ["\x03"]) if mark else ([], [])

    def tokens_of(text: str) -> list[str]:
        if is_by_character:
            return list(text)
        if separators:
            pieces = [text]
            for separator in compiled:
                pieces = [part for piece in pieces for part in patterns.between(separator, piece)]
        else:
            pieces = patterns.matches(compiled[0], text)
        return [piece for piece in pieces if len(piece) >= mincharnum]

    def tokenise(texts: np.ndarray) -> list[np.ndarray]:
        rows = [*map(tokens_of, texts.flat)]
        if any(rows):
            rows = [[*opening, *row, *closing] for row in rows]
        return [_padded(rows, pad_value, texts.shape)]

    return ops.host(tokenise, [x])[0]


@operator("com.microsoft.MurmurHash3", needs="mmh3")
def murmur_hash(x: Tensor, *, positive: int = 1, seed: int = 0) -> Tensor:
    """The hash of each string's UTF-8, or each number's bytes, for scikit-learn's FeatureHasher."""
    import mmh3

    dtype = np.dtype(np.uint32 if positive else np.int32)

    def hash_each(array: np.ndarray) -> list[np.ndarray]:
        flat = array.ravel()
        keys = map(str.encode, flat.tolist()) if array.dtype == OBJECT else flat.view(f"V{array.itemsize}").tolist()
        hashes = np.fromiter(map(mmh3.hash, keys, itertools.repeat(seed % 2**32)), np.int32, array.size)
        return [hashes.view(dtype).reshape(array.shape)]

    return ops.host(hash_each, [x], [(dtype, x.shape)])[0]
