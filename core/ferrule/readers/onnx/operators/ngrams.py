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

#: For each length, the n-grams and their numbers.
Vocabulary = dict[int, dict[tuple[Any, ...], int]]


def _vocabulary(pool: Sequence[Any], starts: Sequence[int], lengths: range) -> tuple[Vocabulary, int]:
    """Those of the wanted lengths, and the number of all."""
    vocabulary: Vocabulary = {}
    count = 0
    for length, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        fits = 0 <= start <= end <= len(pool) and (end - start) % length == 0
        ops.check(fits, "its ngram_counts do not divide its pool into n-grams of length {}", length)
        if length in lengths and start < end:
            grams = zip(*(pool[start + at : end : length] for at in range(length)))
            vocabulary[length] = dict(zip(grams, itertools.count(count)))
        count += (end - start) // length
    return vocabulary, count


def _occurrences(tokens: Sequence[Any], vocabulary: Vocabulary, most_skipped: int) -> Iterator[int]:
    for length, numbers in vocabulary.items():
        widest = 1 if length == 1 else min(most_skipped + 1, (len(tokens) - 1) // (length - 1))
        for stride in range(1, widest + 1):
            grams = zip(*(tokens[at * stride :] for at in range(length)))
            yield from (number for number in map(numbers.get, grams) if number is not None)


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
    vocabulary, count = node.memo.keep(
        "vocabulary", lambda: _vocabulary(pool_strings or pool_int64s, ngram_counts, lengths)
    )
    fits = 0 < count <= len(ngram_indexes) and min(ngram_indexes) >= 0 and len(weights) in (0, len(ngram_indexes))
    ops.check(fits, "its ngram_indexes and weights do not fit its {} n-grams", count)
    columns, width = np.array(ngram_indexes), max(ngram_indexes) + 1
    scales = np.array(weights, FLOAT32) if weights and mode != "TF" else np.ones(count, FLOAT32)

    def count_grams(array: np.ndarray) -> list[np.ndarray]:
        rows = np.atleast_2d(array).tolist()
        counts = np.zeros((len(rows), width), FLOAT32)
        for row, tokens in zip(counts, rows):
            found = [*_occurrences(tokens, vocabulary, max_skip_count)]
            if mode == "IDF":
                row[columns[found]] = scales[found]
            else:
                np.add.at(row, columns[found], scales[found])
        return [counts.reshape(*array.shape[:-1], width)]

    return ops.host(count_grams, [x], [(FLOAT32, (*x.shape[:-1], width))])[0]
