"""The anchors and the last step of SSD detectors."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.errors import UnsupportedOperator
from ferrule.graph.dtypes import FLOAT32
from ferrule.ops import Tensor, check, check_sizes
from ferrule.ops.anchors import anchor_sizes, moved_anchors, prior_boxes
from ferrule.ops.boxes import suppress
from ferrule.ops.detection import Detector
from ferrule.readers.tnn.call import Call, operator

_CENTER_AND_SIZE = 2


@operator("PriorBox")
def _prior_box(call: Call) -> Tensor:
    """The converter has added the flipped ratios. TNN drops the fractions of sizes and steps."""
    options = call.options
    small, large = (np.trunc(options.counted_numbers()).tolist() for _ in range(2))
    is_clipped, _ = options.integers(2)
    variances, ratios = options.counted_numbers(), options.counted_numbers()
    width, height = options.integers(2)
    steps = np.trunc([options.number(), options.number()]).tolist()
    image = (height, width) if height and width else ops.with_rank(call[1], 4).shape[2:]
    sizes = anchor_sizes(small, large, [ratio for ratio in ratios if not math.isclose(ratio, 1, abs_tol=1e-6)])
    cells, steps = ops.with_rank(call[0], 4).shape[2:], steps if all(steps) else [0, 0]
    return prior_boxes(cells, image, sizes, steps, options.number(), variances, is_clipped=is_clipped == 1)


@dataclass(frozen=True)
class _Choice:
    """A negative limit is none."""

    background: int
    most: int
    min_score: float
    max_overlap: float
    most_candidates: int

    def of_image(self, boxes: np.ndarray, scores: np.ndarray) -> list[tuple[float, ...]]:
        """The class, the score and the corners of the best boxes, by class and then by score."""
        found = []
        for label, column in enumerate(scores.T):
            if label != self.background:
                rows = np.flatnonzero(column > self.min_score)
                rows = rows[np.argsort(-column[rows], kind="stable")][: _limit(self.most_candidates)]
                kept = suppress(boxes[rows], column[rows], np.ones(len(rows), bool), len(rows), self.max_overlap)
                found += [(label, column[row], *boxes[row]) for row in rows[kept]]
        best = sorted(found, key=lambda row: -row[1])[: _limit(self.most)]
        return sorted(best, key=lambda row: row[0])


def _limit(most: int) -> int | None:
    return None if most < 0 else most


@operator("DetectionOutput")
def _detection_output(call: Call) -> Tensor:
    """A row of image, class, score and corners for each box. If there is none, each image gets a row of -1."""
    options = call.options
    classes, shares_boxes, background, has_variances, code, most = options.integers(6)
    choice = _Choice(background, most, options.number(), options.number(), options.integer())
    if not shares_boxes or code != _CENTER_AND_SIZE or 0 < options.number(1) < 1 or call.has(3):
        raise UnsupportedOperator(
            "Ferrule has SSD's form: one stage, shared boxes by centre and size, and a fixed overlap"
        )
    check(classes > 0, "it has {} classes", classes)
    check_sizes(call[2].size % 8 == 0, "{} are not anchors and their variances", call[2].shape)
    anchors, variances = ops.split(call[2].reshape([-1, 4]), 2, 0)
    batch, count = ops.with_axes(call[0], 1).shape[0], anchors.shape[0]
    codes = call[0].reshape([batch, count, 4])
    boxes = moved_anchors(anchors, codes if has_variances else codes * variances)

    def choose(boxes: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
        rows = [(image, *row) for image, each in enumerate(zip(boxes, scores)) for row in choice.of_image(*each)]
        return [np.array(rows or [(image, *[-1] * 6) for image in range(len(boxes))], FLOAT32).reshape(-1, 7)]

    (rows,) = ops.host(choose, [boxes, call[1].reshape([batch, count, classes])])
    return rows.reshape([1, 1, rows.shape[0], 7])


@operator("DetectionPostProcess")
def _detection_postprocess(call: Call) -> list[Tensor]:
    """TFLite's. The converter has put its inputs' channels first, and gives every result four axes."""
    options = call.options
    most, classes_per_box, most_per_class, by_class = options.integers(4)
    min_score, max_overlap, classes = options.number(), options.number(), options.integer()
    scales = [options.number() for _ in range(4)]
    detector = Detector(most, most_per_class, classes, classes_per_box, bool(by_class), min_score, max_overlap, scales)
    anchors = call.stored().flat().reshape([-1, 4])
    codes, scores = (ops.channels_last(ops.with_axes(call[index], 3)) for index in (0, 1))
    rows = [1, anchors.shape[0], -1]
    return [y.unsqueeze(range(y.ndim, 4)) for y in detector.detect(codes.reshape(rows), scores.reshape(rows), anchors)]
