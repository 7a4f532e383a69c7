"""Linear models and support vector machines."""

from dataclasses import replace

import numpy as np
import pytest

from ferrule import FerruleError
from tests.readers.onnx_format.graphs import Draw, assert_agrees
from tests.readers.onnx_format.ml.nodes import NUMBERS, TRANSFORMS, Single, features, labels, listed, sweep

#: With one score for two classes, onnxruntime leaves half of PROBIT's output unwritten.
BUT_PROBIT = TRANSFORMS[:-1]


def rows(draw, dtype, width):
    return features(draw, dtype, draw.int(1, 9), width)


def linear_regressor(draw):
    width, targets = draw.int(1, 5), draw.int(1, 3)
    attributes = {
        "coefficients": listed(draw, targets * width, 0.3),
        "intercepts": draw.maybe(listed(draw, targets)),
        "targets": targets if targets > 1 else draw.maybe(1),
        "post_transform": draw.choice(None, *TRANSFORMS),
    }
    return Single("LinearRegressor", [rows(draw, np.float32, width)], attributes)


def linear_classifier(draw):
    width, count = draw.int(1, 5), draw.int(1, 4)
    attributes = {
        "coefficients": listed(draw, count * width, 0.3),
        "intercepts": listed(draw, count),
        "multi_class": draw.maybe(1),
        "post_transform": draw.choice(None, *(TRANSFORMS if count > 1 else BUT_PROBIT)),
    }
    x = rows(draw, draw.choice(*NUMBERS), width)
    return Single("LinearClassifier", [x], attributes | labels(draw, max(count, 2)))


def kernel(draw, vectors, width):
    return {
        "kernel_type": draw.choice(None, "LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [float(draw.uniform(0.05, 0.5)), float(draw.floats()), float(draw.int(1, 4))],
        "support_vectors": listed(draw, vectors * width) or None,
    }


def svm_regressor(draw):
    width, vectors = draw.int(1, 5), draw.int(0, 5)
    attributes = {
        "n_supports": vectors or None,
        "coefficients": listed(draw, vectors or width),
        "rho": listed(draw, 1),
        "one_class": draw.maybe(draw.flag()),
        "post_transform": draw.choice(None, *TRANSFORMS),
    }
    return Single("SVMRegressor", [rows(draw, np.float32, width)], attributes | kernel(draw, vectors, width))


def svm_classifier(draw):
    width, classes = draw.int(1, 5), draw.int(2, 5)
    counts, pairs = draw.ints(1, 3, classes), classes * (classes - 1) // 2
    attributes = {
        "vectors_per_class": counts,
        "coefficients": listed(draw, (classes - 1) * sum(counts), 0.3),
        "rho": listed(draw, pairs, 0.3),
        "post_transform": draw.choice(None, *BUT_PROBIT),
    }
    if draw.flag():
        attributes |= {"prob_a": listed(draw, pairs), "prob_b": listed(draw, pairs)}
        attributes["post_transform"] = draw.choice(None, "LOGISTIC", "SOFTMAX")
    x = rows(draw, draw.choice(*NUMBERS), width)
    return Single("SVMClassifier", [x], attributes | kernel(draw, sum(counts), width) | labels(draw, classes))


def svm_classifier_without_vectors(draw):
    width, classes = draw.int(1, 5), draw.int(3, 5)
    attributes = {
        "coefficients": listed(draw, classes * width, 0.3),
        "rho": listed(draw, 1),
        "post_transform": draw.choice(None, *TRANSFORMS),
    }
    x = rows(draw, draw.choice(*NUMBERS), width)
    return Single("SVMClassifier", [x], attributes | kernel(draw, 0, width) | labels(draw, classes))


MAKERS = [linear_regressor, linear_classifier, svm_regressor, svm_classifier, svm_classifier_without_vectors]


@sweep
@pytest.mark.parametrize("make", MAKERS)
def test_draws_agree_with_onnxruntime(make, seeds):
    for seed in seeds:
        make(Draw(seed)).assert_agrees(f"seed {seed}")


@pytest.mark.parametrize("dtype", NUMBERS[1:])
@pytest.mark.parametrize("make", [linear_regressor, svm_regressor])
def test_a_regressor_takes_the_types_that_onnxruntime_lacks(make, dtype):
    for seed in range(5):
        single = make(Draw(seed))
        whole = (single.inputs[0] * 2).round()
        replace(single, inputs=[whole.astype(dtype)]).assert_agrees(stand_in=replace(single, inputs=[whole]))


THREE_CLASSES = {
    "kernel_type": "RBF",
    "kernel_params": [0.5, 0.0, 3.0],
    "classlabels_ints": [0, 1, 2],
    "support_vectors": [0.0, 0.0, 2.0, 0.0, 0.0, 2.0],
    "vectors_per_class": [1, 1, 1],
    "rho": [0.1, -0.1, 0.05],
    "coefficients": [1.0, -1.0, -1.0, 1.0, 1.0, -1.0],
    "prob_a": [-2.0, -3.0, -2.5],
    "prob_b": [0.1, 0.0, -0.1],
}
POINTS = np.float32([[0.2, 0.1], [1.5, 0.4], [0.5, 1.6]])


def test_probabilities_of_three_classes():
    single = Single("SVMClassifier", [POINTS], THREE_CLASSES)
    single.assert_agrees()
    results = single.run()
    assert results["label"].tolist() == results["y"].argmax(1).tolist() == [0, 1, 2]
    np.testing.assert_allclose(results["y"].sum(1), 1, rtol=1e-6)


def test_distances_keep_their_digits_far_from_the_origin():
    moved = THREE_CLASSES | {"support_vectors": [value + 2**23 for value in THREE_CLASSES["support_vectors"]]}
    Single("SVMClassifier", [POINTS.round() + 2**23], moved).assert_agrees()


def test_a_batch_of_many_blocks():
    Single(
        "SVMClassifier", [Draw(0).floats(40_000, 2)], THREE_CLASSES | {"prob_a": None, "prob_b": None}
    ).assert_agrees()


@pytest.mark.parametrize("coefficients", [[1.0, -1.0], [-1.0, 1.0, 1.0, -1.0]])
def test_intercepts_may_be_absent(coefficients):
    attributes = {"coefficients": coefficients, "classlabels_ints": [4, 9], "post_transform": "LOGISTIC"}
    results = Single("LinearClassifier", [np.float32([np.log(3), 0])], attributes).run()
    assert results["label"].tolist() == [9]
    assert_agrees(results["y"], np.float32([[0.25, 0.75]]))


def test_two_rows_of_coefficients_give_the_class_with_the_top_score():
    attributes = {"coefficients": [1.0, -1.0], "rho": [0.0], "classlabels_ints": [4, 9]}
    assert Single("SVMClassifier", [np.float32([[2], [-2]])], attributes).run()["label"].tolist() == [4, 9]


@pytest.mark.parametrize(
    "change",
    [
        {"rho": [0.0]}, {"prob_b": None}, {"vectors_per_class": [1, 2]}, {"vectors_per_class": [3, 1, -1]},
        {"coefficients": [1.0]}, {"support_vectors": [1.0] * 9}, {"kernel_type": "WAVELET"}, {"kernel_params": [1.0]},
        {"classlabels_ints": None}, {"post_transform": "TANH"},
    ],
    ids=str,
)  # fmt: skip
def test_attributes_that_do_not_fit_are_refused(change):
    with pytest.raises(FerruleError, match=r"culprit' \(ai.onnx.ml.SVMClassifier\): it"):
        Single("SVMClassifier", [POINTS], THREE_CLASSES | change).run()
