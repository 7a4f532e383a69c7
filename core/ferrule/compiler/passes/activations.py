"""Recognises activations that an exporter has spelled out, and drops arithmetic that does nothing."""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule import ops
from ferrule.compiler.passes.rewriter import (
    Rewriter,
    Rules,
    bounds_of,
    either_way,
    is_near,
    label,
    scalar,
    unless_exact,
)
from ferrule.graph.dtypes import is_float
from ferrule.graph.ir import Node, Value
from ferrule.kinds.attributes import HardSigmoidAttrs
from ferrule.ops import Tensor
from ferrule.ops.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE

_ROUNDING = 2e-7


def _times(x: Tensor, factor: float) -> Tensor:
    return x if math.isclose(factor, 1, rel_tol=_ROUNDING) else x * factor


def _power_of(graph: Rewriter, value: Value, x: Value, depth: int = 2) -> tuple[int, float] | None:
    """`value` as a power of x, and the number that it is multiplied by."""
    base, factor = graph.unscaled(value)
    if base is x:
        return 1, factor
    product = graph.source(base, "mul")
    if product is None or not depth:
        return None
    left, right = (_power_of(graph, operand, x, depth - 1) for operand in product.inputs)
    return (left[0] + right[0], factor * left[1] * right[1]) if left and right else None


def _is_tanh_argument(graph: Rewriter, value: Value, x: Value) -> bool:
    base, scale = graph.unscaled(value)
    if total := graph.source(base, "add"):  # scale * (x + c * x^3)
        terms = dict(_power_of(graph, term, x) or (0, 0) for term in total.inputs)
        return terms.keys() == {1, 3} and _are_gelu_terms(scale * terms[1], scale * terms[3])
    if product := graph.source(base, "mul"):  # scale * x * (1 + c * x^2)
        for outer, inner in either_way(product):
            square, one = graph.unshifted(inner)
            linear, quadratic = _power_of(graph, outer, x), _power_of(graph, square, x)
            if one == 1 and linear and quadratic and (linear[0], quadratic[0]) == (1, 2):
                return _are_gelu_terms(scale * linear[1], scale * linear[1] * quadratic[1])
    return False


def _are_gelu_terms(linear: float, cubic: float) -> bool:
    return is_near(linear, GELU_TANH_SCALE) and is_near(cubic, GELU_TANH_SCALE * GELU_TANH_CUBIC)


def _gated_by(graph: Rewriter, gate: Value, x: Value) -> tuple[Callable[[Tensor], Tensor], float] | None:
    """The activation that `x * gate` is, and the number that it is multiplied by."""
    if (node := graph.source(gate, "sigmoid")) and node.inputs[0] is x:
        return ops.silu, 1
    if (node := graph.source(gate, "hard_sigmoid")) and node.inputs[0] is x:
        line = HardSigmoidAttrs.of(node)
        return (ops.hard_swish, 1) if is_near(line.alpha, 1 / 6) and line.beta == 0.5 else None
    if (node := graph.source(gate, "clip")) and bounds_of(node) == (0, 6):
        return (ops.hard_swish, 6) if graph.unshifted(node.inputs[0]) == (x, 3) else None
    curve, shift = graph.unshifted(gate)
    if shift == 1 and (node := graph.source(curve, "erf")):
        base, scale = graph.unscaled(node.inputs[0])
        return (ops.gelu, 2) if base is x and is_near(scale, math.sqrt(0.5)) else None
    if shift == 1 and (node := graph.source(curve, "tanh")) and _is_tanh_argument(graph, node.inputs[0], x):
        return ops.gelu_tanh, 2
    return None


@unless_exact
def gated_activation(graph: Rewriter, node: Node) -> Tensor | None:
    if not is_float(node.output.dtype):
        return None
    for signal, gating in either_way(node):
        gate, gate_factor = graph.unscaled(gating)
        for x, factor in dict([(signal, 1.0), graph.unscaled(signal)]).items():
            if found := _gated_by(graph, gate, x):
                return _times(found[0](Tensor(x)), found[1] * factor * gate_factor)
    return None


def needless_scaling(graph: Rewriter, node: Node) -> Tensor | None:
    """Times one, or the factor that `gated_activation` left, taken out again."""
    if not is_float(node.output.dtype):
        return None
    x, factor = graph.unscaled(node.output)
    if x is node.output:
        return None
    changes_nothing = x in node.inputs and factor == 1
    undone = graph.source(x, "gelu", "gelu_tanh", "hard_swish") and math.isclose(factor, 1, rel_tol=_ROUNDING)
    return Tensor(x) if changes_nothing or (undone and not node.exact) else None


def bound_as_clip(graph: Rewriter, node: Node) -> Tensor | None:
    if is_float(node.output.dtype):
        for x, bound in either_way(node):
            if (number := scalar(bound)) is not None and not math.isnan(number):
                low, high = (number, math.inf) if label(node) == "max" else (-math.inf, number)
                return _clip(graph, x, low, high)
    return None


def _clip(graph: Rewriter, x: Value, low: float, high: float) -> Tensor:
    if inner := graph.source(x, "clip"):
        x = inner.inputs[0]
        low, high = (min(max(bound, low), high) for bound in bounds_of(inner))
    return ops.clip(Tensor(x), low, high)


def merged_clips(graph: Rewriter, node: Node) -> Tensor | None:
    if graph.source(node.inputs[0], "clip"):
        return _clip(graph, node.inputs[0], *bounds_of(node))
    return None


def needless_cast(graph: Rewriter, node: Node) -> Tensor | None:
    return Tensor(node.inputs[0]) if node.inputs[0].dtype == node.output.dtype else None


RULES: Rules = {
    "mul": [gated_activation, needless_scaling],
    "div": [needless_scaling],
    "max": [bound_as_clip],
    "min": [bound_as_clip],
    "clip": [merged_clips],
    "cast": [needless_cast],
}
