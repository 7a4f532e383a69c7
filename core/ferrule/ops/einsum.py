"""Einstein summation, as a chain of matrix products."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from ferrule.kinds.base import check, check_sizes
from ferrule.ops.arithmetic import reduce
from ferrule.ops.layers import matmul
from ferrule.ops.tensor import Tensor

# A letter names an axis. The axes of an ellipsis are numbered from its end: -1, -2 and so on.
AxisLabels = list[str | int]
Term = tuple[Tensor, AxisLabels]


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    check(len(texts) == len(operands), "equation {!r} does not fit {} operands", equation, len(operands))
    terms = [_diagonal(x, _labels(text, x.ndim)) for x, text in zip(operands, texts)]
    unnamed = len({label for _, labels in terms for label in labels if isinstance(label, int)})
    if not arrow:
        singles = [letter for letter in left if letter.isalpha() and left.count(letter) == 1]
        right = "..." + "".join(sorted(singles))
    named = len(right.replace("...", ""))
    wanted = _labels(right, named + unnamed if "..." in right else named)
    result, *rest = terms
    while rest:
        term, *rest = rest
        needed_later = {label for _, labels in rest for label in labels}
        result = _contract(result, term, {*wanted, *needed_later})
    return _arranged(_summed(result, wanted), wanted)


def _labels(text: str, rank: int) -> AxisLabels:
    before, ellipsis, after = text.partition("...")
    unnamed = rank - len(before + after)
    fits = all(map(str.isalpha, before + after)) and (unnamed >= 0 if ellipsis else unnamed == 0)
    check(fits, "{!r} does not name {} axes", text, rank)
    return [*before, *range(-unnamed, 0), *after]


def _arranged(term: Term, order: AxisLabels) -> Tensor:
    x, labels = term
    return x.transpose([*map(labels.index, order)])


def _diagonal(x: Tensor, labels: AxisLabels) -> Term:
    """A label that occurs twice in one operand picks its diagonal."""
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second, size = labels.index(label, first + 1), x.shape[first]
            check_sizes(x.shape[second] == size, "axes {!r} differ in size in shape {}", label, x.shape)
            others = [axis for axis in range(x.ndim) if axis not in (first, second)]
            squares = x.transpose([*others, first, second])
            flat = squares.reshape([*squares.shape[:-2], size * size])
            return _diagonal(flat[..., :: int(size) + 1], [*(labels[axis] for axis in others), label])
    return x, labels


def _summed(term: Term, kept: Collection[str | int]) -> Term:
    x, labels = term
    gone = [axis for axis, label in enumerate(labels) if label not in kept]
    return reduce("sum", x, gone, keepdims=False), [label for label in labels if label in kept]


def _contract(left: Term, right: Term, kept: Collection[str | int]) -> Term:
    a, a_labels = _summed(left, {*kept, *right[1]})
    b, b_labels = _summed(right, {*kept, *left[1]})
    batch = [label for label in a_labels if label in b_labels and label in kept]
    inner = [label for label in a_labels if label in b_labels and label not in kept]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]
    a = _arranged((a, a_labels), batch + rows + inner)
    b = _arranged((b, b_labels), batch + columns + inner)
    a_end, b_end = a.ndim - len(inner), b.ndim - len(inner)
    a, b = a.broadcast_to(b.shape[b_end:]), b.broadcast_to(a.shape[a_end:])
    row_sizes, column_sizes = a.shape[len(batch) : a_end], b.shape[len(batch) : b_end]
    depth = math.prod(a.shape[a_end:])
    a = a.reshape([*a.shape[: len(batch)], math.prod(row_sizes), depth])
    b = b.reshape([*b.shape[: len(batch)], math.prod(column_sizes), depth])
    y = matmul(a, b.moveaxis(-1, -2))
    return y.reshape([*y.shape[:-2], *row_sizes, *column_sizes]), batch + rows + columns
