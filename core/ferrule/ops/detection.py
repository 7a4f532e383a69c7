"""The last step of an SSD detector, which TFLite and MNN have as one operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.graph.dtypes import FLOAT32
from ferrule.kinds.base import check, check_sizes
from ferrule.ops.arithmetic import exp
from ferrule.ops.boxes import suppress, zero_filled
from ferrule.ops.host import host
from ferrule.ops.movement import concat
from ferrule.ops.tensor import Tensor, tensor

Detections = tuple[np.ndarray, np.ndarray, np.ndarray]  # the box, class and score of each


@dataclass(frozen=True)
class Detector:
    """`scales` divide a box's y, x, height and width. With `by_class`, a box suppresses only those of its class."""

    most: int
    most_per_class: int
    classes: int
    classes_per_box: int
    by_class: bool
    min_score: float
    max_overlap: float
    scales: Sequence[float]

    def detect(self, codes: Tensor, scores: Tensor, anchors: Tensor) -> list[Tensor]:
        """The boxes, their classes and their scores, each filled up with zeros, and how many there are."""
        fits = codes.ndim == scores.ndim == 3 and codes.shape[:2] == scores.shape[:2] == (1, *anchors.shape[:1])
        check_sizes(fits, "boxes {} and scores {} are not one row for each anchor", codes.shape, scores.shape)
        check(scores.shape[2] - self.classes in (0, 1), "scores {} are not for {} classes", scores.shape, self.classes)
        check(1 <= self.classes_per_box <= self.classes, "it cannot give {} classes for a box", self.classes_per_box)
        check(self.most >= 0 and len(self.scales) == 4, "its limit or its scales are damaged")
        length = self.most * self.classes_per_box

        def choose(boxes: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
            scores = scores[0, :, -self.classes :]  # without the background
            found = self._by_class(boxes, scores) if self.by_class else self._by_box(boxes, scores)
            count = len(found[0]) // (1 if self.by_class else self.classes_per_box)
            return [*(zero_filled(array, length, FLOAT32)[None] for array in found), np.array([count], FLOAT32)]

        results = [(FLOAT32, shape) for shape in ((1, length, 4), (1, length), (1, length), (1,))]
        return host(choose, [self._corners(codes[0], anchors), scores], results)

    def _corners(self, codes: Tensor, anchors: Tensor) -> Tensor:
        """From each box's centre and size relative to its anchor."""
        scaled = codes[:, :4] / tensor(list(self.scales), FLOAT32)
        centres = scaled[:, :2] * anchors[:, 2:] + anchors[:, :2]
        halves = exp(scaled[:, 2:]) * (anchors[:, 2:] * 0.5)
        return concat([centres - halves, centres + halves], 1)

    def _by_class(self, boxes: np.ndarray, scores: np.ndarray) -> Detections:
        rows = classes = np.empty(0, np.int64)
        most, needed = min(self.most_per_class, self.most), self.min_score
        for label, (column, peak) in enumerate(zip(scores.T, np.fmax.reduce(scores, 0))):
            if peak >= needed:
                found = suppress(boxes, column, column >= needed, most, self.max_overlap)
                rows, classes = np.append(rows, found), np.append(classes, np.full(len(found), label))
                best = np.argsort(-scores[rows, classes], kind="stable")[: self.most]
                rows, classes = rows[best], classes[best]
                if 0 < len(rows) == self.most:  # a box of a later class has to beat the worst of these
                    needed = scores[rows[-1], classes[-1]]
        return boxes[rows], classes, scores[rows, classes]

    def _by_box(self, boxes: np.ndarray, scores: np.ndarray) -> Detections:
        best = scores.max(1)
        rows = suppress(boxes, best, best >= self.min_score, self.most, self.max_overlap)
        classes = np.argsort(-scores[rows], 1, kind="stable")[:, : self.classes_per_box].ravel()
        rows = rows.repeat(self.classes_per_box)
        return boxes[rows], classes, scores[rows, classes]
