"""Anchors, and choosing the best of many boxes."""

from __future__ import annotations

import math

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.ops import Tensor, check, check_sizes
from ferrule.ops.boxes import suppress, suppress_by_class
from ferrule.ops.detection import Detector
from ferrule.readers.flatbuffer import Table
from ferrule.readers.mnn.call import Call, Tagged, operator
from ferrule.readers.mnn.schema import NC4HW4

_MOST_ANCHORS = 256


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
        (rows,) = ops.host(suppress_by_class, [boxes, scores, call[2], *thresholds])
        return rows.reshape([rows.shape[0], 3]).astype(INT32)

    def choose(boxes: np.ndarray, scores: np.ndarray, *limits: np.ndarray) -> list[np.ndarray]:
        most, max_overlap, min_score = (limit.item() for limit in limits)
        return [suppress(boxes, scores, scores > min_score, most, max_overlap).astype(INT32)]

    return ops.host(choose, [boxes, scores.reshape([scores.size]), call[2], *thresholds])[0]


@operator("DetectionPostProcess")
def _detection_postprocess(call: Call) -> list[Tensor]:
    fields = {name: getattr(call.options, name) for name in Detector.__annotations__}
    return Detector(**fields).detect(call[0], call[1], call[2])


def _anchor_sizes(options: Table) -> list[tuple[float, float]]:
    """The width and height of each anchor of a cell."""
    check(len(options.ratios) * len(options.small_sizes) <= _MOST_ANCHORS, "it has too many anchors for a cell")
    given = (*options.ratios, *options.small_sizes, *options.large_sizes)
    check(all(number > 0 for number in given), "its sizes and ratios are not all positive")
    check(not 0 < len(options.large_sizes) < len(options.small_sizes), "it has fewer large sizes than small ones")
    ratios = [1.0]
    for ratio in options.ratios:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if options.flip else [ratio]
    sizes = []
    for index, small in enumerate(options.small_sizes):
        squares = [small, math.sqrt(small * options.large_sizes[index])] if options.large_sizes else [small]
        sizes += [(side, side) for side in squares]
        sizes += [(small * math.sqrt(ratio), small / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


@operator("PriorBox")
def _prior_box(call: Call) -> Tagged:
    """The corners of Caffe's anchors, as shares of the image, and then their variances."""
    options = call.options
    rows, columns = ops.with_rank(call.image(), 4).shape[1:3]
    height = options.height or ops.with_rank(call.image(1), 4).shape[1]
    width = options.width or ops.with_rank(call.image(1), 4).shape[2]
    check(len(options.variances) in (1, 4), "it has {} variances for 4 corners", len(options.variances))
    check_sizes(rows > 0 and columns > 0, "it has no cells to place anchors in")
    halves = np.array(_anchor_sizes(options)).reshape(-1, 2) / 2

    def anchors(rows: int, columns: int, height: int, width: int) -> np.ndarray:
        steps = options.step_x or width / columns, options.step_y or height / rows
        centres = (np.stack(np.meshgrid(range(columns), range(rows)), -1)[:, :, None] + options.offset) * steps
        corners = np.concatenate([centres - halves, centres + halves], -1) / ((width, height) * 2)
        corners = corners.clip(0, 1) if options.clip else corners
        return np.stack([corners, np.broadcast_to(options.variances, corners.shape)])

    shape = [1, 2, rows * columns * len(halves) * 4, 1]
    return Tagged(ops.derived(FLOAT32, shape, anchors, rows, columns, height, width), NC4HW4)


def _moved(anchors: Tensor, codes: Tensor) -> Tensor:
    sizes = anchors[:, 2:] - anchors[:, :2]
    centres = codes[:, :2] * sizes + (anchors[:, :2] + anchors[:, 2:]) * 0.5
    halves = ops.exp(codes[:, 2:]) * sizes * 0.5
    return ops.concat([centres - halves, centres + halves], 1)


@operator("DetectionOutput")
def _detection_output(call: Call) -> Tagged:
    """Caffe's: a row of class, score and corners for each box. RefineDet adds a first stage's scores and moves."""
    options = call.options
    boxes, variances = (call[2][0, part].reshape([-1, 4]) for part in (0, 1))
    scores = call[1].reshape([boxes.shape[0], options.classes])
    if call.has(4):
        boxes = _moved(boxes, call[4].reshape(boxes.shape) * variances)
        scores = ops.where(call[3].reshape([-1, 2])[:, 1:] < options.min_objectness, 0, scores)
    boxes = _moved(boxes, call[0].reshape(boxes.shape) * variances)

    def choose(boxes: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
        found = [
            (label, column[row], *boxes[row])
            for label, column in enumerate(scores.T[1:], 1)  # class 0 is the background
            for row in suppress(boxes, column, column > options.min_score, options.most, options.max_overlap)
        ]
        return [np.array(sorted(found, key=lambda row: -row[1])[: options.most], FLOAT32).reshape(-1, 6)]

    (rows,) = ops.host(choose, [boxes, scores])
    return Tagged(rows.reshape([1, 1, rows.shape[0], 6]), NC4HW4)
