"""Non-maximum suppression, in numpy, for `host` nodes."""

from __future__ import annotations

import numpy as np

#: Boxes are compared this many at a time, so that the search can stop before it has looked at most of them.
_BLOCK = 64


def _extents(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The low and the high corners, as [2, boxes], and the areas."""
    corners = np.ascontiguousarray(boxes.T)
    low, high = np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])
    return low, high, np.multiply(*(high - low))


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each pair's intersection over union. A box is two opposite corners, and one without area overlaps nothing."""
    (low, high, areas), (other_low, other_high, other_areas) = _extents(boxes), _extents(others)
    sides = np.minimum(high[..., None], other_high[:, None]) - np.maximum(low[..., None], other_low[:, None])
    shared = np.multiply(*np.maximum(sides, 0))
    union = areas[:, None] + other_areas - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def suppress(boxes: np.ndarray, scores: np.ndarray, eligible: np.ndarray, most: int, max_overlap: float) -> np.ndarray:
    """The indices of the `most` best eligible boxes that overlap no better one by more than `max_overlap`."""
    ranked = np.flatnonzero(eligible)
    ranked = ranked[np.argsort(-scores[ranked], kind="stable")]
    chosen: list[int] = []
    for start in range(0, len(ranked), _BLOCK):
        if len(chosen) >= most:
            break
        block = ranked[start : start + _BLOCK]
        if chosen:
            block = block[~(overlaps(boxes[chosen], boxes[block]) > max_overlap).any(0)]
        clashes = overlaps(boxes[block], boxes[block]) > max_overlap
        beaten = np.zeros(len(block), bool)
        for at, index in enumerate(block.tolist()):
            if not beaten[at] and len(chosen) < most:
                chosen.append(index)
                beaten |= clashes[at]
    return np.array(chosen, np.int64)


def suppress_by_class(
    boxes: np.ndarray, scores: np.ndarray, most: np.ndarray, overlap: np.ndarray, lowest: np.ndarray
) -> list[np.ndarray]:
    """A row of image, class and box for each box that is kept."""
    eligible = scores > lowest.item()
    chosen = [
        (image, label, box)
        for image, label in np.argwhere(eligible.any(-1))
        for box in suppress(boxes[image], scores[image, label], eligible[image, label], most.item(), overlap.item())
    ]
    return [np.array(chosen, np.int64).reshape(-1, 3)]


def zero_filled(array: np.ndarray, length: int, dtype: np.dtype) -> np.ndarray:
    """Filled up with rows of zeros, for operators whose results have a fixed size."""
    rows = np.zeros((length, *array.shape[1:]), dtype)
    rows[: len(array)] = array
    return rows
