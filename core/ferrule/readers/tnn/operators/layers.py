"""Reductions, normalisation and the LSTM."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.errors import UnsupportedOperator
from ferrule.graph.dtypes import INT32
from ferrule.kinds.attributes import ArgreduceOp
from ferrule.ops import Tensor, check, check_sizes, choice
from ferrule.ops.composites import reorder_lstm_gates
from ferrule.readers.tnn.call import Call, operator

Axes = Sequence[int] | None


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    peak = ops.reduce("max", x, axes)
    peak = ops.where(abs(peak) < math.inf, peak, 0)
    return ops.log(ops.reduce("sum", ops.exp(x - peak), axes)) + peak


#: Each keeps the axes that it reduces.
_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceL1": lambda x, axes: ops.reduce("sum", abs(x), axes),
    "ReduceL2": lambda x, axes: ops.sqrt(ops.reduce("sum", x * x, axes)),
    "ReduceLogSum": lambda x, axes: ops.log(ops.reduce("sum", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: ops.reduce("max", x, axes),
    "ReduceMean": lambda x, axes: ops.reduce("mean", x, axes),
    "ReduceMin": lambda x, axes: ops.reduce("min", x, axes),
    "ReduceProd": lambda x, axes: ops.reduce("prod", x, axes),
    "ReduceSum": lambda x, axes: ops.reduce("sum", x, axes),
    "ReduceSumSquare": lambda x, axes: ops.reduce("sum", x * x, axes),
}
_EXTREMES: dict[int, ArgreduceOp] = {0: "min", 1: "max"}


@operator(*_REDUCTIONS)
def _reduce(call: Call) -> Tensor:
    """No count comes before the axes, and none at all means every axis."""
    x, keeps_axes = call[0], call.options.integer()
    axes = sorted({*map(x.axis, call.options.integers(call.options.left))}) or range(x.ndim)
    y = _REDUCTIONS[call.layer.operator](x, axes)
    return y if keeps_axes else y.squeeze(axes)


@operator("ArgMaxOrMin")
def _extreme_index(call: Call) -> Tensor:
    op, axis = choice(_EXTREMES, call.options.integer(), "mode"), call.options.integer()
    keeps_axis, is_last = bool(call.options.integer(1)), bool(call.options.integer(0))
    return ops.argreduce(op, call[0], axis, keeps_axis, is_last).astype(INT32)


@operator("TopK")
def _top_k(call: Call) -> list[Tensor]:
    axis, is_largest, _, count = (call.options.integer(default) for default in (-1, 1, 1, -1))
    values, indices = ops.top_k(call[0], ops.integer(call[1]) if call.has(1) else count, axis, bool(is_largest))
    return [values, indices.astype(INT32)]


@operator("Softmax", "SoftmaxCaffe", "LogSoftmax")
def _softmax(call: Call) -> Tensor:
    return ops.softmax(call[0], call.options.integer(1), log=call.layer.operator == "LogSoftmax")


@operator("LayerNorm")
def _layer_norm(call: Call) -> Tensor:
    x, count = call[0], call.options.integer()
    check(0 < count <= x.ndim, "it cannot normalise {} axes of {}", count, x.shape)
    return ops.norm(x, range(x.ndim - count, x.ndim), call[1], call[2], epsilon=call.options.number(1e-5))


@operator("InstBatchNormCxx")
def _instance_norm(call: Call) -> Tensor:
    x, _ = ops.with_axes(call[0], 3), call.options.integer(0)
    bias = call.by_channel("bias", x) if "bias" in call.entry else None
    return ops.norm(x, range(2, x.ndim), call.by_channel("weights", x), bias, epsilon=call.options.number(1e-5))


@operator("GroupNorm")
def _group_norm(call: Call) -> Tensor:
    x, groups = ops.with_axes(call[0], 2), call.options.integer()
    check_sizes(groups > 0 and x.shape[1] % groups == 0, "{} channels do not make {} groups", x.shape[1], groups)
    channels = [groups, x.shape[1] // groups]
    scale, bias = (call[index].reshape([*channels, *[1] * (x.ndim - 2)]) for index in (1, 2))
    grouped = x.reshape([x.shape[0], *channels, *x.shape[2:]])
    return ops.norm(grouped, range(2, grouped.ndim), scale, bias, epsilon=call.options.number(1e-5)).reshape(x.shape)


@operator("Normalize")
def _normalize(call: Call) -> Tensor:
    x, options = call[0], call.options
    is_spatial, epsilon, _ = options.integer(0), options.number(1e-12), options.integer(1)
    axis, order = options.integer(1), options.integer(2)
    if is_spatial or order not in (1, 2):
        raise UnsupportedOperator("Ferrule has the L1 and L2 norms along one axis, and no other")
    norm = _REDUCTIONS[f"ReduceL{order}"](x, [axis])
    return x / (ops.maximum(norm, epsilon) if order == 2 else norm)


@operator("LSTMONNX", "DynamicRangeQuantizedLSTMONNX")
def _lstm(call: Call) -> list[Tensor]:
    """ONNX's without lengths, and with the directions side by side in the last axis of the first result."""
    _, hidden, direction = call.options.number(), call.options.integer(), call.options.integer(0)
    backwards = choice({0: [False], 1: [True], 2: [False, True]}, direction, "direction")
    check(hidden > 0, "its state has {} values", hidden)
    x = ops.with_axes(call[0], 3)
    x = x.reshape([*x.shape[:2], math.prod(x.shape[2:])])
    count, batch = len(backwards), x.shape[1]
    w, r = call[1].reshape([count, 4 * hidden, x.shape[2]]), call[2].reshape([count, 4 * hidden, hidden])
    biases, shape = call[3].reshape([count, 2, 4 * hidden]), [count, batch, hidden]
    h, c = (call[index].reshape(shape) if call.has(5) else ops.full(shape, 0, x.dtype) for index in (4, 5))
    results = []
    for side, reverse in enumerate(backwards):
        of_input, of_state = (reorder_lstm_gates(each[side], 0).transpose([1, 0]) for each in (w, r))
        gates = ops.matmul(x, of_input, reorder_lstm_gates(biases[side, 0] + biases[side, 1], 0))
        every, last_c = ops.rnn("lstm", gates, of_state, h[side], c[side], reverse=reverse)
        results.append((every, every[0 if reverse else -1], last_c))
    sequences, *states = zip(*results)
    return [ops.concat(sequences, 2), *map(ops.stack, states)]
