"""`forest`: an ensemble of decision trees. In numpy, many rows walk all the trees at once, one level at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ferrule.graph.dtypes import FLOAT32, INT64
from ferrule.graph.ir import Value
from ferrule.kinds.attributes import ForestAttrs
from ferrule.kinds.base import Kind, NodeArrays, Result, Values, check, check_sizes

#: How two weights combine, and what stands for no weight.
FOLDS = {"sum": (np.add, 0), "min": (np.fmin, np.nan), "max": (np.fmax, np.nan)}

_BLOCK_ELEMENTS = 2**15
_REALS = (FLOAT32, np.dtype(np.float64))


def ordered_keys(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats. Neighbours differ by 1, and NaN is the lowest, well below -inf."""
    bits = values.view(f"i{values.itemsize}")
    lowest = np.iinfo(bits.dtype).min
    return np.where(np.isnan(values), lowest, np.where(bits < 0, lowest - bits, bits))


def _take(array: np.ndarray, places: np.ndarray, axis: int = 0) -> np.ndarray:
    """On a 32-bit processor, numpy refuses places of 64 bits."""
    return array.take(places.astype(np.intp, copy=False), axis)


def _walk(places: np.ndarray, starts: np.ndarray, keys: np.ndarray, steps: np.ndarray, leaves: int) -> np.ndarray:
    """`starts` has the position in `keys` of each walker's row."""
    while True:
        is_walking = places >= leaves
        walking = np.count_nonzero(is_walking)
        if not walking:
            return places
        if 2 * walking < len(places):  # in a lopsided tree most arrive early
            chosen = np.flatnonzero(is_walking)
            places[chosen] = _walk(places[chosen], starts[chosen], keys, steps, leaves)
            return places
        columns, limits, below, above = _take(steps, places).T
        places = np.asarray(np.where(_take(keys, starts + columns) > limits, above, below))


def reached_leaves(
    x: np.ndarray, columns: np.ndarray, steps: np.ndarray, roots: np.ndarray, leaves: int, votes: int
) -> Iterator[np.ndarray]:
    """The leaf that each row reaches in each tree, as [trees, rows], for a few rows at a time."""
    # Votes are read in one pass, so a few for each leaf need not fit the cache.
    width = max(len(roots) * (votes // max(leaves, 1) // 16 + 1), len(columns) // 16)
    count, signs = _BLOCK_ELEMENTS // max(width, 1) + 1, np.where(columns % 2, -1, 1).astype(x.dtype)
    for rows in (x[start : start + count] for start in range(0, len(x), count)):
        keys = ordered_keys(_take(rows, columns // 2, 1) * signs)
        starts = np.tile(np.arange(len(rows)) * len(columns), len(roots))
        yield _walk(roots.repeat(len(rows)), starts, keys.ravel(), steps, leaves).reshape(len(roots), len(rows))


def votes_at(reached: np.ndarray, starts: np.ndarray, voted: np.ndarray, targets: int) -> tuple[np.ndarray, np.ndarray]:
    """The votes at these leaves: each one's flat position among the scores, and its number."""
    trees, rows = reached.shape
    votes = _take(starts, reached).ravel()
    counts = (_take(starts, reached + 1).ravel() - votes).astype(np.intp, copy=False)
    row_starts = np.tile(np.arange(rows) * targets, trees)
    if not (counts == 1).all():
        votes = (votes - (counts.cumsum() - counts)).repeat(counts) + np.arange(counts.sum())
        row_starts = row_starts.repeat(counts)
    return row_starts + _take(voted, votes), votes


def _scores(reached: np.ndarray, attrs: ForestAttrs, weights: np.ndarray, *lists: np.ndarray) -> np.ndarray:
    fold, blank = FOLDS[attrs.op]
    if not lists and len(reached):
        taken = _take(weights, reached)
        # numpy would add a lone column in pairs.
        return fold.reduce(taken) if taken[0].size > 1 else fold.accumulate(taken)[-1]
    scores = np.full((reached.shape[1], attrs.targets), blank, weights.dtype)
    if lists:
        cells, votes = votes_at(reached, lists[0], lists[1], attrs.targets)
        fold.at(scores.ravel(), cells, weights[votes])
    return scores


def _is_within(numbers: np.ndarray, end: int) -> bool:
    return bool(numbers.min(initial=0) >= 0 and numbers.max(initial=-1) < end)


def _constant(value: Value, dtype: np.dtype, rank: int) -> np.ndarray:
    check(value.data is not None and (value.dtype, len(value.shape)) == (dtype, rank), "its trees are not as it needs")
    return np.asarray(value.data)


class DecisionForest(Kind[ForestAttrs]):
    name = "forest"
    attrs_type = ForestAttrs
    suits_host = True

    def results(self, inputs: Values, attrs: ForestAttrs) -> list[Result]:
        x, columns, steps, roots, weights, *lists = inputs
        check(x.dtype in _REALS and weights.dtype in _REALS, "its rows and weights must be float32 or float64")
        needed = int(_constant(columns, INT64, 1).max(initial=-1)) // 2 + 1
        check_sizes(len(x.shape) == 2 and x.shape[1] >= needed, "it takes {} features, not shape {}", needed, x.shape)
        table = _constant(steps, np.dtype(f"i{x.dtype.itemsize}"), 2)
        if lists:
            starts, voted = (_constant(value, INT64, 1) for value in lists)
            leaves = len(starts) - 1
            fits = weights.shape == voted.shape and _is_within(starts, len(voted) + 1)
            fits = fits and _is_within(voted, attrs.targets)
        else:
            leaves, fits = weights.shape[0], weights.shape[1:] == (attrs.targets,)
        check(fits, "its votes do not fit its {} targets", attrs.targets)
        fits = table.shape[1] == 4 and _is_within(table[:, 2:], len(table))
        fits = (
            fits
            and _is_within(table[:, 0], max(columns.shape[0], 1))
            and _is_within(np.asarray(columns.data), 2 * needed)
        )
        check(
            fits and _is_within(_constant(roots, INT64, 1), len(table)) and 0 <= leaves <= len(table),
            "a tree leads outside it",
        )
        return [(weights.dtype, (x.shape[0], attrs.targets))]

    def evaluate(self, inputs: NodeArrays, attrs: ForestAttrs) -> NodeArrays:
        x, columns, steps, roots, weights, *lists = inputs
        leaves = len(lists[0]) - 1 if lists else len(weights)
        blocks = reached_leaves(x, columns, steps, roots, leaves, weights.size)
        scores = [_scores(reached, attrs, weights, *lists) for reached in blocks]
        return [np.vstack(scores) if scores else np.empty((0, attrs.targets), weights.dtype)]
