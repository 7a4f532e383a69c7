"""Turns dequantize, float operator, quantize into one `quantized` node, and keeps movement on integers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule import ops
from ferrule.compiler.passes.exactness.weights import only_counts
from ferrule.compiler.passes.rewriter import Rewriter, Rules, bounds_of, either_way, label, scalar
from ferrule.graph.dtypes import FLOAT32, INT32
from ferrule.graph.ir import Node, Shape, Value
from ferrule.graph.symbolic import same, same_shape
from ferrule.kinds.attributes import ConcatAttrs, PadAttrs, QuantizedAttrs, TransposeAttrs, ViewAttrs
from ferrule.kinds.base import with_size
from ferrule.ops import Tensor
from ferrule.ops.quantization import Operand

_UNBOUNDED = (-math.inf, math.inf)
_LAYERS = ("conv", "conv_transpose", "matmul")
_FUSED_KINDS = (*_LAYERS, "pool", "resize", "reduce", "softmax", "map")
_DEEPEST_MOVEMENT = 8

Integers = Operand[Tensor]


def _is_per_tensor(operand: Integers) -> bool:
    return same(operand.scale.size, 1) and same(operand.zero_point.size, 1)


def _with_tensor(operand: Integers, tensor: Tensor) -> Integers:
    ones = (1,) * tensor.ndim
    return Operand(tensor, operand.scale.reshape(ones), operand.zero_point.reshape(ones))


def _same_grid(a: Integers, scale: Tensor, zero_point: Tensor) -> bool:
    return a.tensor.dtype == zero_point.dtype and all(
        x.stored is y.stored or (scalar(x.stored) is not None and scalar(x.stored) == scalar(y.stored))
        for x, y in ((a.scale, scale), (a.zero_point, zero_point))
    )


def _reshaped_parameter(parameter: Tensor, old: Shape, new: Shape) -> Tensor | None:
    """A scale after its tensor's reshape, if the one axis that it varies along is still there."""
    axes = [axis for axis, size in enumerate(parameter.shape) if not same(size, 1)]
    if not axes:
        return parameter.reshape((1,) * len(new))
    for axis, size in enumerate(new if len(axes) == 1 else ()):
        if same(size, old[axes[0]]) and same(math.prod(new[:axis]), math.prod(old[: axes[0]])):
            return parameter.reshape(with_size((1,) * len(new), axis, size))
    return None


def _moved(node: Node, operands: Sequence[Integers]) -> Integers | None:
    """A movement node, done on the integers instead."""
    first, attrs = operands[0], node.attrs
    pieces = (first.tensor, first.scale, first.zero_point)
    view = ViewAttrs.of(node) if node.kind == "view" else None
    if isinstance(view, TransposeAttrs):
        return Operand(*(piece.transpose(view.perm) for piece in pieces))
    if view is not None and view.op == "reshape":
        scale, zero_point = (_reshaped_parameter(piece, first.tensor.shape, view.shape) for piece in pieces[1:])
        return (
            None
            if scale is None or zero_point is None
            else Operand(first.tensor.reshape(view.shape), scale, zero_point)
        )
    if not _is_per_tensor(first) or not all(_same_grid(other, *pieces[1:]) for other in operands[1:]):
        return None
    if node.kind == "pad" and (pad := PadAttrs.of(node)).mode == "constant":
        if pad.value != 0 or first.zero_point.data is None:
            return None
        attrs = pad.replace(value=first.zero_point.data.item())
    inputs = [operand.tensor for operand in operands] + [*map(Tensor, node.inputs[len(operands) :])]
    return _with_tensor(first, ops.node(node.kind, inputs, attrs))


def _integers(graph: Rewriter, value: Value, depth: int = _DEEPEST_MOVEMENT) -> Integers | None:
    """The quantised tensor that a value is, seen through movement and through the cast of `ops.centered`."""
    if (value, depth) not in graph.findings:
        graph.findings[value, depth] = _find_integers(graph, value, depth)
    return graph.findings[value, depth]


def _find_integers(graph: Rewriter, value: Value, depth: int) -> Integers | None:
    if node := graph.source(value, "dequantize"):
        return (
            Operand(*map(Tensor, node.inputs)) if value.dtype == FLOAT32 and node.inputs[0].dtype.kind in "iu" else None
        )
    if value.dtype == INT32 and (node := graph.source(value, "cast")):
        found = _integers(graph, node.inputs[0], depth) if graph.source(node.inputs[0], "dequantize") else None
        return found if found and scalar(found.scale.stored) == 1 and found.tensor.dtype.itemsize == 1 else None
    if depth and (node := graph.source(value, "view", "concat", "pad", "gather")):
        operands = []
        for moved in node.inputs[: 1 if node.kind == "gather" else None]:
            if (operand := _integers(graph, moved, depth - 1)) is None:
                return None
            operands.append(operand)
        name, graph.name = graph.name, node.name
        result = _moved(node, operands)
        graph.name = name
        return result
    return None


def _operands(graph: Rewriter, node: Node) -> list[Integers] | None:
    operands = []
    for position, value in enumerate(node.inputs):
        operand = _integers(graph, value)
        if node.kind in _LAYERS and position == 2 and value.data is not None and value.dtype == FLOAT32:
            operand = Operand(Tensor(value), ops.tensor([1], FLOAT32), ops.tensor([0], FLOAT32))
        elif operand is None or (position < 2 and operand.tensor.dtype.itemsize > 2):
            return None
        operands.append(operand)
    return operands


def _fuse(
    graph: Rewriter, node: Node, operands: Sequence[Integers], clip: tuple[float, float], output: Sequence[Tensor] = ()
) -> Tensor:
    inputs = [piece.value for o in operands for piece in (o.tensor, o.scale, o.zero_point)] + [x.value for x in output]
    graph.name = node.name
    attrs = QuantizedAttrs.parse({"kind": node.kind, "attrs": node.attrs, "clip": clip})
    return Tensor(graph.emit("quantized", inputs, attrs)[0])


