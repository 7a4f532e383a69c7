"""Convolution and matmul as one matrix product: `left [rows, depth] x right [depth, columns]`.

| Module | Job |
|---|---|
| `problem` | The sizes of a step's product |
| `tiles`, `choice`, `estimate`, `streamed_tiles` | The ways to split it among work-items, and their likely times |
| `block` | The part that one work-group computes |
| `left`, `right`, `results` | Where its operands come from, and how its sums become stored results |
| `direct`, `shared`, `streamed`, `tensor` | The cores. Each writes the loop over the depth in its own way |
| `warpgroup`, `warpgroup_tiles` | The core for NVIDIA's Hopper, whose work-groups each take several blocks |
| `integer_steps` | How the cores' variants for bytes, which are in `kernels.integer`, go through the depth |
"""

from __future__ import annotations

from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.integer_nodes import IntegerLayer
from ferrule_opencl.compiler.kernels import windows
from ferrule_opencl.compiler.kernels.integer import direct as integer_direct
from ferrule_opencl.compiler.kernels.integer import tensor as integer_tensor
from ferrule_opencl.compiler.kernels.product import direct, shared, streamed, tensor, warpgroup
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.choice import ranked_tiles
from ferrule_opencl.compiler.kernels.product.problem import problem_of
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from ferrule_opencl.compiler.kernels.product.warpgroup_tiles import WarpgroupTile
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

CORES = {"direct": direct.multiply, "shared": shared.multiply, "streamed": streamed.multiply, "tensor": tensor.multiply}
INTEGER_CORES = {"direct": integer_direct.multiply, "tensor": integer_tensor.multiply}


def generate(step: Step, target: Target, tile: Tile | None) -> list[Kernel]:
    tile = tile or ranked_tiles(problem_of(step), target)[0]
    on_bytes = isinstance(step.node, IntegerLayer)
    kernel = Kernel(f"{'integer_' if on_bytes else ''}{step.node.kind}_{tile.label}", step, target)
    kernel.registers, kernel.can_chain = tile.registers, tile.sums <= 64
    if isinstance(tile, WarpgroupTile):
        warpgroup.write(kernel, tile)
    else:
        (INTEGER_CORES if on_bytes else CORES)[tile.core](Block(kernel, tile))
    if step.feeder and not tile.fused:
        return [*windows.depthwise(step.feeder, target), kernel]
    return [kernel]
