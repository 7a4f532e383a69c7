"""Products and gathers with weights in blocks, in the forms that model files have them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.ops import BlockWeights, Tensor
from ferrule.testing.case import bytes_of, case, constant, exactly, floats, integers, resized_case, title

_FORMS: dict[str, dict[str, Any]] = {
    "4-bit": {"bits": 4, "block": 32, "zero": 8},
    "4-bit-float-scales": {"bits": 4, "block": 128, "zero": 8, "dtype": np.float32},
    "4-bit-zero-points": {"bits": 4, "block": 16, "shift": "zero_points", "dtype": np.float32},
    "4-bit-offsets": {"bits": 4, "block": 32, "shift": "offsets"},
    "5-bit": {"bits": 5, "block": 32, "zero": 16},
    "8-bit": {"bits": 8, "block": 32, "zero": 128},
    "8-bit-whole-rows": {"bits": 8, "block": 512, "zero": 128, "shift": "offsets", "dtype": np.float32},
    "2-bit-groups": {"bits": 2, "block": 16, "shift": "offsets", "group": 256},
    "3-bit-groups": {"bits": 3, "block": 16, "zero": 4, "group": 256},
    "4-bit-groups": {"bits": 4, "block": 32, "shift": "offsets", "group": 256},
    "6-bit-groups": {"bits": 6, "block": 16, "zero": 32, "group": 256},
}


def random_weights(
    rows: int,
    depth: int,
    bits: int,
    block: int,
    zero: int = 0,
    shift: str = "",
    group: int = 0,
    dtype: Any = np.float16,
    levels: Any = (),
) -> BlockWeights[Tensor]:
    def reals(columns: int, reach: float, seed: str) -> Tensor:
        return constant(floats(rows, columns, low=-reach, high=reach, dtype=dtype), seed)

    def small(low: int, high: int, dtype: Any, seed: str) -> Tensor:
        return constant(integers(rows, depth // block, low=low, high=high, dtype=dtype), seed)

    step, pieces = 2.0**-bits, {}
    if group:
        pieces["scales"] = small(0, 63, np.uint8, "scales") if shift else small(-128, 127, np.int8, "scales")
        pieces["scale_factors"] = reals(depth // group, step / 64, "scale factors")
    else:
        pieces["scales"] = reals(depth // block, step, "scales")
    if shift == "zero_points":
        pieces[shift] = small(0, 2**bits - 1, np.uint8, shift)
    elif shift and group:
        pieces[shift] = small(0, 63, np.uint8, shift)
        pieces["offset_factors"] = reals(depth // group, 1 / 128, "offset factors")
    elif shift:
        pieces[shift] = reals(depth // block, 0.5, shift)
    codes = constant(bytes_of(np.uint8, rows, depth * bits // 8))
    return ops.block_weights(codes, bits=bits, block=block, zero=zero, group=group, levels=levels, **pieces)


def _product(x: Tensor, form: dict[str, Any], rounds: bool = False) -> Tensor:
    depth = -(-x.shape[-1] // form["block"]) * form["block"]
    return ops.block_matmul(x, random_weights(37, depth, **form), rounds=rounds)


def _rows(indices: Tensor, form: dict[str, Any]) -> Tensor:
    return ops.block_gather(random_weights(37, 512, **form), indices)


def _layer(x: Tensor, residual: Tensor) -> Tensor:
    return ops.silu(_product(x, _FORMS["4-bit"]) + constant(floats(37))) + residual


def _computed_weights(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return ops.block_matmul(x, ops.block_weights(codes, scales, bits=4, block=16, zero=8))


for name, form in _FORMS.items():
    product, rounded = partial(_product, form=form), partial(_product, form=form, rounds=True)
    case(title("block_matmul", name, "one-row"), product, floats(1, 512))
    case(title("block_matmul", name, "many-rows"), product, floats(2, 11, 512))
    case(title("block_matmul", name, "rounded-one-row"), rounded, floats(1, 512), tolerance=2e-2)
    case(title("block_matmul", name, "rounded-many-rows"), rounded, floats(2, 11, 512), tolerance=2e-2)
    case(title("block_gather", name), partial(_rows, form=form), integers(2, 3, low=-37, high=36, dtype=np.int64))

for rows in (1, 11):
    form = {"bits": 4, "block": 16, "levels": np.linspace(-2, 2.5, 16) ** 3}
    case(title("block_matmul-levels", rows), partial(_product, form=form), floats(rows, 80))
case("block_matmul-short-last-block", partial(_product, form=_FORMS["4-bit"]), floats(3, 70))
case("block_matmul-odd-block", partial(_product, form={"bits": 4, "block": 10, "zero": 8}), floats(3, 30))
case("block_matmul-rounded-zeros", partial(_product, form=_FORMS["4-bit"], rounds=True), exactly(np.zeros((2, 64))))
case("block_matmul-layer", _layer, floats(5, 64), floats(5, 37))
case("block_matmul-computed-weights", _computed_weights, floats(3, 32), bytes_of(np.uint8, 5, 16), floats(5, 2))
resized_case("block_matmul-resized", _layer, [[floats(rows, 64), floats(rows, 37)] for rows in (3, 2, 30, 1)])
