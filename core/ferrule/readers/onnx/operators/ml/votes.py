"""Combines the weights at the leaves that rows reach into a score for each target."""

from __future__ import annotations

import numpy as np

from ferrule import ops

#: In the order of `TreeEnsemble`'s numbers for them.
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")

# How two weights combine, and what stands for no weight.
_FOLDS = {"AVERAGE": (np.add, 0), "SUM": (np.add, 0), "MIN": (np.fmin, np.nan), "MAX": (np.fmax, np.nan)}
_MOST_CELLS_PER_VOTE = 4


class Votes:
    """Each vote is a leaf, a target and a weight. A leaf may have any number.

    Sums go tree by tree in the weights' own type, as in onnxruntime, so that tied votes fall the same way.
    """

    def __init__(
        self, leaves: np.ndarray, targets: np.ndarray, weights: np.ndarray, shape: tuple[int, int], aggregate: str
    ) -> None:
        """`shape` has the numbers of leaves and of targets."""
        leaf_count, self.targets = shape
        is_inside = (targets >= 0) & (targets < self.targets)
        ops.check(is_inside.all(), "one of its leaves votes for none of its {} targets", self.targets)
        self._aggregate = aggregate
        self._fold, self._blank = _FOLDS[aggregate]
        self._table = None
        if leaf_count * self.targets <= _MOST_CELLS_PER_VOTE * len(weights):
            self._table = np.full(shape, self._blank, weights.dtype)
            self._fold.at(self._table.ravel(), leaves * self.targets + targets, weights)
        order = leaves.argsort(kind="stable")
        self._targets, self._weights = targets[order], weights[order]
        self._counts = np.bincount(leaves, minlength=leaf_count)
        self._starts = self._counts.cumsum() - self._counts
        self.most_at_a_leaf = int(self._counts.max(initial=1))

    def scores(self, reached: np.ndarray) -> np.ndarray:
        """[rows, targets], from the leaves as [trees, rows]. A target with no vote has 0."""
        trees, rows = reached.shape
        if self._table is None or not trees:
            scores = np.full((rows, self.targets), self._blank, self._weights.dtype)
            cells, votes = self._cast_at(reached)
            self._fold.at(scores.ravel(), cells, self._weights[votes])
        else:
            weights = self._table.take(reached, 0)
            # numpy would add a lone column in pairs.
            scores = self._fold.reduce(weights) if weights[0].size > 1 else self._fold.accumulate(weights)[-1]
        if self._fold is not np.add:
            scores[np.isnan(scores)] = 0
        return scores / max(trees, 1) if self._aggregate == "AVERAGE" else scores

    def are_cast(self, reached: np.ndarray) -> np.ndarray:
        """Whether each row has a vote for each target."""
        found = np.zeros((reached.shape[1], self.targets), bool)
        found.ravel()[self._cast_at(reached)[0]] = True
        return found

    def _cast_at(self, reached: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The votes at these leaves: each one's flat position among the scores, and its number."""
        trees, rows = reached.shape
        counts, votes = self._counts.take(reached).ravel(), self._starts.take(reached).ravel()
        row_starts = np.tile(np.arange(rows) * self.targets, trees)
        if not (counts == 1).all():
            votes = (votes - (counts.cumsum() - counts)).repeat(counts) + np.arange(counts.sum())
            row_starts = row_starts.repeat(counts)
        return row_starts + self._targets.take(votes), votes
