"""Takes channels that are the same at every pixel out of a 1x1 convolution, where they are only a bias.

Segmentation heads pool an image to one pixel, stretch it back and join it to the other features.
"""

from __future__ import annotations

from ferrule import ops
from ferrule.compiler.passes.rewriter import Rewriter, Rules, unless_exact
from ferrule.graph.ir import Node, Value
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import ConcatAttrs, ConvAttrs, ResizeAttrs, ViewAttrs
from ferrule.ops import Tensor


def _one_pixel(graph: Rewriter, value: Value) -> Value | None:
    """The single pixel that a value repeats, if it does."""
    node = graph.source(value, "resize", "view")
    if node is None or (node.kind == "view" and ViewAttrs.of(node).op != "broadcast"):
        return None
    if node.kind == "resize" and ResizeAttrs.of(node).coordinates == "tf_crop_and_resize":
        return None  # it may fill in another value
    pixel, *_ = node.inputs
    expected = (value.shape[0], *[1] * (len(value.shape) - 2), value.shape[-1])
    return pixel if all(map(same, pixel.shape, expected)) else None


@unless_exact
def as_bias(graph: Rewriter, node: Node) -> Tensor | None:
    (x, w, *bias), attrs = node.inputs, ConvAttrs.of(node)
    concat = graph.sole_source(x, "concat")
    if concat is None or ConcatAttrs.of(concat).axis != len(x.shape) - 1 or w.data is None or attrs.groups != 1:
        return None
    if set(w.shape[:-2]) != {1} or not all(same(size, 0) for pair in attrs.pads for size in pair):
        return None
    pixels = [_one_pixel(graph, part) for part in concat.inputs]
    if all(pixels) or not any(pixels) or any(type(part.shape[-1]) is not int for part in concat.inputs):
        return None
    varying: list[tuple[Tensor, Tensor]] = []
    uniform: list[tuple[Tensor, Tensor]] = []
    start = 0
    for part, pixel in zip(concat.inputs, pixels):
        weights = Tensor(w)[..., start : start + part.shape[-1], :]
        (uniform if pixel else varying).append((Tensor(pixel or part), weights))
        start += part.shape[-1]

    def convolve(pairs: list[tuple[Tensor, Tensor]], *extra: Value) -> Tensor:
        parts, weights = zip(*pairs)
        return ops.node("conv", [ops.concat(parts, -1), ops.concat(weights, -2), *map(Tensor, extra)], attrs)

    offset = convolve(uniform, *bias)
    return convolve(varying) + offset


RULES: Rules = {"conv": [as_bias]}
