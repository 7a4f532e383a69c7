"""Tree ensembles: both ways in which a file lists their nodes, and what their scores become."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT64, is_float
from ferrule.kinds.attributes import ForestAttrs
from ferrule.kinds.forest import reached_leaves
from ferrule.ops import Tensor
from ferrule.readers.onnx.operators.ml import common
from ferrule.readers.onnx.operators.ml.forest import Branches, Forest, Mode
from ferrule.readers.onnx.operators.ml.votes import AGGREGATES, Votes
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator

_LEAF = -1
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{mode.name}": mode.value for mode in Mode if mode != Mode.MEMBER}


@dataclass(frozen=True)
class _Ensemble:
    forest: Forest
    votes: Votes

    def rows_of(self, x: Tensor) -> Tensor:
        rows, needed = common.as_rows(x), self.forest.features
        ops.check_sizes(rows.shape[1] >= needed, "it takes {} features, not {}", needed, rows.shape[1])
        return rows

    def totals(self, rows: Tensor) -> Tensor:
        """The votes for each target, combined."""
        forest, votes = self.forest, self.votes
        constants = map(ops.tensor, (forest.columns, forest.steps, forest.roots, *votes.inputs))
        attrs = ForestAttrs(op=votes.op, targets=votes.targets)
        return ops.node("forest", [rows.astype(forest.dtype), *constants], attrs)

    def regress(self, x: Tensor, base: np.ndarray, transform: str, dtype: np.dtype) -> Tensor:
        totals, votes, trees = self.totals(self.rows_of(x)), self.votes, len(self.forest.roots)
        if votes.is_plain_sum and transform == "NONE":
            wide = np.result_type(totals.dtype, base)
            return (totals.astype(wide) + ops.tensor(base.astype(wide)) if base.size else totals).astype(dtype)

        def score(array: np.ndarray) -> np.ndarray:
            scores = votes.finished(array, trees)
            return common.transformed(scores + base if base.size else scores, transform)

        return common.regressor(score, totals, votes.targets, dtype)

    def are_voted_for(self, rows: np.ndarray) -> np.ndarray:
        forest, votes = self.forest, self.votes
        trees = forest.columns, forest.steps, forest.roots, forest.leaves
        blocks = reached_leaves(rows.astype(forest.dtype), *trees, votes.inputs[0].size)
        return np.vstack([*map(votes.are_cast, blocks)])


def _columns(prefix: str, **columns: Any) -> list[np.ndarray]:
    """Parallel attributes as arrays. Those that are not arrays yet hold integers."""
    lengths = {f"{prefix}_{name}": len(values) for name, values in columns.items()}
    ops.check(len({*lengths.values()}) == 1, "its lists differ in length: {}", lengths)
    return [values if isinstance(values, np.ndarray) else np.array(values, INT64) for values in columns.values()]


def _reals(listed: Sequence[float], tensor: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    """An attribute that comes as a list or as a tensor, in the wider of its own type and `dtype`."""
    if tensor is None or not tensor.size:
        return np.array(listed, dtype)
    ops.check(tensor.dtype.kind == "f", "its thresholds, weights and base values must be floats, not {}", tensor.dtype)
    return tensor.ravel().astype(np.promote_types(tensor.dtype, dtype))


def _distinct(ids: np.ndarray) -> np.ndarray:
    # With no more to return, `unique` imports numpy.ma, which takes as long as loading a small forest.
    return np.unique(ids, return_counts=True)[0]


class _Numbering:
    """Finds a node's position in the lists from the ids of its tree and of itself."""

    def __init__(self, trees: np.ndarray, nodes: np.ndarray) -> None:
        self._trees, self._nodes = trees, nodes
        self._tree_ids, self._node_ids = _distinct(trees), _distinct(nodes)
        self._codes, self._positions = np.unique(self._code(trees, nodes), return_index=True)
        ops.check(len(self._codes) == len(nodes), "two nodes of one tree have the same id")

    def _code(self, trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return self._tree_ids.searchsorted(trees) * len(self._node_ids) + self._node_ids.searchsorted(nodes)

    def find(self, trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        found = self._positions.take(self._codes.searchsorted(self._code(trees, nodes)), mode="clip")
        is_right = (self._trees[found] == trees) & (self._nodes[found] == nodes)
        ops.check(is_right.all(), "it names a node that its tree does not have")
        return found


def _listed_ensemble(
    dtype: np.dtype,
    votes: Sequence[np.ndarray],
    targets: int,
    aggregate: str,
    *,
    nodes_treeids: Sequence[int] = (),
    nodes_nodeids: Sequence[int] = (),
    nodes_modes: Sequence[str] = (),
    nodes_featureids: Sequence[int] = (),
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: np.ndarray | None = None,
    nodes_truenodeids: Sequence[int] = (),
    nodes_falsenodeids: Sequence[int] = (),
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Sequence[float] = (),
    nodes_hitrates_as_tensor: np.ndarray | None = None,
) -> _Ensemble:
    """From before opset 5, where branches and leaves are in one list. `votes` has trees, nodes, targets and weights."""
    ops.check(nodes_modes, "it has no nodes")
    for mode in set(nodes_modes):
        common.check_choice("mode of a node", mode, list(_MODES))
    trees, nodes, modes, features, thresholds, if_true, if_false, missing_is_true = _columns(
        "nodes",
        treeids=nodes_treeids,
        nodeids=nodes_nodeids,
        modes=[*map(_MODES.get, nodes_modes)],
        featureids=nodes_featureids,
        values=_reals(nodes_values, nodes_values_as_tensor, dtype),
        truenodeids=nodes_truenodeids,
        falsenodeids=nodes_falsenodeids,
        missing_value_tracks_true=nodes_missing_value_tracks_true or np.zeros(len(nodes_modes), bool),
    )
    numbering, is_leaf = _Numbering(trees, nodes), modes == _LEAF
    inner = np.flatnonzero(~is_leaf)
    renumbered = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1)
    if_true, if_false = (numbering.find(trees[inner], children[inner]) for children in (if_true, if_false))
    # A tree's root is the first of its nodes that is no other's child.
    orphans = np.flatnonzero(np.bincount(np.concatenate([if_true, if_false]), minlength=len(nodes)) == 0)
    roots = np.sort(orphans[np.unique(trees[orphans], return_index=True)[1]])
    branches = Branches(
        roots=renumbered[roots],
        features=features[inner],
        modes=modes[inner],
        thresholds=thresholds[inner],
        if_true=renumbered[if_true],
        if_false=renumbered[if_false],
        missing_is_true=missing_is_true[inner] != 0,
        members=thresholds[:0],
        member_owners=inner[:0],
    )
    vote_trees, vote_nodes, vote_targets, weights = votes
    voters = renumbered[numbering.find(vote_trees, vote_nodes)]
    at_leaf, leaves = voters < 0, len(nodes) - len(inner)
    return _Ensemble(
        Forest(branches, leaves),
        Votes(~voters[at_leaf], vote_targets[at_leaf], weights[at_leaf], (leaves, targets), aggregate),
    )


@operator("ai.onnx.ml.TreeEnsembleRegressor", forwards_to=_listed_ensemble)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    node: OnnxNode,
    n_targets: int | None = None,
    target_treeids: Sequence[int] = (),
    target_nodeids: Sequence[int] = (),
    target_ids: Sequence[int] = (),
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: np.ndarray | None = None,
    aggregate_function: str = "SUM",
    base_values: Sequence[float] = (),
    base_values_as_tensor: np.ndarray | None = None,
    post_transform: str = "NONE",
    **nodes: Any,
) -> Tensor:
    common.check_choice("aggregate_function", aggregate_function, AGGREGATES)
    common.check_choice("post_transform", post_transform, common.TRANSFORMS)
    dtype, targets = common.working_type(x), _count_targets(n_targets, target_ids)
    base = _reals(base_values, base_values_as_tensor, dtype)
    ops.check(base.size in (0, 1, targets), "it has {} base values for {} targets", base.size, targets)

    def build() -> _Ensemble:
        weights = _reals(target_weights, target_weights_as_tensor, dtype)
        votes = _columns("target", treeids=target_treeids, nodeids=target_nodeids, ids=target_ids, weights=weights)
        return _listed_ensemble(dtype, votes, targets, aggregate_function, **nodes)

    return node.memo.keep(dtype, build).regress(x, base, post_transform, FLOAT32)


