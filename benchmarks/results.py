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

    def ratio(self, peer: str | None = None, ours: str = FERRULE) -> float | None:
        """A peer's figure over Ferrule's, so above 1 is better. The best peer's, unless one is named."""
        others = [self.figures[name].median for name in ([peer] if peer else FORMATS) if name in self.figures]
        figure = self.figures.get(ours)
        return min(others) / figure.median if others and figure and figure.median else None
