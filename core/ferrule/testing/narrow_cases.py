"""Weights that a file has in half precision. They stay so for a device that `takes_narrow_constants`."""

from __future__ import annotations

import importlib.util
from functools import partial
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.ops import Tensor
from ferrule.readers.dtypes import narrow_dtype
from ferrule.testing.case import case, floats, integers, resized_case, title, weights

HALF_DTYPES = [np.dtype(np.float16), *([narrow_dtype("bfloat16")] if importlib.util.find_spec("ml_dtypes") else [])]


def _halves(dtype: Any, *shape: int) -> Tensor:
    return weights(*shape).astype(dtype).astype(np.float32)


def _layer(x: Tensor, layer: Any, dtype: Any, shape: tuple[int, ...]) -> Tensor:
    return layer(x, _halves(dtype, *shape))


def _tied(indices: Tensor, dtype: Any) -> Tensor:
    table = _halves(dtype, 301, 250)
    return ops.matmul(ops.take(table, indices), table.transpose([1, 0]))


_same_conv = partial(ops.conv, pads="same_upper")
_LAYERS: dict[str, tuple[tuple[int, ...], Any, tuple[int, ...]]] = {
    "one-row": ((1, 301), ops.matmul, (301, 250)),
    "many-rows": ((70, 301), ops.matmul, (301, 250)),
    "batched": ((2, 3, 67), ops.matmul, (2, 67, 33)),
    "pointwise": ((1, 3, 4, 70), ops.conv, (1, 1, 70, 67)),
    "3x3": ((1, 18, 17, 32), _same_conv, (3, 3, 32, 32)),
    "depthwise": ((1, 5, 4, 170), partial(_same_conv, groups=170), (5, 5, 1, 170)),
    "3d": ((1, 3, 4, 4, 13), _same_conv, (3, 3, 3, 13, 12)),
    "transposed": ((1, 3, 4, 23), partial(ops.conv_transpose, strides=(2, 2)), (3, 3, 23, 21)),
    "columns": ((3,), lambda x, w: ops.take(w, (x * 9).astype(np.int32), 1), (70, 67)),
}

for dtype in HALF_DTYPES:
    for name, (input_shape, layer, shape) in _LAYERS.items():
        case(
            title("narrow", dtype.name, name),
            partial(_layer, layer=layer, dtype=dtype, shape=shape),
            floats(*input_shape),
        )
    lengths = [[integers(1, length, low=-301, high=300)] for length in (3, 2, 20, 1)]
    resized_case(title("narrow", dtype.name, "tied"), partial(_tied, dtype=dtype), lengths)
