"""What a benchmark run finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmarks.engines import FERRULE, FORMATS

#: Figures that are not an engine's.
PLANNING = "planning"
ONE_CALLER = "ferrule, one caller"
SECOND_ARENA = "the second arena"
COLD_EXIT = "exit after cold"


@dataclass(frozen=True)
class Figure:
    """A median. `spread` is half the distance between the quartiles, as a share of it."""

    median: float
    spread: float
    samples: int

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray, scale: float = 1) -> Figure:
        low, median, high = map(float, np.percentile(values, [25, 50, 75]))
        return cls(median * scale, (high - low) / 2 / abs(median) if median else 0, len(values))


@dataclass
class Row:
    """One model at one thread count. `notes` says why an engine has no figure, or how far its outputs are off."""

    table: str
    model: str
    threads: int
    home: str | None = None
    flops: int | None = None
    figures: dict[str, Figure] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def best_peer(self) -> str | None:
        return min(filter(self.figures.__contains__, FORMATS), key=lambda name: self.figures[name].median, default=None)

    def ratio(self, peer: str | None = None, ours: str = FERRULE) -> float | None:
        """A peer's figure over Ferrule's, so above 1 is better. The best peer's, unless one is named."""
        theirs, figure = self.figures.get(peer or self.best_peer or ""), self.figures.get(ours)
        return theirs.median / figure.median if theirs and figure and figure.median else None
