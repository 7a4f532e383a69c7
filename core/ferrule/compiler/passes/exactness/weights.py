"""Tells trained constants from those that someone chose. A sample settles nearly all, so few are read whole."""

from __future__ import annotations

import numpy as np

#: A round number is a whole number of these parts.
_PARTS = 256
_SAMPLED_NUMBERS = 32
_FEW_MAGNITUDES = 4
#: An output with fewer weights than this may have equal ones by chance.
_LONG_COLUMN = 16
#: Below this, a constant is an epsilon and no offset.
_LEAST_OFFSET = 1e-4


def _sample(data: np.ndarray) -> list[float]:
    """As a list, because numpy takes longer to start than Python takes for so few."""
    step = data.size // _SAMPLED_NUMBERS | 1  # an even step could stay in one column
    return data.flat[::step].tolist()


def _looks_round(sample: list[float]) -> bool:
    return all(number * _PARTS % 1 == 0 for number in sample)


def is_round(data: np.ndarray) -> bool:
    """Whether the numbers are integers or simple binary fractions, which add up without rounding."""
    return _looks_round(_sample(data)) and not np.fmod(data, 1 / _PARTS).any()


def _has_few_magnitudes(data: np.ndarray) -> bool:
    rest = np.abs(data)
    for _ in range(_FEW_MAGNITUDES):
        rest = rest[rest != rest.flat[0]]
        if not rest.size:
            return True
    return False


def _has_counting_column(weights: np.ndarray) -> bool:
    """Whether one output among trained ones adds up all that it sees."""
    if weights.size < _LONG_COLUMN * weights.shape[-1]:
        return False
    window = weights.ndim - 2
    first, last = weights[(0,) * window], weights[(-1,) * window]
    candidates = np.flatnonzero((first[0] == last[-1]) & (first[-1] == first[len(first) // 2]))
    return any(first[0, column] and _has_few_magnitudes(weights[..., column]) for column in candidates)


def is_handmade(weights: np.ndarray) -> bool:
    """Whether a layer counts, blurs, selects or takes differences. The last axis of its weights is the output's."""
    if not weights.size:
        return False
    sample = _sample(weights)
    if (min(sample) >= 0 and weights.min() >= 0) or (max(sample) <= 0 and weights.max() <= 0):
        return True
    if len({*map(abs, sample)}) <= _FEW_MAGNITUDES and _has_few_magnitudes(weights):
        return True
    return (_looks_round(sample) and is_round(weights)) or _has_counting_column(weights)


def is_trained_offset(data: np.ndarray) -> bool:
    """Whether adding this constant moves every channel off zero, and off any number that a model tests for."""
    if data.size < 2:
        return False
    sample = _sample(data)
    if len({*sample}) == 1 or max(map(abs, sample)) < _LEAST_OFFSET or _looks_round(sample):
        return False
    is_vector = data.size == max(data.shape)  # a table may be too large to read whole
    return np.count_nonzero(data) == data.size if is_vector else all(sample)


def only_counts(steps: np.ndarray) -> bool:
    """Whether quantised weights have at most two values, as ones and zeros have."""
    return 0 < len({*_sample(steps)}) <= 2 and bool(np.isin(steps, (steps.min(), steps.max())).all())
