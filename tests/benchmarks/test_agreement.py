import numpy as np
import pytest

from benchmarks.agreement import disagreement

EXPECTED = np.array([10.0, -2.0, 0.0])


@pytest.mark.parametrize(
    ("actual", "arithmetic", "words"),
    [
        ([10, -2, 0.0009], "fp32", None),
        ([10, -2, 0.0011], "fp32", "0.00011 of its range"),
        ([10, -2, np.nan], "fp32", "NaN"),
        ([[10, -2, 0]], "fp32", "shape"),
        ([10, -2, 1], "hybrid tflite", "cosine"),
        ([40, -8, 0], "integer tflite", "30 steps"),
    ],
)
def test_limits(actual, arithmetic, words):
    found = disagreement({"y": np.array(actual)}, {"y": EXPECTED}, arithmetic)
    assert found is None if words is None else words in found


def detections(*rows):
    boxes, classes, scores = zip(*rows)
    return {"d": np.array([boxes]), "d:1": np.array([classes]), "d:2": np.array([scores])}


def test_detections_match_in_any_order_and_weak_ones_do_not_count():
    cat, dog = ([0, 0, 1, 1], 16, 0.8), ([1, 1, 2, 2], 17, 0.6)
    expected = detections(cat, dog, ([0, 0, 1, 1], 3, 0.2))
    assert disagreement(detections(dog, cat, ([5, 5, 6, 6], 9, 0.3)), expected, "detections") is None
    assert "lacks" in disagreement(detections(cat, ([1, 1, 2, 2.5], 17, 0.6), cat), expected, "detections")
    assert "adds" in disagreement(detections(cat, dog, ([5, 5, 6, 6], 9, 0.7)), expected, "detections")
