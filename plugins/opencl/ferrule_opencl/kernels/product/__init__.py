"""Convolution and matmul as one matrix product: `left [rows, depth] x right [depth, columns]`.

`operands.py` says where the matrices' elements come from and where results go, `choice.py` chooses how the work is
split, and a core writes the loop over the depth.
"""

from __future__ import annotations

from ferrule_opencl.codegen.kernel import Kernel
from ferrule_opencl.kernels import windows
from ferrule_opencl.kernels.product import direct, shared, tensor
from ferrule_opencl.kernels.product.choice import ranked_tiles
from ferrule_opencl.kernels.product.operands import Product, problem_of
from ferrule_opencl.kernels.product.tiles import Tile
from ferrule_opencl.steps import Step
from ferrule_opencl.target import Target

CORES = {"direct": direct.multiply, "shared": shared.multiply, "tensor": tensor.multiply}


def generate(step: Step, target: Target, tile: Tile | None) -> list[Kernel]:
    tile = tile or ranked_tiles(problem_of(step, target), target)[0]
    kernel = Kernel(f"{step.node.kind}_{tile.label}", step, target)
    kernel.registers, kernel.can_chain = tile.registers, tile.sums <= 64
    CORES[tile.core](Product(kernel, tile))
    return [*(windows.depthwise(step.feeder, target) if step.feeder and not tile.fused else ()), kernel]
