"""Anchors, and choosing the best of many boxes."""

from __future__ import annotations

import math

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.ops import Tensor, check, check_sizes
from ferrule.ops.anchors import MOST_ANCHORS, anchor_sizes, moved_anchors, prior_boxes
from ferrule.ops.boxes import suppress
from ferrule.ops.detection import Detector
from ferrule.readers.flatbuffer import Table
from ferrule.readers.mnn.call import Call, Tagged, operator
from ferrule.readers.mnn.schema import NC4HW4


@operator("NonMaxSuppressionV2")
def _non_max_suppression(call: Call) -> Tensor:
    boxes, scores = call[0], call[1]
    is_batched = boxes.ndim == scores.ndim == 3
    expected = (scores.shape[0], scores.shape[2], 4) if is_batched else (scores.size, 4)
    check_sizes(boxes.shape == expected, "{} and {} are not boxes and scores", boxes.shape, scores.shape)
    thresholds = [
        call[index] if call.has(index) else ops.tensor(default, FLOAT32) for index, default in ((3, 0), (4, -math.inf))
    ]
    if is_batched:  # ONNX's form, which the converter keeps where sizes are free
        return ops.suppress_boxes(boxes, scores, call[2], *thresholds).astype(INT32)

    def choose(boxes: np.ndarray, scores: np.ndarray, *limits: np.ndarray) -> list[np.ndarray]:
        most, max_overlap, min_score = (limit.item() for limit in limits)
        return [suppress(boxes, scores, scores > min_score, most, max_overlap).astype(INT32)]

    return ops.host_rows(choose, [boxes, scores.reshape([scores.size]), call[2], *thresholds], INT32)


@operator("DetectionPostProcess")
def _detection_postprocess(call: Call) -> list[Tensor]:
    fields = {name: getattr(call.options, name) for name in Detector.__annotations__}
    return Detector(**fields).detect(call[0], call[1], call[2])


def _ratios(options: Table) -> list[float]:
    """Those besides the square's, each once."""
    check(len(options.ratios) <= MOST_ANCHORS, "it has too many anchors for a cell")
    check(all(ratio > 0 for ratio in options.ratios), "its sizes and ratios are not all positive")
    ratios = [1.0]
    for ratio in options.ratios:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if options.flip else [ratio]
    return ratios[1:]


@operator("PriorBox")
def _prior_box(call: Call) -> Tagged:
    options = call.options
    cells = ops.with_rank(call.image(), 4).shape[1:3]
    height = options.height or ops.with_rank(call.image(1), 4).shape[1]
    width = options.width or ops.with_rank(call.image(1), 4).shape[2]
    sizes = anchor_sizes(options.small_sizes, options.large_sizes, _ratios(options))
    steps = options.step_x, options.step_y
    boxes = prior_boxes(
        cells, (height, width), sizes, steps, options.offset, options.variances, is_clipped=options.clip
    )
    return Tagged(boxes, NC4HW4)


@operator("DetectionOutput")
def _detection_output(call: Call) -> Tagged:
    """Caffe's: a row of class, score and corners for each box. RefineDet adds a first stage's scores and moves."""
    options = call.options
    boxes, variances = (call[2][0, part].reshape([-1, 4]) for part in (0, 1))
    scores = call[1].reshape([boxes.shape[0], options.classes])
    if call.has(4):
        boxes = moved_anchors(boxes, call[4].reshape(boxes.shape) * variances)
        scores = ops.where(call[3].reshape([-1, 2])[:, 1:] < options.min_objectness, 0, scores)
    boxes = moved_anchors(boxes, call[0].reshape(boxes.shape) * variances)

    def choose(boxes: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
        found = [
            (label, column[row], *boxes[row])
            for label, column in enumerate(scores.T[1:], 1)  # class 0 is the background
            for row in suppress(boxes, column, column > options.min_score, options.most, options.max_overlap)
        ]
        return [np.array(sorted(found, key=lambda row: -row[1])[: options.most], FLOAT32).reshape(-1, 6)]

    rows = ops.host_rows(choose, [boxes, scores], FLOAT32, 6)
    return Tagged(rows.reshape([1, 1, rows.shape[0], 6]), NC4HW4)
