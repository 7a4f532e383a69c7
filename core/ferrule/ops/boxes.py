"""Non-maximum suppression, in numpy, for `host` nodes."""

from __future__ import annotations

import numpy as np


def overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union. A box is two opposite corners, (y, x, y, x), and one without area overlaps nothing."""
    low, high = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
    lows, highs = np.minimum(others[:, :2], others[:, 2:]), np.maximum(others[:, :2], others[:, 2:])
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(1)
    union = (high - low).prod() + (highs - lows).prod(1) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def suppress(boxes: np.ndarray, scores: np.ndarray, eligible: np.ndarray, most: int, max_overlap: float) -> np.ndarray:
    """The indices of the `most` best eligible boxes that overlap no better one by more than `max_overlap`."""
    left = np.flatnonzero(eligible)
    left = left[np.argsort(-scores[left], kind="stable")]
    chosen: list[int] = []
    while len(left) and len(chosen) < most:
        best, left = left[0], left[1:]
        chosen.append(best)
        left = left[~(overlaps(boxes[best], boxes[left]) > max_overlap)]
    return np.array(chosen, np.int64)


def padded(array: np.ndarray, length: int, dtype: np.dtype) -> np.ndarray:
    """Filled up with rows of zeros, for operators whose results have a fixed size."""
    rows = np.zeros((length, *array.shape[1:]), dtype)
    rows[: len(array)] = array
    return rows
