"""The fused float operators that onnxruntime's optimisers write, in the com.microsoft domain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.graph.dtypes import INT32
from ferrule.ops import Tensor
from ferrule.readers.onnx import table
from ferrule.readers.onnx.operators.elementwise import swish
from ferrule.readers.onnx.operators.layers import conv, gemm, scaled
from ferrule.readers.onnx.operators.normalization import group_norm, layer_norm
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


operator("com.microsoft.Gelu")(lambda x: ops.gelu(x))
operator("com.microsoft.BiasGelu")(lambda x, bias: ops.gelu(x + bias))
operator("com.microsoft.FastGelu")(lambda x, bias=None: ops.gelu_tanh(plus(x, bias)))
operator("com.microsoft.GemmFastGelu")(lambda x, w, bias=None: ops.gelu_tanh(ops.matmul(x, w, bias)))
operator("com.microsoft.QuickGelu")(lambda x, *, alpha=1.702: swish(x, alpha=alpha))
operator("com.microsoft.BiasAdd")(lambda x, bias, skip: x + bias + skip)


@operator("com.microsoft.BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    values, gates = ops.split(x + bias, 2, -1)
    return values * ops.gelu(gates)


def _activate(x: Tensor, name: str, **parameters: float | None) -> Tensor:
    if not name:
        return x
    activation = table.find(name)
    if activation is None or activation.signature.takes_node:
        raise ModelError(f"{name!r} is not an activation")
    given = {key: value for key, value in parameters.items() if value is not None}
    ops.check(not activation.unknown(given), "{} does not take {}", name, list(given))
    y = activation.call([x], given)
    ops.check(isinstance(y, Tensor), "{!r} is not an activation", name)
    return y


@operator("com.microsoft.FusedConv", forwards_to=conv)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    return _activate(plus(conv(x, w, bias, **attributes), residual), activation, **dict(zip(names, activation_params)))


@operator("com.microsoft.FusedGemm", forwards_to=gemm)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    y = gemm(a, b, c, **attributes)
    return _activate(y, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)


@operator("com.microsoft.NhwcConv", forwards_to=conv)
def nhwc_conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    return ops.channels_last(conv(ops.channels_first(x), ops.channels_first(w), bias, **attributes))


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, swap: int, batch_inside: int) -> Tensor:
        x = x.moveaxis(0, -2) if batch_inside else x
        return x.moveaxis(-1, -2) if swap and x.ndim > 1 else x

    return scaled(ops.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha)


@operator("com.microsoft.GroupNorm")
def fused_group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    y = group_norm(ops.channels_first(x) if channels_last else x, scale, bias, num_groups=groups, epsilon=epsilon)
    y = ops.silu(y) if activation else y
    return ops.channels_last(y) if channels_last else y


@operator("com.microsoft.SkipGroupNorm", forwards_to=fused_group_norm)
def skip_group_norm(
    x: Tensor, scale: Tensor, shift: Tensor, skip: Tensor, bias: Tensor | None = None, **attributes: Any
) -> tuple[Tensor, Tensor]:
    ops.check(attributes.get("channels_last", 1), "it is defined only with the channels last")
    total = plus(x, bias) + (skip[:, None, None] if skip.ndim == 2 else skip)
    return fused_group_norm(total, scale, shift, **attributes), total


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    node: OnnxNode,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    total = plus(x, bias) + skip
    y, *moments = layer_norm(total, scale, shift, node=node, epsilon=epsilon)
    return y, *(moments or (None, None)), total


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = plus(x, bias) + skip
    inverse = 1 / ops.sqrt(ops.reduce("mean", total * total, [-1]) + epsilon)
    y = ops.norm(total, [-1], scale, epsilon=epsilon, center=False)
    return y, ops.full(inverse.shape, 0, x.dtype), inverse, total


@operator("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    tokens: Tensor,
    segments: Tensor | None,
    token_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    batch, length = ops.with_rank(tokens, 2).shape
    positions = ops.arange(length) if positions is None else positions
    total = ops.take(token_table, tokens) + ops.take(position_table, positions)
    if segments is not None and segment_table is not None:
        total = total + ops.take(segment_table, segments)
    mask = ops.full([batch, 1], 0, INT32) if mask is None else mask
    lengths = ops.reduce("sum", ops.equal(mask, 1).astype(INT32), [1], keepdims=False)
    return ops.norm(total, [-1], scale, shift, epsilon=epsilon), lengths, total
