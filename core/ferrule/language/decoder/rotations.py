"""The frequencies of rotary embeddings, with the ways in which models stretch them for long contexts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferrule.kinds.base import check


@dataclass(frozen=True, eq=False)
class Rotation:
    #: The angle by which each pair of channels turns from one position to the next.
    frequencies: np.ndarray
    #: It multiplies the cosines and the sines.
    gain: float = 1.0
    #: The frequencies of a sequence that is longer than `longest_short`.
    long_frequencies: np.ndarray | None = None
    longest_short: int | None = None

    @classmethod
    def plain(cls, base: float, channels: int, depth: int) -> Rotation:
        """In float32, as the models were trained."""
        check(0 < channels <= depth and channels % 2 == 0, "it rotates {} of a head's {} channels", channels, depth)
        check(1 < base < 1e30, "the base of its rotary embedding cannot be {}", base)
        exponents = np.arange(0, channels, 2, dtype=np.float32) / np.float32(channels)
        return cls(1 / np.power(float(np.float32(base)), exponents, dtype=np.float64).astype(np.float32))

    def slowed(self, factors: float | Sequence[float] | np.ndarray) -> Rotation:
        divisors = np.asarray(factors, np.float64)
        pairs = len(self.frequencies)
        check(divisors.shape in ((), (pairs,)), "it has {} rotary factors for {} pairs", divisors.size, pairs)
        check(np.all((divisors > 1e-9) & (divisors < 1e30)), "its rotary factors are not all positive numbers")
        return replace(self, frequencies=self.frequencies / divisors.astype(np.float32))

    def as_llama3(self, factor: float, low: float, high: float, trained: int) -> Rotation:
        """Pairs that turn fewer than `low` times in the trained context are slowed, and those past `high` are not."""
        check(high > low, "its `high_freq_factor` must be above its `low_freq_factor`")
        turns = trained * self.frequencies.astype(np.float64) / (2 * math.pi)
        return self._blended(factor, kept=np.clip((turns - low) / (high - low), 0, 1))

    def as_yarn(self, base: float, factor: float, trained: int, fast: float, slow: float, truncates: bool) -> Rotation:
        """The same idea, but the ramp is even in the pairs' numbers."""
        pairs = len(self.frequencies)
        first, last = (
            pairs * (math.log(trained / (2 * math.pi)) - math.log(turns)) / math.log(base) for turns in (fast, slow)
        )
        if truncates:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, 2 * pairs - 1)
        ramp = np.clip((np.arange(pairs) - float(first)) / float(last - first or 0.001), 0, 1)
        return replace(self._blended(factor, kept=1 - ramp), gain=yarn_gain(factor))

    def as_longrope(self, short: Sequence[float], long: Sequence[float], trained: int, gain: float) -> Rotation:
        return Rotation(self.slowed(short).frequencies, gain, self.slowed(long).frequencies, trained)

    def _blended(self, factor: float, kept: np.ndarray) -> Rotation:
        check(1e-9 < factor < 1e30, "its rotary factor cannot be {}", factor)
        return self.slowed(1 / (kept + (1 - kept) / factor))


def yarn_gain(factor: float, strength: float = 1.0) -> float:
    return 0.1 * strength * math.log(factor) + 1 if factor > 1 else 1.0


def longrope_gain(factor: float, trained: int) -> float:
    return math.sqrt(1 + math.log(factor) / math.log(trained)) if factor > 1 and trained > 1 else 1.0
