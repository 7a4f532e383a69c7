"""Runs a 1x1 convolution where there are fewer pixels: after an average pool, and before a resize that enlarges.

Segmentation heads go furthest. They pool an image to one pixel, stretch it back and join it to the other features.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ferrule import ops
from ferrule.compiler.passes.rewriter import Rewriter, Rules, unless_exact
from ferrule.graph.ir import Node, Value
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import ConcatAttrs, ConvAttrs, PoolAttrs, ResizeAttrs, ViewAttrs, WindowAttrs
from ferrule.ops import Tensor

#: With fewer channels, one more pass over the result costs what the products that are saved do.
_FEWEST_ENLARGED = 32


class _Part(NamedTuple):
    """Some of a layer's input channels, and their weights."""

    x: Value
    weights: Tensor


def _is_unpadded(attrs: WindowAttrs) -> bool:
    return all(same(size, 0) for pair in attrs.pads for size in pair)


def _is_pointwise(conv: Node) -> bool:
    weights, attrs = conv.inputs[1], ConvAttrs.of(conv)
    is_plain = attrs.groups == 1 and set(attrs.strides) == {1} and _is_unpadded(attrs)
    return is_plain and weights.data is not None and set(weights.shape[:-2]) == {1}


def _pieces(graph: Rewriter, conv: Node) -> Sequence[Value]:
    """What a 1x1 layer's input is joined from, or that input alone. Another layer has none."""
    if not _is_pointwise(conv):
        return []
    x = conv.inputs[0]
    concat = graph.sole_source(x, "concat")
    is_joined = concat and ConcatAttrs.of(concat).axis == len(x.shape) - 1
    pieces = concat.inputs if concat and is_joined else [x]
    return pieces if all(type(piece.shape[-1]) is int for piece in pieces) else []


def _parts(conv: Node, pieces: Sequence[Value]) -> list[_Part]:
    parts, start = [], 0
    for piece in pieces:
        parts.append(_Part(piece, Tensor(conv.inputs[1])[..., start : start + piece.shape[-1], :]))
        start += piece.shape[-1]
    return parts


def _convolved(conv: Node, parts: Sequence[_Part], has_bias: bool) -> Tensor:
    x, weights = ops.concat([Tensor(part.x) for part in parts], -1), ops.concat([part.weights for part in parts], -2)
    return ops.node("conv", [x, weights, *map(Tensor, conv.inputs[2:] if has_bias else [])], conv.attrs)


def _blends_pixels(resize: Node) -> bool:
    """Whether each result is a weighted mean of one channel. A crop may fill in another value."""
    attrs = ResizeAttrs.of(resize)
    keeps_channels = same(resize.inputs[0].shape[-1], attrs.shape[-1]) and attrs.scales[-1] in (None, 1)
    return keeps_channels and attrs.coordinates != "tf_crop_and_resize"


def _one_pixel(graph: Rewriter, value: Value) -> Value | None:
    """The single pixel that a value repeats, if it does."""
    node = graph.source(value, "resize", "view")
    if node is None or not (ViewAttrs.of(node).op == "broadcast" if node.kind == "view" else _blends_pixels(node)):
        return None
    pixel, *_ = node.inputs
    expected = (value.shape[0], *[1] * (len(value.shape) - 2), value.shape[-1])
    return pixel if all(map(same, pixel.shape, expected)) else None


@unless_exact
def as_bias(graph: Rewriter, node: Node) -> Tensor | None:
    pieces = _pieces(graph, node)
    pixels = [_one_pixel(graph, piece) for piece in pieces]
    if all(pixels) or not any(pixels):
        return None
    pairs = list(zip(_parts(node, pieces), pixels))
    offset = _convolved(node, [part._replace(x=pixel) for part, pixel in pairs if pixel], has_bias=True)
    return _convolved(node, [part for part, pixel in pairs if not pixel], has_bias=False) + offset


def _enlargement(graph: Rewriter, value: Value) -> Node | None:
    resize = graph.sole_source(value, "resize")
    if resize is None or resize.exact or not _blends_pixels(resize) or value.shape[-1] < _FEWEST_ENLARGED:
        return None
    return resize if math.prod(value.shape) >= 2 * math.prod(resize.inputs[0].shape) else None


@unless_exact
def before_enlarging(graph: Rewriter, node: Node) -> Tensor | None:
    pieces = _pieces(graph, node)
    resizes = [_enlargement(graph, piece) for piece in pieces]
    if not any(resizes):
        return None
    pairs, terms = list(zip(_parts(node, pieces), resizes)), list[Tensor]()
    for part, resize in pairs:
        if resize:
            small = _convolved(node, [part._replace(x=resize.inputs[0])], has_bias=not terms)
            terms.append(ops.node("resize", [small], ResizeAttrs.of(resize).replace(shape=node.output.shape)))
    if rest := [part for part, resize in pairs if not resize]:
        terms.insert(0, _convolved(node, rest, has_bias=False))
    return sum(terms[1:], terms[0])


@unless_exact
def after_pooling(graph: Rewriter, node: Node) -> Tensor | None:
    attrs, conv = PoolAttrs.of(node), graph.sole_source(node.inputs[0], "conv")
    shrinks = attrs.op == "average" and math.prod(attrs.strides) > 1 and _is_unpadded(attrs)
    if not shrinks or conv is None or conv.exact or not _is_pointwise(conv):
        return None
    x, *constants = map(Tensor, conv.inputs)
    return ops.node("conv", [ops.node("pool", [x], attrs), *constants], conv.attrs)


RULES: Rules = {"conv": [as_bias, before_enlarging], "pool": [after_pooling]}
