"""Walks all the trees of an ensemble, for many rows at once, one level at a time.

Every kind of test is first turned into one, `key > limit`, on integers that are in the order of the floats. So a level
costs four gathers and a comparison, whatever the model's mix of tests and its rules for missing values.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from ferrule import ops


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


def _keys(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats. Neighbours differ by 1, and NaN is the lowest, well below -inf."""
    bits = values.view(f"i{values.itemsize}")
    lowest = np.iinfo(bits.dtype).min
    return np.where(np.isnan(values), lowest, np.where(bits < 0, lowest - bits, bits))


def _comparisons(branches: Branches) -> _Steps:
    """One step for each branch, which is right for those that compare by order."""
    modes, swapped = branches.modes, branches.missing_is_true
    # A branch that a missing value passes is its opposite, with the children swapped.
    is_negated = (modes <= Mode.LT) != swapped
    is_inclusive = ((modes == Mode.LEQ) | (modes == Mode.GTE)) != swapped
    limits = _keys(np.where(is_negated, -branches.thresholds, branches.thresholds)) - is_inclusive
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
    owners, keys = np.unique(np.stack([owners[is_number], _keys(members[is_number])]), axis=1)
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
    """A place in it is twice a step's number, so that adding a test's outcome finds the next. Leaves come first."""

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
            return 2 * np.where(targets < 0, ~targets, targets + leaves).astype(np.intp)

        def by_place(values: np.ndarray) -> np.ndarray:
            return np.concatenate([np.zeros(leaves, values.dtype), values]).repeat(2)

        self.trees = len(branches.roots)
        self.features = int(branches.features.max(initial=-1)) + 1
        self._dtype = branches.thresholds.dtype
        # Only the features that are tested become columns, once for each sign.
        used, ranks = np.unique(steps.features, return_inverse=True)
        signed, columns = np.unique(2 * ranks + steps.is_negated, return_inverse=True)
        self._sources = used[signed // 2].astype(np.intp)
        self._signs = np.where(signed % 2, -1, 1).astype(self._dtype)
        self._columns, self._limits = by_place(columns), by_place(steps.limits)
        staying = np.arange(0, 2 * leaves, 2).repeat(2)
        self._next = np.concatenate([staying, places(np.stack([steps.below, steps.above], 1).ravel())])
        self._roots = places(branches.roots)
        self._first_branch = 2 * leaves

    def leaves(self, rows: np.ndarray) -> np.ndarray:
        """The leaf that each row reaches in each tree, as [trees, rows]."""
        keys = _keys(rows.take(self._sources, 1).astype(self._dtype, copy=False) * self._signs)
        places = self._roots.repeat(len(rows))
        starts = np.tile(np.arange(len(rows)) * keys.shape[1], self.trees)
        return self._walk(places, starts, keys.ravel()).reshape(self.trees, len(rows)) >> 1

    def _walk(self, places: np.ndarray, starts: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """`starts` has the position in `keys` of each walker's row."""
        while True:
            is_walking = places >= self._first_branch
            walking = np.count_nonzero(is_walking)
            if not walking:
                return places
            if 2 * walking < len(places):  # in a lopsided tree most arrive early
                chosen = np.flatnonzero(is_walking)
                places[chosen] = self._walk(places[chosen], starts[chosen], keys)
                return places
            positions = self._columns.take(places)
            positions += starts
            places += keys.take(positions) > self._limits.take(places)
            places = self._next.take(places)
