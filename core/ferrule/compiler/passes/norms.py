"""Recognises spelled-out layer norm and RMS norm."""

from __future__ import annotations

from ferrule import ops
from ferrule.compiler.passes.rewriter import Rewriter, Rules, either_way, scalar, unless_exact
from ferrule.graph.dtypes import is_float
from ferrule.graph.ir import Node, Value
from ferrule.kinds.attributes import ReduceAttrs
from ferrule.ops import Tensor


def _mean(graph: Rewriter, value: Value) -> Node | None:
    node = graph.source(value, "reduce")
    return node if node and ReduceAttrs.of(node).op == "mean" else None


def _centered(graph: Rewriter, value: Value, axes: tuple[int, ...]) -> Value | None:
    """The x of `x - mean(x)`."""
    if (node := graph.source(value, "sub")) and (mean := _mean(graph, node.inputs[1])):
        return node.inputs[0] if mean.inputs[0] is node.inputs[0] and ReduceAttrs.of(mean).axes == axes else None
    return None


def _normalised(graph: Rewriter, deviation: Value, padded_variance: Value) -> Tensor | None:
    variance, epsilon = graph.unshifted(padded_variance)
    mean = _mean(graph, variance)
    square = mean and graph.source(mean.inputs[0], "mul")
    if mean is None or square is None or square.inputs[0] is not square.inputs[1] or not is_float(deviation.dtype):
        return None
    axes = ReduceAttrs.of(mean).axes
    x = _centered(graph, deviation, axes)
    if x is not None and x is _centered(graph, square.inputs[0], axes):
        return ops.norm(Tensor(x), axes, epsilon=epsilon)
    return ops.norm(Tensor(deviation), axes, epsilon=epsilon, center=False) if square.inputs[0] is deviation else None


@unless_exact
def norm_by_division(graph: Rewriter, node: Node) -> Tensor | None:
    root = graph.source(node.inputs[1], "sqrt")
    return _normalised(graph, node.inputs[0], root.inputs[0]) if root else None


@unless_exact
def norm_by_reciprocal(graph: Rewriter, node: Node) -> Tensor | None:
    for deviation, factor in either_way(node):
        if (power := graph.source(factor, "pow")) and scalar(power.inputs[1]) == -0.5:
            return _normalised(graph, deviation, power.inputs[0])
        inverse = graph.source(factor, "div")
        if inverse and scalar(inverse.inputs[0]) == 1 and (root := graph.source(inverse.inputs[1], "sqrt")):
            return _normalised(graph, deviation, root.inputs[0])
    return None


RULES: Rules = {"div": [norm_by_division], "mul": [norm_by_reciprocal]}
