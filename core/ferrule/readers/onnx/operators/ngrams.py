"""TfIdfVectorizer: counts a vocabulary's n-grams in rows of tokens."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, OBJECT, is_integer
from ferrule.ops import Tensor
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator


class _Vocabulary:
    """The n-grams of the wanted lengths, as a tree whose levels are sorted arrays. `count` is the number of all.

    Tokens are numbered from 1, and so are the beginnings of n-grams at each level. 0 is any other.
    """

    def __init__(self, pool: Sequence[Any], starts: Sequence[int], lengths: range) -> None:
        self._tokens = {token: number for number, token in enumerate(dict.fromkeys(pool), 1)}
        numbered, self.count = self.numbered(pool), 0
        #: For each length: the keys of each level, and the n-gram that each key of the last ends, after a -1.
        self._trees: dict[int, tuple[list[np.ndarray], np.ndarray]] = {}
        for length, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
            fits = 0 <= start <= end <= len(pool) and (end - start) % length == 0
            ops.check(fits, "its ngram_counts do not divide its pool into n-grams of length {}", length)
            if length in lengths and start < end:
                self._trees[length] = self._tree(numbered[start:end].reshape(-1, length))
            self.count += (end - start) // length

    def numbered(self, tokens: Sequence[Any]) -> np.ndarray:
        return np.fromiter(map(self._tokens.get, tokens, itertools.repeat(0)), np.int64, len(tokens))

    def _keys(self, beginnings: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return beginnings * (len(self._tokens) + 1) + tokens

    def _tree(self, grams: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        levels, beginnings = [], grams[:, 0]
        for tokens in grams.T[1:]:
            keys, places = np.unique(self._keys(beginnings, tokens), return_inverse=True)
            levels.append(keys)
            beginnings = places + 1
        numbers = np.full(1 + len(levels[-1] if levels else self._tokens), -1)
        np.maximum.at(numbers, beginnings, self.count + np.arange(len(grams)))
        return levels, numbers

    def occurrences(self, rows: np.ndarray, most_skipped: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows that n-grams are found in, and their numbers."""
        for length, (levels, numbers) in self._trees.items():
            widest = 1 if length == 1 else min(most_skipped + 1, (rows.shape[1] - 1) // (length - 1))
            for stride in range(1, widest + 1):
                starts = rows.shape[1] - (length - 1) * stride
                beginnings = rows[:, :starts]
                for at, level in enumerate(levels, 1):
                    keys = self._keys(beginnings, rows[:, at * stride :][:, :starts])
                    places = np.minimum(level.searchsorted(keys), len(level) - 1)
                    beginnings = np.where(level[places] == keys, places + 1, 0)
                found = numbers[beginnings]
                yield np.nonzero(found >= 0)[0], found[found >= 0]


@operator("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    node: OnnxNode,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    ops.check(mode in ("TF", "IDF", "TFIDF"), "its mode is {!r}, not TF, IDF or TFIDF", mode)
    ops.check(0 < min_gram_length <= max_gram_length and max_skip_count >= 0, "its lengths or its skip are too small")
    ops.check(x.dtype == OBJECT if pool_strings else is_integer(x.dtype), "its pool does not hold {} tokens", x.dtype)
    ops.check_sizes(x.ndim <= 2, "it takes rows of tokens, not shape {}", x.shape)
    lengths = range(min_gram_length, max_gram_length + 1)
    vocabulary = node.memo.keep("vocabulary", lambda: _Vocabulary(pool_strings or pool_int64s, ngram_counts, lengths))
    count = vocabulary.count
    fits = 0 < count <= len(ngram_indexes) and min(ngram_indexes) >= 0 and len(weights) in (0, len(ngram_indexes))
    ops.check(fits, "its ngram_indexes and weights do not fit its {} n-grams", count)
    columns, width = np.array(ngram_indexes), max(ngram_indexes) + 1
    scales = np.array(weights, FLOAT32) if weights and mode != "TF" else np.ones(count, FLOAT32)

    def count_grams(array: np.ndarray) -> list[np.ndarray]:
        rows = vocabulary.numbered(array.ravel().tolist()).reshape(np.atleast_2d(array).shape)
        counts = np.zeros(len(rows) * width, FLOAT32)
        for in_rows, found in vocabulary.occurrences(rows, max_skip_count):
            if mode == "IDF":
                counts[in_rows * width + columns[found]] = scales[found]
            else:
                np.add.at(counts, in_rows * width + columns[found], scales[found])
        return [counts.reshape(*array.shape[:-1], width)]

    return ops.host(count_grams, [x], [(FLOAT32, (*x.shape[:-1], width))])[0]
