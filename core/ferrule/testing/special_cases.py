"""The kinds that would be slow if they were spelled out. A backend without them runs their parts, or none."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.kinds.attributes import Cell, ForestAttrs, ScatterOp, SuppressAttrs
from ferrule.kinds.forest import ordered_keys
from ferrule.ops import Tensor
from ferrule.testing.case import case, constant, exactly, floats, integers, title, weights


def _recurrent(gates: Tensor, h: Tensor, *more: Tensor, cell: Cell, **options: Any) -> list[Tensor]:
    """`more` is an LSTM's c or a GRU's bias, then any lengths. An option that is a shape stands for such weights."""
    shapes = {name: options.pop(name) for name in ops.RnnOperands._fields if name in options}
    given = {name: constant(floats(*shape, low=-1, high=1), name) for name, shape in shapes.items()}
    r = weights(int(h.shape[1]), int(gates.shape[2]))
    operands = ops.RnnOperands(gates, r, h, **dict(zip(["extra", "lengths"], more)), **given)
    return ops.custom_rnn(operands, cell=cell, **options)


_SIGMOID, _TANH = ("sigmoid", 0, 0), ("tanh", 0, 0)
_lstm = partial(_recurrent, cell="lstm", functions=[_SIGMOID, _TANH, _TANH])
_normalized_lstm = partial(_lstm, norm_scales=(4, 5), norm_biases=(4, 5), norm_epsilon=1e-3)
case(
    "custom_rnn-peepholes-lengths",
    partial(_lstm, peepholes=(3, 17), gate_bound=1.5, reverse=True),
    floats(3, 2, 68),
    *[floats(2, 17)] * 2,
    exactly([3, 1], np.int64),
)
case(
    "custom_rnn-coupled-projected",
    partial(_lstm, projection=(5, 3), projection_bias=(3,), coupled=True, memory_bound=1, projection_bound=0.8),
    floats(2, 2, 20),
    floats(2, 3),
    floats(2, 5),
)
case("custom_rnn-normalized", partial(_normalized_lstm, peepholes=(3, 5)), floats(2, 2, 20), *[floats(2, 5)] * 2)
case(
    "custom_rnn-grids",
    partial(
        _normalized_lstm,
        projection=(5, 3),
        projection_bias=(3,),
        gate_grids=[(2**-7, -200, 250), None, (2**-7, -250, 200), (2**-7, -150, 150)],
        hidden_grid=(2**-7, -30, 40),
        state_grid=(2**-7, -100, 127),
    ),
    floats(2, 1, 20),
    floats(1, 3),
    floats(1, 5),
)
case(
    "custom_rnn-gru",
    partial(_recurrent, cell="gru", functions=[("hard_sigmoid", 0.2, 0.5), ("softsign", 0, 0)]),
    floats(2, 2, 15),
    floats(2, 5),
    floats(5),
)
case(
    "custom_rnn-relu",
    partial(_recurrent, cell="tanh", functions=[("clip", 0, math.inf)]),
    floats(2, 2, 5),
    floats(2, 5),
)

case("fourier-complex", partial(ops.dft, length=96), floats(2, 96, 2))
case("fourier-prime", partial(ops.dft, length=67, inverse=True), floats(1, 67, 2))
case("fourier-to-real", partial(ops.dft, length=70, inverse=True, onesided=True), floats(2, 36, 2))
case("fourier-frames", lambda x, window: ops.stft(x, 80, 7, window, onesided=True), floats(1, 200, 1), floats(80))

# Whole numbers tie often, and in every precision alike.
case(
    "indexed_pool-padded",
    partial(ops.indexed_pool, window=(3, 2), strides=(2, 2), dilations=None, pads=[(1, 1), (0, 1)]),
    integers(2, 3, 5, 7, high=-1, dtype=np.float32),
)
case(
    "indexed_pool-channels-last-by-columns",
    lambda x: ops.indexed_pool(
        ops.channels_first(x), (2, 2), strides=None, dilations=(1, 2), pads=[(0, 0)] * 2, column_major=True
    ),
    integers(1, 3, 5, 17, dtype=np.float32),
)
case(
    "indexed_pool-3d",
    partial(ops.indexed_pool, window=(2, 2, 2), strides=(1, 2, 2), dilations=None, pads=[(0, 0)] * 3, ceil_mode=True),
    integers(1, 2, 3, 3, 4, dtype=np.float32),
)


def _forest(x: Tensor, op: str, lists_votes: bool) -> Tensor:
    """Four leaves and four questions, about three features and the negative of one. The last tree is a lone leaf."""
    limits = ordered_keys(np.array([0.5, -1, 0, 1], x.dtype))
    leaves = [(0, 0, leaf, leaf) for leaf in range(4)]
    questions = zip(range(4), limits, [0, 4, 3, 6], [1, 2, 5, 0])
    steps = ops.tensor(np.array([*leaves, *questions], limits.dtype))
    votes = [constant(floats(4, 3))]
    if lists_votes:
        votes = [constant(floats(5)), ops.tensor([0, 2, 2, 3, 5], np.int64), ops.tensor([0, 2, 1, 0, 1], np.int64)]
    inputs = [x, ops.tensor([0, 2, 3, 4], np.int64), steps, ops.tensor([7, 5, 6, 1], np.int64), *votes]
    return ops.node("forest", inputs, ForestAttrs.parse({"op": op, "targets": 3}))


for op, lists_votes, dtype in [("sum", False, np.float32), ("sum", True, np.float64), ("max", True, np.float32)]:
    forest = partial(_forest, op=op, lists_votes=lists_votes)
    case(title("forest", op, np.dtype(dtype).name), forest, integers(67, 3, low=-2, high=2, dtype=dtype))
case(
    "forest-special",
    partial(_forest, op="min", lists_votes=False),
    exactly([[np.nan] * 3, [np.inf, -np.inf, -0.0], [0.5, -0.0, np.nan]]),
)


def _bilinear(x: Tensor, rows: Tensor, columns: Tensor, padding: str) -> Tensor:
    return ops.sample(x, [rows, columns], mode="linear", padding=padding)


for padding, channels in [("zeros", 3), ("border", 17)]:
    positions = [floats(2, 19, low=-2, high=6)] * 2
    case(title("bilinear", padding), partial(_bilinear, padding=padding), floats(2, 4, 5, channels), *positions)

for count, most in [(9, 9), (37, 4)]:
    case(
        title("suppress", count, most),
        partial(lambda *inputs, most: ops.node("suppress", inputs, SuppressAttrs(most=most)), most=most),
        integers(2, count, 4, low=0, high=6, dtype=np.float32),
        integers(2, 2, count, dtype=np.float32),
        exactly(0.26),  # no two such boxes overlap by just this much
        exactly(-3),
    )

# Fewer indices than these would be spelled out as a `gather` or a `scatter`.
_SCATTERS: dict[int, list[ScatterOp]] = {0: ["set", "mul"], 2: ["add", "min", "max"]}
for axis, index_type in [(0, np.int64), (2, np.int32)]:
    shape = (9, 6, 5) if axis == 0 else (5, 6, 9)
    indices = integers(*shape, low=-5, high=4, dtype=index_type)
    case(title("gather_elements", axis), partial(ops.gather_elements, axis=axis), floats(5, 6, 5), indices)
    for update in _SCATTERS[axis]:
        scatter = partial(ops.scatter_elements, axis=axis, op=update)
        case(title("scatter_elements", update), scatter, floats(5, 6, 5), indices, floats(*shape))
