"""Choosing the best of many boxes."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.ops import Tensor, check, check_sizes
from ferrule.ops.boxes import overlaps, suppress
from ferrule.readers.tflite.call import Call, operator

Detections = tuple[np.ndarray, np.ndarray, np.ndarray]  # the box, class and score of each


def _padded(array: np.ndarray, length: int, dtype: np.dtype) -> np.ndarray:
    padded = np.zeros((length, *array.shape[1:]), dtype)
    padded[: len(array)] = array
    return padded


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
        shared = overlaps(boxes[best], boxes[left])
        if sigma > 0:
            scores[left] *= np.exp(-0.5 / sigma * shared * shared)
        left = left[(shared < max_overlap) & (scores[left] > min_score)]
    return np.array(chosen, INT32), scores[chosen]


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _non_max_suppression(call: Call) -> list[Tensor]:
    boxes, scores, most = call.real(0), call.real(1), call.item(2)
    check_sizes(boxes.shape == (scores.size, 4) and most >= 0, "{} and {} are not boxes and scores", boxes, scores)

    def run(boxes: np.ndarray, scores: np.ndarray, most: np.ndarray, *thresholds: np.ndarray) -> list[np.ndarray]:
        max_overlap, min_score, sigma = (*(threshold.item() for threshold in thresholds), 0)[:3]
        chosen, kept = _soft_suppress(boxes, scores, most.item(), max_overlap, min_score, sigma)
        return [_padded(chosen, most.item(), INT32), _padded(kept, most.item(), FLOAT32), np.array(len(chosen), INT32)]

    chosen, kept, count = ops.host(run, call.reals(), [(INT32, [most]), (FLOAT32, [most]), (INT32, ())])
    return [chosen, kept, count] if call.operation.operator.endswith("V5") else [chosen, count]


def _decode_boxes(codes: Tensor, anchors: Tensor, options: dict[str, Any]) -> Tensor:
    """Corners, from each box's centre and size relative to its anchor."""
    centres = codes[:, :2] / ops.tensor([options["y_scale"], options["x_scale"]], FLOAT32)
    centres = centres * anchors[:, 2:] + anchors[:, :2]
    halves = ops.exp(codes[:, 2:4] / ops.tensor([options["h_scale"], options["w_scale"]], FLOAT32))
    halves = halves * (anchors[:, 2:] * 0.5)
    return ops.concat([centres - halves, centres + halves], 1)


def _suppress(boxes: np.ndarray, scores: np.ndarray, most: int, options: dict[str, Any]) -> np.ndarray:
    return suppress(boxes, scores, scores >= options["nms_score_threshold"], most, options["nms_iou_threshold"])


def _detect_by_class(boxes: np.ndarray, scores: np.ndarray, options: dict[str, Any]) -> Detections:
    most = min(options.get("detections_per_class", 100), options["max_detections"])
    by_class = [_suppress(boxes, column, most, options) for column in scores.T]
    chosen = np.concatenate(by_class)
    classes = np.arange(len(by_class)).repeat([*map(len, by_class)])
    best = np.argsort(-scores[chosen, classes], kind="stable")[: options["max_detections"]]
    return boxes[chosen[best]], classes[best], scores[chosen[best], classes[best]]


def _detect_by_box(boxes: np.ndarray, scores: np.ndarray, options: dict[str, Any]) -> Detections:
    chosen = _suppress(boxes, scores.max(1), options["max_detections"], options)
    classes = np.argsort(-scores[chosen], 1, kind="stable")[:, : options["max_classes_per_detection"]]
    rows = chosen.repeat(classes.shape[1])
    return boxes[rows], classes.ravel(), scores[rows, classes.ravel()]


@operator("TFLite_Detection_PostProcess")
def _detection_postprocess(call: Call) -> list[Tensor]:
    options = _detection_options(call.operation.custom_options)
    codes, anchors, classes = call.real(0), call.real(2), options["num_classes"]
    scores = call.raw(1)
    fits = codes.ndim == scores.ndim == 3 and codes.shape[:2] == scores.shape[:2] == (1, anchors.shape[0])
    check_sizes(fits, "boxes {} and scores {} are not one row for each anchor", codes.shape, scores.shape)
    check(classes >= 1 and scores.shape[2] - classes in (0, 1), "scores {} lack {} classes", scores.shape, classes)
    by_class, per_box = options.get("use_regular_nms"), options["max_classes_per_detection"]
    check(1 <= per_box <= classes and options["max_detections"] >= 0, "it cannot give {} classes for a box", per_box)
    length = options["max_detections"] * per_box

    def run(boxes: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
        found = (_detect_by_class if by_class else _detect_by_box)(boxes, scores[0, :, -classes:], options)
        count = len(found[0]) // (1 if by_class else per_box)
        return [*(_padded(array, length, FLOAT32)[None] for array in found), np.array([count], FLOAT32)]

    results = [(FLOAT32, shape) for shape in ((1, length, 4), (1, length), (1, length), (1,))]
    return ops.host(run, [_decode_boxes(codes[0], anchors, options), call.real(1)], results)


_DETECTION_OPTIONS = {
    **dict.fromkeys(("max_detections", "max_classes_per_detection", "detections_per_class", "num_classes"), "AsInt"),
    **dict.fromkeys(
        ("nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"), "AsFloat"
    ),
    "use_regular_nms": "AsBool",
}


def _detection_options(raw: np.ndarray) -> dict[str, Any]:
    """Known scalars alone are read from the FlexBuffers map, so that a damaged one cannot make the reading long."""
    from flatbuffers import flexbuffers

    entries, options = flexbuffers.GetRoot(raw.tobytes()).AsMap, {}
    for name, form in _DETECTION_OPTIONS.items():
        with contextlib.suppress(KeyError):
            options[name] = getattr(entries[name], form)
    return options
