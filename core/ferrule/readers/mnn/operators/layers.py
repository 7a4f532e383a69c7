"""Matrix products, normalisation and recurrent layers."""

from __future__ import annotations

import math

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32
from ferrule.kinds.attributes import Cell
from ferrule.ops import Tensor, check, matrices, spectral
from ferrule.ops.composites import reorder_lstm_gates
from ferrule.ops.response_norm import local_response_norm
from ferrule.readers.mnn.call import Call, operator
from ferrule.readers.mnn.schema import NC4HW4


def _optional(array: np.ndarray | None) -> Tensor | None:
    return None if array is None or not len(array) else ops.tensor(array)


@operator("MatMul", "BatchMatMul")
def _matmul(call: Call) -> Tensor:
    a, b = call[0], call[1]
    a = a.moveaxis(-1, -2) if call.options.transpose_a and a.ndim > 1 else a
    b = b.moveaxis(-1, -2) if call.options.transpose_b and b.ndim > 1 else b
    y = ops.matmul(a, b)
    y = y + call[2] if call.has(2) else y
    return y if y.ndim else y[None]


@operator("Det")
def _determinant(call: Call) -> Tensor:
    return matrices.determinant(call[0])


@operator("Stft")
def _stft(call: Call) -> Tensor:
    x = call[0][..., None] if call[0].ndim == 2 else call[0]
    window = ops.with_rank(call[2], 1)
    return spectral.stft(x, window.shape[0], call.integer(1), window, onesided=bool(call.options.onesided))


@operator("InnerProduct")
def _inner_product(call: Call) -> Tensor:
    x, outputs = ops.with_axes(call[0], 1), call.options.outputs
    w = ops.tensor(call.weights.values).reshape([outputs, -1]).transpose([1, 0])
    y = ops.matmul(x.reshape([x.shape[0], -1]), w, _optional(call.weights.bias))
    return y.unsqueeze(range(2, x.ndim))


@operator("Softmax")
def _softmax(call: Call) -> Tensor:
    return ops.softmax(call[0], call.options.axis)


@operator("Scale")
def _scale(call: Call) -> Tensor:
    y, bias = call.image() * ops.tensor(call.weights.values), _optional(call.weights.bias)
    return call.from_image(y if bias is None else y + bias)


@operator("InstanceNorm")
def _instance_norm(call: Call) -> Tensor:
    """Old converters give it the results of a Moments."""
    x, options, mean, variance = call.image(), call.options, call.image(1), call.image(2)
    scale = ops.tensor(options.scale) / ops.sqrt(variance + options.epsilon)
    return call.from_image(x * scale + (ops.tensor(options.bias) - mean * scale))


def _in_groups(x: Tensor, groups: int, epsilon: float, center: bool = True) -> Tensor:
    grouped = x.reshape([ops.with_axes(x, 1).shape[0], groups, -1])
    return ops.norm(grouped, [2], epsilon=epsilon, center=center).reshape(x.shape)


@operator("LayerNorm")
def _layer_norm(call: Call) -> Tensor | list[Tensor]:
    if not call.has(1):
        return _normalised(call, call[0])
    check(len(call.operation.outputs) == 2, "it adds a second input, and does not give the sum")
    total = call[0] + call[1]
    return [total, _normalised(call, total)]


def _normalised(call: Call, x: Tensor) -> Tensor:
    options = call.options
    scale, bias = _optional(call.weights.values), _optional(call.weights.bias)
    if options.groups > 1:
        y = _in_groups(x, options.groups, options.epsilon, not options.rms)
        if scale is None or bias is None:
            return y
        return (y.reshape([-1, scale.size]) * scale + bias).reshape(x.shape)
    # The axes are always the last ones, whatever numbers the file gives them.
    axes = range(max(x.ndim - len(options.axes), 0), x.ndim)
    if call.layout() == NC4HW4 and x.ndim > 2 and math.prod(x.shape[2:]) == 1:
        axes = range(1, x.ndim)
    scale, bias = (None if part is None else part.reshape(x.shape[axes.start :]) for part in (scale, bias))
    return ops.norm(x, axes, scale, bias, epsilon=options.epsilon, center=not options.rms)


