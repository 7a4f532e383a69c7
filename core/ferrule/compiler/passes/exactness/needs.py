"""Follows each step or pole of the model back to the nodes whose rounding it would magnify."""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from ferrule.compiler.passes.exactness.origins import (
    CHEAP,
    CLEAR_OF_ZERO,
    LAYERS,
    OPAQUE,
    ROUNDINGS,
    Origins,
    has_constant_weights,
)
from ferrule.compiler.passes.rewriter import either_way, label, scalar
from ferrule.graph.dtypes import is_float
from ferrule.graph.ir import Graph, Node, Value
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import NormAttrs, ReduceAttrs


class Need(IntEnum):
    """How much a value's readers count on it. Each reaches further back than the one before."""

    NONE = 0
    #: It is rounded, ranked or held to a threshold. This reaches the nearest trained layers.
    STEP = 1
    #: Zero is special. This also passes through layers without a bias, which keep an area of zeros.
    ZERO = 2
    #: It is tested for equality. This also reaches values that lie on a trained offset.
    EQUAL = 3


Needs = Iterator[tuple[Value, Need]]

_STEPS = ROUNDINGS | {"rem", "bitcast", "asin", "acos", "acosh", "atanh", "argreduce", "sort", "indexed_pool"}
_COMPARISONS = ("eq", "lt", "le")
#: These take zero to another number.
_LEAVING_ZERO = frozenset({"exp", "sigmoid", "hard_sigmoid", "softplus", "softmax", "cos", "cosh"})


def mark_exact(graph: Graph, is_body: bool) -> None:
    """Set `Node.exact`. What reads the results of a loop's body is not in its graph, and may be anything."""
    with np.errstate(all="ignore"):
        origins = Origins(graph)
    needs: dict[Value, Need] = {}

    def ask(value: Value, need: Need) -> None:
        if is_float(value.dtype) and (need == Need.EQUAL or value not in origins.inexact):
            needs[value] = max(need, needs.get(value, Need.NONE))

    for value in graph.outputs if is_body else ():
        ask(value, Need.ZERO)
    for node in reversed(graph.nodes):
        need = needs.get(node.output, Need.NONE) if node.outputs else Need.NONE
        # The parts of a `bilinear` round its positions to pixels.
        node.exact = (
            bool(need) or node.kind == "bilinear" or node in origins.handmade or _would_mix_sizes(node, origins)
        )
        for value, own in _own_needs(node, origins):
            ask(value, own)
        for value, passed in _passed_on(node, need, origins) if need else ():
            ask(value, passed)


def _would_mix_sizes(node: Node, origins: Origins) -> bool:
    """A method that works on tiles of pixels would carry noise into holes, or out of a huge filler or quotient."""
    if node.kind != "conv" or not ((x := node.inputs[0]) in origins.masked or x in origins.uneven):
        return False
    *window, inputs, _ = node.inputs[1].shape
    if not any(same(size, 1) for size in window[-2:]):
        return True
    # Models of speech blank the padding before each layer, whose trained bias then fills it.
    is_filled_again = x in origins.blanked and x not in origins.uneven and node.output in origins.inexact
    return not (is_filled_again or same(inputs, 1) or same(math.prod(window), 1))


def _own_needs(node: Node, origins: Origins) -> Needs:
    """What a node asks of its inputs, whatever becomes of its result."""
    op, inputs = label(node), node.inputs
    if op in OPAQUE:
        yield from ((value, Need.ZERO) for value in inputs)
    elif op == "bilinear":
        yield from ((value, Need.STEP) for value in inputs[1:])
    elif op in _COMPARISONS:
        yield from ((x, _need_to_compare(op, other)) for x, other in either_way(node) if x is not other)
    elif op in ("sign", "atan2") or (op == "cast" and node.output.dtype.kind == "b"):
        yield from ((value, Need.ZERO) for value in inputs)
    elif op in _STEPS or (op == "cast" and not is_float(node.output.dtype)):
        yield from ((value, Need.STEP) for value in inputs)
    elif op in ("sqrt", "log") or (op == "pow" and not _is_polynomial(node)):
        if origins.may_vanish(inputs[0]):
            yield inputs[0], Need.ZERO
    elif op == "div" and is_float(node.output.dtype):
        if origins.may_vanish(inputs[1]):
            yield inputs[1], Need.ZERO
        if origins.magnifies(node):
            yield inputs[0], Need.ZERO
    elif _normalises_pixels(node, origins):
        yield inputs[0], Need.STEP
    elif op == "mul":
        yield from ((x, Need.ZERO) for x, factor in either_way(node) if factor in origins.magnified)


def _normalises_pixels(node: Node, origins: Origins) -> bool:
    """A norm over channels divides a pixel of zeros by the root of its epsilon. One over an image has no such poles."""
    if node.kind == "norm":
        axes = NormAttrs.of(node).axes
    elif node.kind == "reduce" and origins.is_variance(node.output):
        axes = ReduceAttrs.of(node).axes
    else:
        return False
    return len(axes) == 1 and (len(node.output.shape) == 4 or node.inputs[0] in origins.convolved)


def _need_to_compare(op: str, other: Value) -> Need:
    threshold = scalar(other) if is_float(other.dtype) else None
    if threshold is None:  # such as a peak and the maximum of its neighbours
        return Need.EQUAL
    if not math.isfinite(threshold):
        return Need.NONE
    if op == "eq":
        return Need.EQUAL
    return Need.ZERO if abs(threshold) < CLEAR_OF_ZERO else Need.STEP


def _is_polynomial(power: Node) -> bool:
    exponent = scalar(power.inputs[1])
    return exponent is not None and exponent >= 0 and exponent.is_integer()


def _passed_on(node: Node, need: Need, origins: Origins) -> Needs:
    """What a node must ask of its inputs, so that its result meets a need."""
    op = label(node)
    if has_constant_weights(node) and node not in origins.handmade:
        keeps_zeros = node.output not in origins.inexact
        need = Need.ZERO if keeps_zeros and need >= Need.ZERO else Need.NONE
    elif op in ROUNDINGS or (node.kind not in CHEAP and node.kind not in LAYERS):
        need = Need.NONE
    elif op in _LEAVING_ZERO and need == Need.ZERO:
        need = Need.STEP
    elif op in ("add", "sub") and not origins.inexact.isdisjoint(node.inputs):
        need = Need.EQUAL  # an offset is taken back, or else the need is this already
    if need:
        yield from ((value, need) for value in node.inputs)
