"""Comparing results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.cli.display import shape_text

#: MNN's floor for the largest expected magnitude, without which nothing but zeros could match zeros.
LEAST_MAGNITUDE = 1e-4


@dataclass(frozen=True)
class Distance:
    """`difference` is the largest one, and `relative` is that over the largest expected magnitude."""

    difference: float
    relative: float
    problem: str | None = None

    def __str__(self) -> str:
        return self.problem or f"{self.relative:.3g} of the range (largest difference {self.difference:.3g})"


def distance(actual: np.ndarray, expected: np.ndarray) -> Distance:
    """NaN and inf count as equal where both have the same."""
    if actual.shape != expected.shape:
        return Distance(np.inf, np.inf, f"shape {shape_text(actual.shape)} against {shape_text(expected.shape)}")
    if not (is_numeric(actual) and is_numeric(expected)):
        same = np.array_equal(actual.astype(str), expected.astype(str))
        return Distance(0, 0) if same else Distance(np.inf, np.inf, "the strings differ")
    ours, theirs = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return Distance(np.inf, np.inf, "NaN or inf on one side only")
    difference = float(np.abs(ours[finite] - theirs[finite]).max(initial=0))
    return Distance(difference, difference / float(np.abs(theirs[finite]).max(initial=LEAST_MAGNITUDE)))


def is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind not in "OSU"


def plain_arrays(outputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Arrays alone. The members of a sequence or a map are named `output/0`, and an absent optional is left out."""
    arrays: dict[str, np.ndarray] = {}
    for name, value in outputs.items():
        if isinstance(value, list | dict):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            arrays |= plain_arrays({f"{name}/{key}": member for key, member in members})
        elif value is not None:
            arrays[name] = np.asarray(value)
    return arrays