def _quantized(graph: Rewriter, x: Value, scale: Tensor, zero_point: Tensor) -> Tensor | None:
    """`quantize(x)` on a per-tensor grid, without the floats if that can be done."""
    if (found := _integers(graph, x)) and _same_grid(found, scale, zero_point):
        return found.tensor
    if join := graph.sole_source(x, "concat"):
        pieces = [_integers(graph, value) for value in join.inputs]
        if all(pieces):
            graph.name = join.name
            return ops.concat([_requantized(p, scale, zero_point) for p in pieces if p], ConcatAttrs.of(join).axis)
    clip, inner = _UNBOUNDED, graph.before_reshape(x)
    if (bound := graph.sole_source(inner, "clip")) and not _integers(graph, bound.inputs[0]):
        clip, inner = bounds_of(bound), graph.before_reshape(bound.inputs[0])
    node = graph.producers.get(inner)
    if node is None or node.kind not in _FUSED_KINDS or not graph.sole_source(inner, label(node)):
        return None
    if inner.dtype != FLOAT32 or any(value.dtype != FLOAT32 for value in node.inputs):
        return None
    operands, ones = _operands(graph, node), (1,) * len(inner.shape)
    if operands is None:
        return None
    return _fuse(graph, node, operands, clip, [scale.reshape(ones), zero_point.reshape(ones)]).reshape(x.shape)


def _requantized(operand: Integers, scale: Tensor, zero_point: Tensor) -> Tensor:
    if _same_grid(operand, scale, zero_point):
        return operand.tensor
    return ops.quantize(ops.dequantize(operand.tensor, operand.scale, operand.zero_point), scale, zero_point)


def fuse_with_integer_output(graph: Rewriter, node: Node) -> Tensor | None:
    x, scale, zero_point = node.inputs
    if same(scale.size, 1) and same(zero_point.size, 1) and node.output.dtype.kind in "iu" and x.dtype == FLOAT32:
        return _quantized(graph, x, Tensor(scale), Tensor(zero_point))
    return None


def _counts(operands: Sequence[Integers]) -> bool:
    """A layer that counts must stay exact, and one scale in place of the model's two would round its result."""
    weights = operands[1].tensor.data
    return weights is not None and only_counts(weights)


def fuse_with_float_output(graph: Rewriter, node: Node) -> Tensor | None:
    operands = _operands(graph, node) if node.output.dtype == FLOAT32 else None
    if operands is None or operands[0].tensor.data is not None or _counts(operands):
        return None
    return _fuse(graph, node, operands, _UNBOUNDED)


def _split_scale(graph: Rewriter, scale: Value) -> tuple[Tensor, Tensor] | None:
    """The scale of an integer product, as one number for the data and a constant row for the weights."""
    one = ops.tensor(1, FLOAT32)
    candidates = [(Tensor(scale), one), (one, Tensor(scale))]
    if (product := graph.source(graph.before_reshape(scale), "mul")) and same(scale.size, scale.shape[-1]):
        candidates[:0] = [(Tensor(a), Tensor(b)) for a, b in either_way(product)]
    for of_data, of_weights in candidates:
        is_row = not of_weights.ndim or same(of_weights.size, of_weights.shape[-1])
        if same(of_data.size, 1) and of_weights.data is not None and is_row:
            return of_data, of_weights
    return None


def _integer_product(graph: Rewriter, value: Value) -> tuple[Node, Value, Value | None] | None:
    """The product behind an int32 tensor, its result as a 1-D convolution reshapes it, and a bias that is added."""
    add = graph.sole_source(value, "add")
    for result, bias in either_way(add) if add else [(value, None)]:
        product = graph.sole_source(graph.before_reshape(result), "matmul", "conv")
        if product and len(product.inputs) == 2 and same(product.output.shape[-1], result.shape[-1]):
            return product, result, bias
    return None


def fuse_integer_product(graph: Rewriter, node: Node) -> Tensor | None:
    """`float(centered(a) @ centered(b) + bias) * scale`, as dynamic quantisation writes it. The bias is optional."""
    for floats, scale in either_way(node):
        cast = graph.sole_source(floats, "cast")
        if cast is None or cast.inputs[0].dtype != INT32 or floats.dtype != FLOAT32 or not floats.shape:
            continue
        if (found := _integer_product(graph, cast.inputs[0])) is None:
            continue
        product, result, bias = found
        operands, scales = _operands(graph, product), _split_scale(graph, scale)
        if operands and scales and not _counts(operands) and same_shape(result.shape, node.output.shape):
            scaled = [
                Operand(o.tensor, s.reshape((1,) * (o.tensor.ndim - 1) + (-1,)), o.zero_point)
                for o, s in zip(operands, scales)
            ]
            y = _fuse(graph, product, scaled, _UNBOUNDED).reshape(result.shape)
            return y if bias is None else y + Tensor(bias).astype(FLOAT32) * Tensor(scale)
    return None


def gather_integers(graph: Rewriter, node: Node) -> Tensor | None:
    """An embedding table stays small."""
    found = _integers(graph, node.output) if node.output.dtype == FLOAT32 else None
    return ops.dequantize(found.tensor, found.scale, found.zero_point) if found else None


INTEGER_OUTPUT_RULES: Rules = {"quantize": [fuse_with_integer_output]}
FLOAT_OUTPUT_RULES: Rules = {
    **{kind: [fuse_with_float_output] for kind in _LAYERS},
    "mul": [fuse_integer_product],
    "gather": [gather_integers],
}
