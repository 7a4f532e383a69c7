"""Linear models."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32
from ferrule.ops import Tensor
from ferrule.readers.onnx.operators.ml import common
from ferrule.readers.onnx.table import operator


def linear_scores(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> tuple[Tensor, Callable[[np.ndarray], np.ndarray]]:
    """The input as rows, and the function that gives `count` scores for each."""
    dtype = common.working_type(x)
    weights = common.as_matrix("coefficients", coefficients, count, dtype)
    ops.check(len(intercepts) in (0, count), "it has {} intercepts for {} scores", len(intercepts), count)
    offsets = np.array(intercepts or 0, dtype)
    return common.as_rows(x, weights.shape[1]), lambda rows: rows.astype(dtype, copy=False) @ weights.T + offsets


@operator("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    common.check_choice("post_transform", post_transform, common.TRANSFORMS)
    rows, score = linear_scores(x, coefficients, intercepts, targets)
    return common.regressor(lambda array: common.transformed(score(array), post_transform), rows, targets, FLOAT32)


@operator("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor, ...]:
    """Two classes may share one row of coefficients. `multi_class` only records how the model was trained."""
    common.check_choice("post_transform", post_transform, common.TRANSFORMS)
    labels = common.labels_of(classlabels_ints, classlabels_strings)
    is_shared = len(labels) == 2 and len(coefficients) == common.as_rows(x).shape[1]
    rows, score = linear_scores(x, coefficients, intercepts, 1 if is_shared else len(labels))

    def classify(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = score(array)
        if is_shared:
            return scores[:, 0] > 0, common.two_columns(scores, post_transform, are_chances=True)
        return scores.argmax(1), common.transformed(scores, post_transform)

    return common.classifier(classify, rows, labels, len(labels))
