"""Half arithmetic for the direct core, on devices with cl_khr_fp16, where it runs at twice the rate.

Four neighbours in the depth are multiplied and added as halves, and then join a sum that is a float. Each column of the
weights is first scaled by a power of two, so that the magnitudes of any such four add up to less than a half. Their
products then cannot overflow, whatever the activations are, and small weights keep their digits.
"""

from __future__ import annotations

import numpy as np

from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.indexing import offset_of
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor
from ferrule_opencl.compiler.codegen.numbers import lanes
from ferrule_opencl.compiler.codegen.packing import by_group
from ferrule_opencl.compiler.kernels.product import right
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.left import InMemory, Place
from ferrule_opencl.compiler.kernels.product.problem import has_half_input, has_half_weights
from ferrule_opencl.compiler.kernels.product.results import Sums
from ferrule_opencl.compiler.rewrites import BlockMatrix

RUN = 4


def suit(block: Block) -> bool:
    step = block.kernel.step
    if isinstance(block.node.inputs[1], BlockMatrix):
        return False
    stored_as_halves = has_half_weights(step) and has_half_input(step) and not block.tile.fused
    return block.kernel.target.half_arithmetic and stored_as_halves and block.width >= RUN


def column_scales(weights: np.ndarray, groups: int) -> np.ndarray:
    """What each column is divided by, as float32 [groups, 1, columns]."""
    magnitudes = np.abs(by_group(weights.astype(np.float16), groups, 1, 4), dtype=np.float32)
    magnitudes[~np.isfinite(magnitudes)] = 0
    largest_run = magnitudes.reshape(groups, -1, RUN, magnitudes.shape[-1]).sum(axis=2).max(axis=1, keepdims=True)
    return np.ldexp(np.float32(2), np.frexp(largest_run)[1])


def scaled(weights: np.ndarray, groups: int) -> np.ndarray:
    with np.errstate(under="ignore"):
        return (by_group(weights, groups, 1, 4) / column_scales(weights, groups)).astype(np.float16)


def scaled_weights(block: Block) -> DeviceTensor:
    return DeviceTensor(block.node.inputs[1], True, (scaled, (block.batches,)))


def terms(block: Block, rows: list[Place], columns: list[str], depth: str, exists: str | None) -> list[list[str]]:
    """As in `direct.py`, but one term stands for all four positions."""
    assert isinstance(block.left, InMemory)
    weights = scaled_weights(block)

    def weights_at(lane: int, column: str) -> str:
        loaded = access.load_halves(block.kernel, weights, right.packed_index(block, f"{depth} + {lane}", column))
        return right.zero_unless(block, exists, "half4", loaded)

    position = block.left.position(depth).only_if(exists)
    lefts = [lanes(block.left.load_half4(row, position), RUN) for row in rows]
    runs = [[weights_at(lane, column) for lane in range(RUN)] for column in columns]
    totals = [" + ".join(f"{a} * {b}" for a, b in zip(left, run)) for left in lefts for run in runs]
    return [[f"convert_float4({total})" for total in totals]]


def scale_back(block: Block, sums: Sums, columns: list[str]) -> None:
    table = DeviceTensor(block.node.inputs[1], False, (column_scales, (block.batches,)))
    for vector, column in enumerate(columns):
        scales = access.load(block.kernel, table, offset_of([block.batch], [right.packed_columns(block)], column), 4)
        for row in range(block.tile.rows):
            block.kernel.line(f"{sums[row * len(columns) + vector]} *= {scales};")
