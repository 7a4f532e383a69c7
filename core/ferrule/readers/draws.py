"""Where a random operator's numbers come from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.graph.series import Series
from ferrule.ops.builder import current
from ferrule.readers.memo import Memo

#: Gives the generator for one draw.
DrawSource = Callable[[], Any]


def source_of(memo: Memo, seed: Any, seeded: Callable[[Any], Any] | None = None) -> DrawSource:
    """A seed starts one series, which all traces of the node share.

    With a seed of None each draw has a new generator, so that forked processes do not repeat each other.
    """
    if seed is None:
        return np.random.default_rng
    return current().series.setdefault(memo.place, Series(seeded or np.random.default_rng, seed))


def source_of_pair(memo: Memo, seeds: Sequence[int]) -> DrawSource:
    """TensorFlow's two seeds, where zeros ask for different numbers in every session."""
    return source_of(memo, [seed % 2**64 for seed in seeds] if any(seeds) else None)