def _count_targets(declared: int | None, voted_for: Sequence[int]) -> int:
    count = max(voted_for, default=0) + 1 if declared is None else declared
    ops.check(0 < count <= ops.limits().tensor_bytes, "it cannot have {} targets", count)
    return count


@operator("ai.onnx.ml.TreeEnsembleClassifier", forwards_to=_listed_ensemble)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    node: OnnxNode,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    class_treeids: Sequence[int] = (),
    class_nodeids: Sequence[int] = (),
    class_ids: Sequence[int] = (),
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: np.ndarray | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: np.ndarray | None = None,
    post_transform: str = "NONE",
    **nodes: Any,
) -> tuple[Tensor, ...]:
    common.check_choice("post_transform", post_transform, common.TRANSFORMS)
    dtype, labels = common.working_type(x), common.labels_of(classlabels_int64s, classlabels_strings)
    weights = _reals(class_weights, class_weights_as_tensor, dtype)
    base = _reals(base_values, base_values_as_tensor, dtype)
    ops.check(base.size <= len(labels), "it has {} base values for {} classes", base.size, len(labels))
    has_base = np.arange(len(labels)) < base.size
    base = np.pad(base, (0, len(labels) - base.size))

    def build() -> _Ensemble:
        votes = _columns("class", treeids=class_treeids, nodeids=class_nodeids, ids=class_ids, weights=weights)
        return _listed_ensemble(dtype, votes, len(labels), "SUM", **nodes)

    ensemble = node.memo.keep(dtype, build)

    def by_top_score(rows: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = totals + base
        winners = scores.argmax(1)
        # The 0 of a class that has no vote does not beat a negative score.
        doubtful = np.flatnonzero(scores.max(1) == 0)
        if doubtful.size:
            counts = ensemble.are_voted_for(rows[doubtful]) | has_base
            winners[doubtful] = np.where(counts, scores[doubtful], -np.inf).argmax(1)
        return winners, common.transformed(scores, post_transform)

    # Exporters give two classes one score, the second's, and mostly list it under the first.
    voted_for = set(class_ids)
    are_chances = bool((weights >= 0).all()) and post_transform != "LOGISTIC"

    def by_one_score(rows: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = totals + base
        winners = scores[:, max(voted_for)] > (0.5 if are_chances else 0)
        if voted_for == {1}:
            return winners, common.transformed(scores, post_transform)
        return winners, common.two_columns(scores[:, :1], post_transform, are_chances=are_chances)

    has_one_score = len(labels) == 2 and len(voted_for) == 1
    classify, rows = by_one_score if has_one_score else by_top_score, ensemble.rows_of(x)
    return common.classifier(classify, rows, labels, len(labels), ensemble.totals(rows))


def _sets(values: np.ndarray, modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of the sets, and the branch of each. A NaN ends each set, but may be left off the last."""
    owners, is_end = np.flatnonzero(modes == Mode.MEMBER), np.isnan(values)
    numbers = is_end.cumsum()[~is_end]
    count = is_end.sum() + (values.size > 0 and not is_end[-1])
    fits = count >= len(owners) and (numbers < len(owners)).all()
    ops.check(fits, "its membership_values hold {} sets for {} nodes", count, len(owners))
    return values[~is_end], owners[numbers]


@operator("ai.onnx.ml.TreeEnsemble")
def tree_ensemble(
    x: Tensor,
    *,
    node: OnnxNode,
    tree_roots: Sequence[int],
    nodes_modes: np.ndarray,
    nodes_featureids: Sequence[int],
    nodes_splits: np.ndarray,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: np.ndarray,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: np.ndarray | None = None,
    membership_values: np.ndarray | None = None,
    n_targets: int | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Tensor:
    common.check_choice("aggregate_function", aggregate_function, range(len(AGGREGATES)))
    common.check_choice("post_transform", post_transform, range(len(common.TRANSFORMS)))
    ops.check(is_float(x.dtype), "it takes floats, not {}", x.dtype)
    dtype, targets = common.working_type(x), _count_targets(n_targets, leaf_targetids)

    def build() -> _Ensemble:
        modes, features, thresholds, if_true, true_is_leaf, if_false, false_is_leaf, missing_is_true = _columns(
            "nodes",
            modes=nodes_modes.ravel(),
            featureids=nodes_featureids,
            splits=_reals((), nodes_splits, dtype),
            truenodeids=nodes_truenodeids,
            trueleafs=nodes_trueleafs,
            falsenodeids=nodes_falsenodeids,
            falseleafs=nodes_falseleafs,
            missing_value_tracks_true=nodes_missing_value_tracks_true or np.zeros(nodes_modes.size, bool),
        )
        is_known = modes.dtype.kind in "iu" and np.isin(modes, list(Mode)).all()
        ops.check(is_known, "its nodes_modes are not all integers from 0 to {}", len(Mode) - 1)
        roots = np.array(tree_roots, INT64)
        ops.check(all((ids >= 0).all() for ids in (roots, if_true, if_false)), "it names a node by a negative number")
        members, owners = _sets(_reals((), membership_values, dtype).astype(thresholds.dtype), modes)
        branches = Branches(
            roots=roots,
            features=features,
            modes=modes,
            thresholds=thresholds,
            if_true=np.where(true_is_leaf, ~if_true, if_true),
            if_false=np.where(false_is_leaf, ~if_false, if_false),
            missing_is_true=missing_is_true != 0,
            members=members,
            member_owners=owners,
        )
        voted_for, weights = _columns("leaf", targetids=leaf_targetids, weights=_reals((), leaf_weights, dtype))
        leaves = len(weights)
        votes = Votes(np.arange(leaves), voted_for, weights, (leaves, targets), AGGREGATES[aggregate_function])
        return _Ensemble(Forest(branches, leaves), votes)

    return node.memo.keep(dtype, build).regress(x, np.empty(0, dtype), common.TRANSFORMS[post_transform], x.dtype)
