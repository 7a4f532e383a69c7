"""Non-maximum suppression, in numpy for `host` nodes, and as the kind `suppress`."""

from __future__ import annotations

import numpy as np

from ferrule.graph.dtypes import FLOAT32, INT32, INT64
from ferrule.graph.symbolic import smaller
from ferrule.kinds.attributes import SuppressAttrs
from ferrule.kinds.base import Kind, NodeArrays, Result, Values, check, check_sizes, common_dtype
from ferrule.ops.host import host_rows
from ferrule.ops.tensor import Tensor, node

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


def _by_class(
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


class Suppress(Kind[SuppressAttrs]):
    name = "suppress"
    attrs_type = SuppressAttrs
    suits_host = True

    def results(self, inputs: Values, attrs: SuppressAttrs) -> list[Result]:
        boxes, scores, *limits = (value.shape for value in inputs)
        check(common_dtype(inputs) == FLOAT32 and limits == [(), ()], "it takes float32, and two limits of rank 0")
        fits = len(scores) == 3 and boxes == (scores[0], scores[2], 4)
        check_sizes(fits, "boxes {} do not fit scores {}", boxes, scores)
        return [(INT32, (*scores[:2], attrs.most))]

    def evaluate(self, inputs: NodeArrays, attrs: SuppressAttrs) -> NodeArrays:
        boxes, scores, overlap, lowest = inputs
        chosen, eligible = np.full((*scores.shape[:2], attrs.most), -1, INT32), scores > lowest
        for image, label in np.argwhere(eligible.any(-1)):
            kept = suppress(boxes[image], scores[image, label], eligible[image, label], attrs.most, overlap.item())
            chosen[image, label, : len(kept)] = kept
        return [chosen]


def _listed(chosen: np.ndarray) -> list[np.ndarray]:
    places = np.flatnonzero(chosen >= 0)
    images, labels, _ = np.unravel_index(places, chosen.shape)
    return [np.stack([images, labels, chosen.take(places)], 1).astype(INT64, copy=False)]


def suppress_boxes(boxes: Tensor, scores: Tensor, most: Tensor, overlap: Tensor, lowest: Tensor) -> Tensor:
    """A row of image, class and box for each box that is kept. At `most` so many are, of each class."""
    is_plain = all(x.dtype == FLOAT32 for x in (boxes, scores, overlap, lowest))
    if not is_plain or most.data is None or not most.size == overlap.size == lowest.size == 1:
        return host_rows(_by_class, [boxes, scores, most, overlap, lowest], INT64, 3)
    attrs = SuppressAttrs(most=smaller(scores.shape[2], min(max(int(most.data.item()), 0), 2**31)))
    chosen = node("suppress", [boxes, scores, overlap.reshape(()), lowest.reshape(())], attrs)
    return host_rows(_listed, [chosen], INT64, 3)


def zero_filled(array: np.ndarray, length: int, dtype: np.dtype) -> np.ndarray:
    """Filled up with rows of zeros, for operators whose results have a fixed size."""
    rows = np.zeros((length, *array.shape[1:]), dtype)
    rows[: len(array)] = array
    return rows
