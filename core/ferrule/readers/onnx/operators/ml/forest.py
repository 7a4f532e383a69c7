"""Brings the trees of an ensemble into the form that the kind `forest` walks.

Every kind of test is turned into one, `key > limit`, on integers that are in the order of the floats. So a level costs
one comparison, whatever the model's mix of tests and its rules for missing values.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT64
from ferrule.kinds.forest import ordered_keys


class Mode(IntEnum):
    """A branch's test, by `TreeEnsemble`'s numbers."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


@dataclass(frozen=True)
class Branches:
    """The inner nodes of all the trees. A child or a root is a branch's position, or `~leaf`."""

    roots: np.ndarray
    features: np.ndarray
    modes: np.ndarray
    thresholds: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    missing_is_true: np.ndarray
    #: The sets of the MEMBER branches: each value, and the position of its branch.
    members: np.ndarray
    member_owners: np.ndarray


@dataclass
class _Steps:
    """Each goes `above` if `sign * key` of its feature is past its limit, and `below` if not or if that is missing."""

    features: np.ndarray
    is_negated: np.ndarray
    limits: np.ndarray
    below: np.ndarray
    above: np.ndarray

    def extend(self, more: _Steps) -> None:
        for name, values in vars(more).items():
            setattr(self, name, np.concatenate([getattr(self, name), values]))


def _comparisons(branches: Branches) -> _Steps:
    """One step for each branch, which is right for those that compare by order."""
    modes, swapped = branches.modes, branches.missing_is_true
    # A branch that a missing value passes is its opposite, with the children swapped.
    is_negated = (modes <= Mode.LT) != swapped
    is_inclusive = ((modes == Mode.LEQ) | (modes == Mode.GTE)) != swapped
    limits = ordered_keys(np.where(is_negated, -branches.thresholds, branches.thresholds)) - is_inclusive
    ends = np.iinfo(limits.dtype)
    never = np.isnan(branches.thresholds)
    limits[never] = np.where(swapped[never], ends.min, ends.max)
    below = np.where(swapped, branches.if_true, branches.if_false)
    above = np.where(swapped, branches.if_false, branches.if_true)
    return _Steps(branches.features, is_negated, limits, below, above)


def _with_chains_as_sets(branches: Branches) -> Branches:
    """Before opset 5, a split by category is a chain of tests for equality with one true child. Make each a set."""
    count, is_equality = len(branches.modes), branches.modes == Mode.EQ
    children = np.concatenate([branches.roots, branches.if_true, branches.if_false]).astype(np.intp)
    parents = np.bincount(children[children >= 0], minlength=count)
    before = np.flatnonzero(is_equality & (branches.if_false >= 0))
    after = branches.if_false[before]
    is_link = is_equality[after] & (parents[after] == 1)
    for values in (branches.features, branches.if_true, branches.missing_is_true):
        is_link &= values[before] == values[after]
    before, after = before[is_link], after[is_link]

    heads = np.arange(count)
    heads[after] = before
    while not np.array_equal(heads[heads], heads):
        heads = heads[heads]
    is_last = is_equality.copy()
    is_last[before] = False
    if_false = branches.if_false.copy()
    if_false[heads[is_last]] = branches.if_false[is_last]
    modes = np.where(is_equality, Mode.MEMBER, branches.modes)
    modes[after] = Mode.GT  # nothing leads to these any more
    members = np.concatenate([branches.members, branches.thresholds[is_equality]])
    owners = np.concatenate([branches.member_owners, heads[is_equality]])
    return replace(branches, modes=modes, if_false=if_false, members=members, member_owners=owners)


