"""Choosing the best of many boxes."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.ops import Tensor, check_sizes
from ferrule.ops.boxes import overlaps, zero_filled
from ferrule.ops.detection import Detector
from ferrule.readers.tflite.call import Call, operator
from ferrule.readers.tflite.custom_options import OptionMap


def _soft_suppress(
    boxes: np.ndarray, scores: np.ndarray, most: int, max_overlap: float, min_score: float, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """With a positive `sigma`, boxes that overlap a chosen one a little lose some of their score."""
    left = np.flatnonzero(scores > min_score)
    scores = scores.copy()
    chosen: list[int] = []
    while len(left) and len(chosen) < most:
        best = left[scores[left].argmax()]
        chosen.append(best)
        left = left[left != best]
        (shared,) = overlaps(boxes[[best]], boxes[left])
        if sigma > 0:
            scores[left] *= np.exp(-0.5 / sigma * shared * shared)
        left = left[(shared < max_overlap) & (scores[left] > min_score)]
    return np.array(chosen, INT32), scores[chosen]


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _non_max_suppression(call: Call) -> list[Tensor]:
    boxes, scores, most = call.real(0), call.real(1), call.integer(2)
    check_sizes(boxes.shape == (scores.size, 4) and most >= 0, "{} and {} are not boxes and scores", boxes, scores)

    def run(boxes: np.ndarray, scores: np.ndarray, most: np.ndarray, *thresholds: np.ndarray) -> list[np.ndarray]:
        max_overlap, min_score, sigma = (*(threshold.item() for threshold in thresholds), 0)[:3]
        chosen, kept = _soft_suppress(boxes, scores, most.item(), max_overlap, min_score, sigma)
        return [
            zero_filled(chosen, most.item(), INT32),
            zero_filled(kept, most.item(), FLOAT32),
            np.array(len(chosen), INT32),
        ]

    chosen, kept, count = ops.host(run, call.reals(), [(INT32, [most]), (FLOAT32, [most]), (INT32, ())])
    return [chosen, kept, count] if call.operation.operator.endswith("V5") else [chosen, count]


@operator("TFLite_Detection_PostProcess")
def _detection_postprocess(call: Call) -> list[Tensor]:
    options = OptionMap(call.operation)
    detector = Detector(
        most=options.integer("max_detections"),
        most_per_class=options.integer("detections_per_class", 100),
        classes=options.integer("num_classes"),
        classes_per_box=options.integer("max_classes_per_detection"),
        by_class=bool(options.number("use_regular_nms", 0)),
        min_score=options.number("nms_score_threshold", may_be_infinite=True),
        max_overlap=options.number("nms_iou_threshold", may_be_infinite=True),
        scales=[options.number(f"{name}_scale") for name in "yxhw"],
    )
    return detector.detect(call.real(0), call.real(1), call.real(2))