@operator("GroupNorm")
def _group_norm(call: Call) -> Tensor:
    x, options = call[0], call.options
    x = x + call[1].unsqueeze(range(call[1].ndim, x.ndim)) if call.has(1) else x
    y = ops.channels_last(_in_groups(x, options.groups, options.epsilon))
    scale, bias = _optional(call.weights.values), _optional(call.weights.bias)
    y = ops.channels_first(y if scale is None or bias is None else y * scale + bias)
    return ops.silu(y) if options.swish else y


@operator("LRN")
def _local_response_norm(call: Call) -> Tensor:
    x, options = call.image(), call.options
    check(options.size > 0, "its size is {}", options.size)
    before, after = options.size // 2, (options.size - 1) // 2
    if not options.within_channel:
        alpha = options.alpha / options.size
        return call.from_image(local_response_norm(x, before, after, bias=options.bias, alpha=alpha, beta=options.beta))
    means = ops.pool("average", x * x, [options.size] * 2, pads=[(before, after)] * 2, count_pads=True)
    return call.from_image(x * ops.power(means * options.alpha + options.bias, -options.beta))


@operator("Normalize")
def _normalize(call: Call) -> Tensor:
    x, options = call.image(), call.options
    total = ops.reduce("sum", x * x, range(1, x.ndim) if options.across_space else [-1])
    return call.from_image(x / ops.sqrt(total + options.epsilon) * ops.tensor(options.scale))


@operator("CosineSimilarity")
def _cosine_similarity(call: Call) -> Tensor:
    a, b, axes = call[0], call[1], call.ints(2)
    ab, aa, bb = (ops.reduce("sum", product, axes, keepdims=False) for product in (a * b, a * a, b * b))
    return ab / ops.sqrt(aa * bb + 1e-8)


def _directions(sequences: list[Tensor]) -> list[Tensor]:
    """Every step of both directions, and each direction's last."""
    last = [y[0 if backward else -1] for backward, y in enumerate(sequences)]
    return [ops.stack(sequences, 1), ops.stack(last)]


def _first_state(call: Call, index: int, direction: int, hidden: int) -> Tensor:
    return call[index][direction] if call.has(index) else ops.full([call[0].shape[1], hidden], 0, FLOAT32)


@operator("RNNSequenceGRU")
def _gru(call: Call) -> list[Tensor]:
    """Each direction has five inputs. Its weights have the rows for the input, then those for the state."""
    x, options, hidden = ops.with_rank(call[0], 3), call.options, call.options.hidden
    count, sequences = 1 + options.both_ways, []
    for direction in range(count):
        gate_w, gate_bias, new_w, new_bias, state_bias = (call[5 * direction + index] for index in range(1, 6))
        w, state_bias = ops.concat([gate_w, new_w], 1), state_bias.reshape([-1])
        bias = ops.concat([gate_bias.reshape([-1]) + state_bias[:-hidden], new_bias.reshape([-1])], 0)
        sequences += ops.rnn(
            "gru",
            ops.matmul(x, w[:-hidden], bias),
            w[-hidden:],
            _first_state(call, 5 * count + 1, direction, hidden),
            state_bias[-hidden:],
            reverse=bool(direction),
            linear_before_reset=options.linear_before_reset,
        )
    return _directions(sequences)[0 if options.every_step else 1 :]


@operator("LSTM", "RNN")
def _recurrent(call: Call) -> list[Tensor]:
    """As in ONNX, with the two biases added up: inputs, weights, recurrent weights, bias and the first states."""
    check(call.has(3), "it is the LSTM of Caffe, which Ferrule lacks")
    x, weights, recurrent = (ops.with_rank(call[index], 3) for index in range(3))
    hidden, is_lstm = recurrent.shape[2], call.operation.operator == "LSTM"
    sequences, cells = [], []
    for direction in range(weights.shape[0]):
        w, r, bias = (call[index][direction] for index in (1, 2, 3))
        if is_lstm:
            w, r, bias = (reorder_lstm_gates(part, 0) for part in (w, r, bias))
        cell: Cell = "lstm" if is_lstm else "tanh"
        state_inputs = (4, 5) if is_lstm else (4,)
        states = [_first_state(call, index, direction, hidden) for index in state_inputs]
        gates = ops.matmul(x, w.transpose([1, 0]), bias)
        sequence, *last = ops.rnn(cell, gates, r.transpose([1, 0]), *states, reverse=bool(direction))
        sequences.append(sequence)
        cells += last
    return _directions(sequences) + ([ops.stack(cells)] if cells else [])
