"""Support vector machines, in libsvm's terms."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32
from ferrule.ops import Tensor
from ferrule.readers.onnx.operators.ml import common
from ferrule.readers.onnx.operators.ml.linear import linear_scores
from ferrule.readers.onnx.table import operator

_FLOAT64 = np.dtype(np.float64)
_FEWEST_ROWS = 64  # for a product to be worth its call

# libsvm's own figures. Its probabilities are where its iteration stops, which is short of the limit.
_SMALLEST_CHANCE = 1e-7
_COUPLING_TOLERANCE = 0.005
_MOST_COUPLING_ROUNDS = 100


class _Kernel:
    """Compares rows with the support vectors, in doubles: a model's large coefficients nearly cancel."""

    def __init__(self, kind: str, parameters: Sequence[float], vectors: Sequence[float], count: int) -> None:
        common.check_choice("kernel_type", kind, ["LINEAR", "POLY", "RBF", "SIGMOID"])
        ops.check(len(parameters) in (0, 3), "its kernel_params are not gamma, coef0 and the degree")
        self._kind = kind
        self._gamma, self._constant, self._degree = [*parameters] or [0.0] * 3
        self._vectors = common.as_matrix("values of support_vectors", vectors, count, _FLOAT64)
        self.count, self.features = self._vectors.shape
        # Distances come from products, which lose digits far from the origin.
        self._centre = self._vectors.mean(0) if kind == "RBF" else 0
        self._vectors -= self._centre
        self._squares = np.square(self._vectors).sum(1)

    def compare(self, rows: np.ndarray) -> np.ndarray:
        """[rows, vectors]."""
        rows = rows.astype(_FLOAT64) - self._centre
        products = rows @ self._vectors.T
        if self._kind == "LINEAR":
            return products
        if self._kind == "RBF":
            distances = np.square(rows).sum(1, keepdims=True) + self._squares - 2 * products
            return np.exp(-self._gamma * distances)
        shifted = self._gamma * products + self._constant
        if self._kind == "SIGMOID":
            return np.tanh(shifted)
        return shifted * shifted * shifted if self._degree == 3 else shifted**self._degree  # the usual one, faster


