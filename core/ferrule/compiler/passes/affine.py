"""Folds constant scales, shifts and pads into the layer next to them. Batch norm is a scale and a shift."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.compiler.passes.exactness.weights import is_round
from ferrule.compiler.passes.rewriter import Rewriter, Rules, either_way, label, scalar, unless_exact
from ferrule.graph.dtypes import is_float
from ferrule.graph.ir import Node, Value
from ferrule.graph.mapped import drop_pages
from ferrule.graph.narrow import is_narrow
from ferrule.graph.symbolic import same, same_shape
from ferrule.kinds.attributes import ConvAttrs, PadAttrs, QuantizedAttrs
from ferrule.ops import Tensor
from ferrule.ops.quantization import Quantized


def _affine(node: Node) -> tuple[Value, np.ndarray | None, np.ndarray | None] | None:
    """A node as `x * scale` or `x + shift`."""
    op = label(node)
    for x, constant in either_way(node) if op in ("add", "mul") else [node.inputs]:
        if constant.data is not None and is_float(x.dtype) and same_shape(x.shape, node.output.shape):
            data = np.reciprocal(constant.data) if op == "div" else -constant.data if op == "sub" else constant.data
            if np.isfinite(data).all():
                return (x, data, None) if op in ("mul", "div") else (x, None, data)
    return None


def _per_channel(data: np.ndarray, y: Value, layer: Node) -> np.ndarray | None:
    """A constant that is applied to y as one number for each of the layer's channels, if it is that."""
    channels = layer.output.shape[-1]
    if type(channels) is not int:
        return None
    along_last = data.ndim and data.size == data.shape[-1] and same(y.shape[-1], channels)
    return np.full(channels, data.reshape(-1)) if data.size == 1 or along_last else None


@unless_exact
def into_weights(graph: Rewriter, node: Node) -> Tensor | None:
    if (found := _affine(node)) is None:
        return None
    y, scale, shift = found
    layer = graph.sole_source(graph.before_reshape(y), "conv", "conv_transpose", "matmul")
    if layer is None or layer.exact or any(value.data is None for value in layer.inputs[1:]):
        return None
    per_channel = _per_channel(shift if scale is None else scale, y, layer)  # type: ignore[arg-type]
    if per_channel is None:
        return None
    if layer.kind == "matmul" and is_narrow(layer.inputs[1]) and scale is not None and scale.size == 1:
        return None  # twice the bytes to read would cost more than the multiplication
    x, w, *bias = layer.inputs
    if scale is None:
        bias = [_combined(graph, np.add, bias[0], per_channel) if bias else graph.constant(per_channel)]
    else:
        w, *bias = (_combined(graph, np.multiply, constant, per_channel) for constant in (w, *bias))
    result = Value(layer.output.dtype, layer.output.shape)
    graph.append(Node(layer.kind, (x, w, *bias), (result,), layer.attrs, layer.name))
    graph.name = layer.name
    return Tensor(result).reshape(y.shape)


def _combined(graph: Rewriter, operation: np.ufunc, constant: Value, per_channel: np.ndarray) -> Value:
    assert constant.data is not None
    result = operation(constant.data.astype(constant.dtype, copy=False), per_channel)
    drop_pages(constant.data)
    return graph.constant(np.asarray(result, constant.dtype))


@unless_exact
def into_norm(graph: Rewriter, node: Node) -> Tensor | None:
    if (found := _affine(node)) is None:
        return None
    y, scale, shift = found
    layer = graph.sole_source(y, "norm")
    if layer is None or any(value.data is None for value in layer.inputs[1:]):
        return None
    x, gain, bias = map(Tensor, layer.inputs)
    if scale is None:
        bias = bias + ops.tensor(shift)
    else:
        gain, bias = gain * ops.tensor(scale), bias * ops.tensor(scale)
    graph.name = layer.name
    return ops.node("norm", [x, gain, bias], layer.attrs)


@unless_exact
def bias_into_quantized(graph: Rewriter, node: Node) -> Tensor | None:
    if (found := _affine(node)) is None or found[2] is None:
        return None
    y, _, shift = found
    layer = graph.sole_source(y, "quantized")
    if layer is None or QuantizedAttrs.of(layer).kind not in ("conv", "matmul") or len(layer.inputs) != 6:
        return None
    bias = _per_channel(shift, y, layer)  # type: ignore[arg-type]
    if bias is None or np.isfinite(QuantizedAttrs.of(layer).clip).any():
        return None
    graph.name = layer.name
    operand = [ops.tensor(np.array(data, y.dtype)) for data in (bias, [1], [0])]
    return ops.node("quantized", [*map(Tensor, layer.inputs), *operand], layer.attrs)


def bias_after_sums(graph: Rewriter, node: Node) -> Tensor | None:
    """Kernels may start their sums from the bias, and would then round a count at every term."""
    x, w, *bias = map(Tensor, node.inputs)
    if not node.exact or not bias or (bias[0].data is not None and is_round(bias[0].data)):
        return None
    return ops.node(node.kind, [x, w], node.attrs) + bias[0] if is_float(x.dtype) else None


def pad_into_conv(graph: Rewriter, node: Node) -> Tensor | None:
    quantized = Quantized.of(node) if node.kind == "quantized" else None
    if quantized and quantized.kind != "conv":
        return None
    zero = scalar(quantized.operands[0].zero_point) if quantized else 0
    padded = graph.before_transpose(node.inputs[0])  # an NCHW model's input is padded before it is transposed
    if (source := graph.source(padded.stored, "pad")) is None:
        return None
    x, pad = Tensor(source.inputs[0], padded.order), PadAttrs.of(source)
    batch, *spatial, channels = (pad.pads[axis] for axis in x.order)
    if pad.mode != "constant" or pad.value != zero or not all(same(size, 0) for size in (*batch, *channels)):
        return None
    conv = ConvAttrs.of(quantized or node)
    conv = conv.replace(pads=tuple((a + c, b + d) for (a, b), (c, d) in zip(conv.pads, spatial)))
    attrs = QuantizedAttrs.of(node).replace(attrs=conv) if quantized else conv
    return Tensor(graph.emit(node.kind, [x.value, *node.inputs[1:]], attrs)[0])


RULES: Rules = {
    **{op: [into_weights, into_norm, bias_into_quantized] for op in ("add", "sub", "mul", "div")},
    "conv": [pad_into_conv],
    "quantized": [pad_into_conv],
}
EXACT_RULES: Rules = {kind: [bias_after_sums] for kind in ("conv", "conv_transpose", "matmul")}