def _add_searches(steps: _Steps, branches: Branches) -> None:
    """Turn each test for equality or membership into a binary search among the edges of its set."""
    searching = np.flatnonzero(branches.modes >= Mode.EQ)
    single = searching[branches.modes[searching] != Mode.MEMBER]
    owners = np.concatenate([single, branches.member_owners])
    members = np.concatenate([branches.thresholds[single], branches.members])
    is_number = ~np.isnan(members)
    owners, keys = np.unique(np.stack([owners[is_number], ordered_keys(members[is_number])]), axis=1)
    # A value is a member if it is past an odd number of its set's edges.
    edges = np.stack([keys - 1, keys], 1).ravel().astype(steps.limits.dtype)
    owners = owners.repeat(2)
    is_inverted = branches.modes == Mode.NEQ
    outside = np.where(is_inverted, branches.if_true, branches.if_false)
    inside = np.where(is_inverted, branches.if_false, branches.if_true)
    first = len(steps.limits)

    def entry(starts: np.ndarray, ends: np.ndarray, owner: np.ndarray) -> np.ndarray:
        """Where a search among some edges begins, or with none left where it leads."""
        outcome = np.where(starts % 2, inside[owner], outside[owner])
        return np.where(starts < ends, first + (starts + ends) // 2, outcome)

    starts, ends = owners.searchsorted(searching), owners.searchsorted(searching, "right")
    entries = entry(starts, ends, searching)
    below, above = np.empty((2, len(edges)), np.intp)
    while (is_open := starts < ends).any():
        starts, ends = starts[is_open], ends[is_open]
        middles = (starts + ends) // 2
        below[middles] = entry(starts, middles, owners[middles])
        above[middles] = entry(middles + 1, ends, owners[middles])
        starts, ends = np.concatenate([starts, middles + 1]), np.concatenate([middles, ends])
    steps.extend(_Steps(branches.features[owners], np.zeros(len(edges), bool), edges, below, above))

    # The branch's own step sorts out the missing values. NaN differs from everything, as in onnxruntime.
    missing = np.where(branches.missing_is_true, branches.if_true, outside)[searching]
    steps.is_negated[searching] = False
    steps.limits[searching] = np.iinfo(steps.limits.dtype).min
    steps.below[searching], steps.above[searching] = missing, entries
    # It is spared where the search takes them to the same place.
    is_spared = (missing == outside[searching]) & (entries >= first)
    for values in (steps.limits, steps.below, steps.above):
        values[searching[is_spared]] = values[entries[is_spared]]


def _check_for_cycles(children: np.ndarray) -> None:
    """Take away the branches that nothing leads to, until none are left. Trees may share branches."""
    parents = np.bincount(children[children >= 0], minlength=len(children))
    free = np.flatnonzero(parents == 0)
    while free.size:
        reached = children[free]
        reached, times = np.unique(reached[reached >= 0], return_counts=True)
        parents[reached] -= times
        free = reached[parents[reached] == 0]
    ops.check(not parents.any(), "one of its trees has a cycle")


class Forest:
    """`columns`, `steps` and `roots` are the kind's inputs of those names, for rows of `dtype`."""

    def __init__(self, branches: Branches, leaves: int) -> None:
        children = np.stack([branches.if_false, branches.if_true], 1)
        for targets in (children, branches.roots):
            is_inside = (-leaves <= targets) & (targets < len(children))
            ops.check(is_inside.all(), "one of its trees leads to a node that it does not have")
        ops.check((branches.features >= 0).all(), "one of its trees tests a negative feature")
        _check_for_cycles(children.astype(np.intp))
        has_sets = (branches.modes >= Mode.EQ).any()
        if has_sets:
            branches = _with_chains_as_sets(branches)
        steps = _comparisons(branches)
        if has_sets:
            _add_searches(steps, branches)

        def places(targets: np.ndarray) -> np.ndarray:
            return np.where(targets < 0, ~targets, targets + leaves)

        self.features = int(branches.features.max(initial=-1)) + 1
        self.dtype = branches.thresholds.dtype
        # Only the features that are tested become columns, once for each sign.
        used, ranks = np.unique(steps.features, return_inverse=True)
        signed, columns = np.unique(2 * ranks + steps.is_negated, return_inverse=True)
        self.columns = (2 * used[signed // 2] + signed % 2).astype(INT64)
        self.steps = np.zeros((leaves + len(columns), 4), steps.limits.dtype)
        self.steps[:leaves, 2:] = np.arange(leaves)[:, None]
        self.steps[leaves:] = np.stack([columns, steps.limits, places(steps.below), places(steps.above)], 1)
        self.roots = places(branches.roots).astype(INT64)
        self.leaves = leaves