@operator("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    """With no support vectors it is a linear model. onnxruntime applies no `post_transform` to its one score."""
    common.check_choice("post_transform", post_transform, common.TRANSFORMS)
    if n_supports:
        rows, score = _kernel_scores(x, _Kernel(kernel_type, kernel_params, support_vectors, n_supports), coefficients)
    else:
        rows, score = linear_scores(x, coefficients, (), 1)
    offset = sum(rho[:1])

    def predict(array: np.ndarray) -> np.ndarray:
        scores = score(array) + offset
        return np.where(scores > 0, 1, -1) if one_class else scores

    return common.regressor(predict, rows, 1, FLOAT32)


def _kernel_scores(
    x: Tensor, kernel: _Kernel, coefficients: Sequence[float]
) -> tuple[Tensor, Callable[[np.ndarray], np.ndarray]]:
    ops.check(len(coefficients) == kernel.count, "it needs a coefficient for each of {} vectors", kernel.count)
    weights = np.array(coefficients)[:, None]

    def score(rows: np.ndarray) -> np.ndarray:
        blocks = common.blocks_of(rows, kernel.count, _FEWEST_ROWS)
        return np.vstack([kernel.compare(block) @ weights for block in blocks])

    return common.as_rows(x, kernel.features), score


class _Contests:
    """One classifier for each pair of classes. A positive margin is a win for the first of the two."""

    def __init__(
        self, kernel: _Kernel, vectors_per_class: Sequence[int], coefficients: Sequence[float], rho: Sequence[float]
    ) -> None:
        self.classes = classes = len(vectors_per_class)
        self.pairs = classes * (classes - 1) // 2
        ops.check(len(rho) == self.pairs, "its rho has {} values for {} pairs of classes", len(rho), self.pairs)
        fits = len(coefficients) == (classes - 1) * kernel.count
        ops.check(
            fits, "its {} coefficients do not fit {} vectors and {} classes", len(coefficients), kernel.count, classes
        )
        self._kernel = kernel
        self._coefficients = common.as_matrix("coefficients", coefficients, classes - 1, _FLOAT64)
        self._rho = np.array(rho)
        self._spans = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(vectors_per_class)])]
        self._first, self._second = np.triu_indices(classes, 1)

    def margins(self, rows: np.ndarray) -> np.ndarray:
        compared = self._kernel.compare(rows)
        # [rows, class, rival]: what a class's vectors add against each other class. Its own place is skipped.
        shares = np.stack([compared[:, span] @ self._coefficients[:, span].T for span in self._spans], 1)
        return shares[:, self._first, self._second - 1] + shares[:, self._second, self._first] + self._rho

    def winners(self, margins: np.ndarray) -> np.ndarray:
        """The class that wins the most contests, and the first of equals."""
        count = len(margins)
        ballots = np.where(margins > 0, self._first, self._second) + np.arange(count)[:, None] * self.classes
        return np.bincount(ballots.ravel(), minlength=count * self.classes).reshape(count, -1).argmax(1)

    def probabilities(self, chances: np.ndarray) -> np.ndarray:
        """Each class's probability, from the first class's chance in each pair.

        This is the second method of Wu, Lin and Weng: minimise p'Qp, one class at a time, with p adding up to 1.
        """
        count, classes = len(chances), self.classes
        beats = np.zeros((count, classes, classes))
        beats[:, self._first, self._second] = chances
        beats[:, self._second, self._first] = 1 - chances
        q = -beats * beats.transpose(0, 2, 1)
        q[:, range(classes), range(classes)] = np.square(beats).sum(1)
        p = np.full((count, classes), 1 / classes)
        for _ in range(_MOST_COUPLING_ROUNDS):
            slopes = np.einsum("rij,rj->ri", q, p)
            cost = (p * slopes).sum(1)
            is_moving = ~(abs(slopes - cost[:, None]).max(1) < _COUPLING_TOLERANCE / classes)
            if not is_moving.any():
                break
            for at in range(classes):
                step = np.where(is_moving, (cost - slopes[:, at]) / q[:, at, at], 0)
                p[:, at] += step
                p /= 1 + step[:, None]
                slopes = (slopes + step[:, None] * q[:, at]) / (1 + step[:, None])
                cost = (p * slopes).sum(1)
        return p


@operator("ai.onnx.ml.SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Tensor, ...]:
    """The scores are probabilities if it has `prob_a` and `prob_b`, else each pair's margin. Labels go by votes."""
    common.check_choice("post_transform", post_transform, common.TRANSFORMS)
    labels = common.labels_of(classlabels_ints, classlabels_strings)
    if not any(vectors_per_class):
        return _linear_classifier(x, labels, coefficients, rho[:1], post_transform)
    fits = len(vectors_per_class) == len(labels) and min(vectors_per_class) >= 0
    ops.check(fits, "its vectors_per_class do not fit {} classes", len(labels))
    kernel = _Kernel(kernel_type, kernel_params, support_vectors, sum(vectors_per_class))
    contests = _Contests(kernel, vectors_per_class, coefficients, rho)
    fits = len(prob_a) == len(prob_b) and len(prob_a) in (0, contests.pairs)
    ops.check(fits, "its prob_a and prob_b do not have one value for each of {} pairs of classes", contests.pairs)
    slopes, offsets = np.array(prob_a), np.array(prob_b)

    def classify_block(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        margins = contests.margins(array)
        if prob_a:
            chances = common.logistic(-(margins * slopes + offsets)).clip(_SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE)
            scores = common.transformed(contests.probabilities(chances), post_transform)
        elif contests.pairs == 1:
            scores = common.two_columns(margins, post_transform, are_chances=post_transform != "NONE")
        else:
            scores = common.transformed(margins, post_transform)
        return contests.winners(margins), scores

    def classify(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A block's coupling takes many short steps, so blocks are larger than the cache would like.
        blocks = common.blocks_of(array, (kernel.count + contests.classes**2) // 16, _FEWEST_ROWS)
        winners, scores = zip(*map(classify_block, blocks))
        return np.concatenate(winners), np.concatenate(scores)

    width = len(labels) if prob_a else max(contests.pairs, 2)
    return common.classifier(classify, common.as_rows(x, kernel.features), labels, width)


def _linear_classifier(
    x: Tensor, labels: np.ndarray, coefficients: Sequence[float], offset: Sequence[float], transform: str
) -> tuple[Tensor, ...]:
    """With no support vectors, each class has a row of coefficients, and all have the same offset."""
    rows, score = linear_scores(x, coefficients, [*offset] * len(labels), len(labels))

    def classify(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = score(array)
        return scores.argmax(1), common.transformed(scores, transform)

    return common.classifier(classify, rows, labels, len(labels))
