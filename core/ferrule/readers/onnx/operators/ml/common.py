"""What the domain's operators share: rows of features, class labels, and the transforms of scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64, OBJECT
from ferrule.ops import Tensor

#: In the order of `TreeEnsemble`'s numbers for them.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")

_BLOCK_ELEMENTS = 2**15
_ZERO_SCORE = 1e-7
_WINITZKI = 0.147


def check_choice(attribute: str, value: Any, choices: Sequence[Any]) -> None:
    ops.check(value in choices, "its {} is {!r}, which is not one of {}", attribute, value, list(choices))


def check_numbers(x: Tensor) -> None:
    ops.check(x.dtype.kind in "fiu", "it takes numbers, not {}", "strings" if x.dtype == OBJECT else x.dtype)


def working_type(x: Tensor) -> np.dtype:
    """Doubles are computed with as they are, and all other numbers as floats."""
    check_numbers(x)
    return x.dtype if x.dtype == np.float64 else FLOAT32


def as_rows(x: Tensor, features: int | None = None) -> Tensor:
    """[rows, features], from that or from a single row."""
    check_numbers(x)
    ops.check_sizes(x.ndim in (1, 2), "it takes rows of features, not shape {}", x.shape)
    ops.check_sizes(features is None or x.shape[-1] == features, "it takes {} features, not {}", features, x.shape[-1])
    return x if x.ndim == 2 else x.unsqueeze([0])


def as_matrix(attribute: str, values: Sequence[float], rows: int, dtype: np.dtype) -> np.ndarray:
    fits = rows > 0 and values and len(values) % rows == 0
    ops.check(fits, "its {} {} do not make {} rows", len(values), attribute, rows)
    return np.array(values, dtype).reshape(rows, -1)


def blocks_of(rows: np.ndarray, width: int, fewest: int = 1) -> Iterator[np.ndarray]:
    """A few rows at a time, so that scratch arrays of `width` for each stay in the cache, whatever the batch."""
    step = max(_BLOCK_ELEMENTS // max(width, 1), fewest)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def labels_of(integers: Sequence[int], strings: Sequence[str]) -> np.ndarray:
    ops.check(bool(integers) != bool(strings), "it needs one list of labels, either integers or strings")
    return np.array(strings, OBJECT) if strings else np.array(integers, INT64)


def regressor(score: Callable[[np.ndarray], np.ndarray], rows: Tensor, targets: int, dtype: np.dtype) -> Tensor:
    return ops.host(lambda array: [score(array).astype(dtype)], [rows], [(dtype, (rows.shape[0], targets))])[0]


def classifier(
    classify: Callable[..., tuple[np.ndarray, np.ndarray]], rows: Tensor, labels: np.ndarray, width: int, *more: Tensor
) -> tuple[Tensor, ...]:
    """`classify` takes the rows and any `more`. It gives the position of each row's label, and `width` scores."""

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        winners, scores = classify(*arrays)
        return [labels.take(winners), scores.astype(FLOAT32)]

    count = rows.shape[0]
    return tuple(ops.host(run, [rows, *more], [(labels.dtype, (count,)), (FLOAT32, (count, width))]))


def logistic(scores: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-scores))


def _softmax(scores: np.ndarray) -> np.ndarray:
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _probit(chances: np.ndarray) -> np.ndarray:
    """By Winitzki's approximation of the inverse error function, as in other runtimes. It is good to three digits."""
    centred = 2 * chances.astype(np.float64) - 1
    logarithm = np.log1p(-centred * centred)
    middle = 2 / (math.pi * _WINITZKI) + logarithm / 2
    return np.sign(centred) * np.sqrt(2 * (np.sqrt(middle * middle - logarithm / _WINITZKI) - middle))


def transformed(scores: np.ndarray, transform: str) -> np.ndarray:
    """Scores of [rows, columns] after a `post_transform`. Only PROBIT changes a lone column."""
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return logistic(scores)
    if transform == "SOFTMAX_ZERO":
        scores = np.where(abs(scores) > _ZERO_SCORE, scores, -np.inf)
    return _softmax(scores)


def two_columns(scores: np.ndarray, transform: str, *, are_chances: bool) -> np.ndarray:
    """Both classes' scores, from a column of the second's: a chance has its complement, and a margin its negative."""
    if transform == "LOGISTIC":
        return logistic(np.hstack([-scores, scores]))
    if transform == "PROBIT":
        return _probit(np.hstack([1 - scores, scores]))
    return np.hstack([1 - scores if are_chances else -scores, scores])
