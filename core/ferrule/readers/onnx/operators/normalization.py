"""Softmax and the normalisation layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32
from ferrule.kinds.base import with_size
from ferrule.ops import Tensor
from ferrule.readers.onnx.dtypes import dtype_of
from ferrule.readers.onnx.operators.random import draw
from ferrule.readers.onnx.operators.shapes import as_matrix
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator


def over_later_axes(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int) -> Tensor:
    """Before opset 13, the axis and all later ones count as one."""
    if axis in (-1, x.ndim - 1):
        return function(x, axis)
    return function(as_matrix(x, axis=axis), 1).reshape(x.shape)


def _along_one_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def build(x: Tensor, *, node: OnnxNode, axis: int | None = None) -> Tensor:
        if node.opset >= 13:
            return function(x, -1 if axis is None else axis)
        return over_later_axes(function, x, 1 if axis is None else axis)

    return build


def _hardmax(x: Tensor, axis: int) -> Tensor:
    positions = ops.arange(x.shape[x.axis(axis)]).reshape(with_size((1,) * x.ndim, x.axis(axis), -1))
    return ops.equal(ops.argreduce("max", x, axis), positions).astype(x.dtype)


operator("Softmax")(_along_one_axis(ops.softmax))
operator("LogSoftmax")(_along_one_axis(lambda x, axis: ops.softmax(x, axis, log=True)))
operator("Hardmax")(_along_one_axis(_hardmax))


def per_channel(parameter: Tensor, x: Tensor) -> Tensor:
    """A parameter of shape [C], lined up with axis 1 of x."""
    return parameter.reshape([*parameter.shape, *[1] * (x.ndim - 1 - parameter.ndim)]).astype(x.dtype)


def _at_least_float32(x: Tensor) -> Tensor:
    return x if x.dtype.itemsize >= 4 else x.astype(FLOAT32)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = ops.reduce("mean", x, axes)
    deviation = x - mean
    return mean, ops.reduce("mean", deviation * deviation, axes)


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    running: list[Tensor] = []
    if training_mode:
        seen = [moment.reshape(mean.shape).astype(mean.dtype) for moment in _moments(x, [0, *range(2, x.ndim)])]
        running = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), seen)]
        mean, variance = seen
    wide = _at_least_float32(scale).dtype
    factor = scale.astype(wide) / ops.sqrt(variance.astype(wide) + epsilon)
    offset = bias.astype(wide) - mean.astype(wide) * factor
    return x * per_channel(factor, x) + per_channel(offset, x), *running


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return ops.norm(x, range(2, x.ndim), per_channel(scale, x), per_channel(bias, x), epsilon=epsilon)


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    ops.check(num_groups > 0, "it has {} groups", num_groups)
    ops.with_axes(x, 2)
    grouped = x.reshape([x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]])
    # Opset 18 has a scale and a bias for each group, and later ones for each channel.
    scale, bias = (per_channel(parameter.reshape([num_groups, -1]), grouped) for parameter in (scale, bias))
    return ops.norm(grouped, range(2, grouped.ndim), scale, bias, epsilon=epsilon).reshape(x.shape)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    node: OnnxNode,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    axes = range(x.axis(axis), x.ndim)
    y = ops.norm(x.astype(scale.dtype), axes, scale, bias, epsilon=epsilon)
    if not (node.wants(1) or node.wants(2)):
        return (y,)
    mean, variance = _moments(x.astype(dtype_of(stash_type)), axes)
    return y, mean, 1 / ops.sqrt(variance + epsilon)


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    axes = range(x.axis(axis), x.ndim)
    return ops.norm(x, axes, scale.astype(x.dtype), epsilon=epsilon, center=False).astype(scale.dtype)


@operator("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    mean, variance = _moments(x, axes or range(x.ndim))
    return (x - mean) / (ops.sqrt(variance) + epsilon)


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    ops.check(p in (1, 2), "p must be 1 or 2, not {}", p)
    length = ops.reduce("sum", abs(x), [axis]) if p == 1 else ops.sqrt(ops.reduce("sum", x * x, [axis]))
    return x / ops.where(ops.equal(length, 0), 1, length)


@operator("Dropout")
def dropout(
    x: Tensor,
    share: Tensor | None = None,
    training: Tensor | None = None,
    *,
    node: OnnxNode,
    ratio: float = 0.5,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    if training is not None and training.item():
        ratio = ratio if share is None else share.item()
        ops.check(0 <= ratio < 1, "a ratio of {} is not in [0, 1)", ratio)
        if ratio:
            kept = draw(lambda generator, sizes: generator.uniform(size=sizes) >= ratio, x.shape, bool, node, seed)
            return x * kept.astype(x.dtype) / (1 - ratio), kept
    return x, ops.full(x.shape, 1, bool if node.opset >= 10 else x.dtype)
