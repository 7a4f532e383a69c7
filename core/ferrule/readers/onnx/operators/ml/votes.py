"""The weights at an ensemble's leaves, in the form that the kind `forest` combines."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT64
from ferrule.kinds.attributes import ForestOp
from ferrule.kinds.forest import FOLDS, votes_at

#: In the order of `TreeEnsemble`'s numbers for them.
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")

_OPS: dict[str, ForestOp] = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}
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
        self.op, self._is_average = _OPS[aggregate], aggregate == "AVERAGE"
        self.is_plain_sum = aggregate == "SUM"
        order = leaves.argsort(kind="stable")
        self._voted = targets[order].astype(INT64)
        self._starts = np.append(0, np.bincount(leaves, minlength=leaf_count).cumsum()).astype(INT64)
        #: The kind's inputs from `weights` on.
        self.inputs = [weights[order], self._starts, self._voted]
        if leaf_count * self.targets <= _MOST_CELLS_PER_VOTE * len(weights):
            fold, blank = FOLDS[self.op]
            self.inputs = [np.full(shape, blank, weights.dtype)]
            fold.at(self.inputs[0].ravel(), leaves * self.targets + targets, weights)

    def finished(self, scores: np.ndarray, trees: int) -> np.ndarray:
        """From what the kind gives. A target with no vote has 0."""
        if self.op != "sum":
            return np.where(np.isnan(scores), 0, scores)
        return scores / max(trees, 1) if self._is_average else scores

    def are_cast(self, reached: np.ndarray) -> np.ndarray:
        """Whether each row has a vote for each target, from the leaves as [trees, rows]."""
        found = np.zeros((reached.shape[1], self.targets), bool)
        found.ravel()[votes_at(reached, self._starts, self._voted, self.targets)[0]] = True
        return found
