"""The kernel generators, one module for each family of kinds."""

from __future__ import annotations

from collections.abc import Callable

from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.integer_nodes import IntegerLayer
from ferrule_opencl.compiler.kernels import (
    attention,
    block_matmul,
    cache_write,
    cached_attention,
    elementwise,
    lines,
    product,
    resize,
    rnn,
    scan,
    scatter,
    sort,
    windows,
)
from ferrule_opencl.compiler.kernels.integer import depthwise as integer_depthwise
from ferrule_opencl.compiler.kernels.integer.dynamic import dynamic_quantize
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from ferrule_opencl.compiler.steps import Step, is_depthwise
from ferrule_opencl.compiler.target import Target

GENERATORS: dict[str, Callable[[Step, Target], list[Kernel]]] = {
    "pool": windows.pool,
    "resize": resize.resize,
    "reduce": lines.reduce,
    "argreduce": lines.argreduce,
    "softmax": lines.softmax,
    "norm": lines.norm,
    "attention": attention.attention,
    "cached_attention": cached_attention.cached_attention,
    "cache_write": cache_write.cache_write,
    "block_matmul": block_matmul.block_matmul,
    "scan": scan.scan,
    "sort": sort.sort,
    "scatter": scatter.scatter,
    "rnn": rnn.rnn,
    "dynamic_quantize": dynamic_quantize,
}
PRODUCTS = ("conv", "conv_transpose", "matmul")


def is_product(step: Step) -> bool:
    """Whether the step is a matrix product, which is what comes in many tiles."""
    return step.node.kind in PRODUCTS and not is_depthwise(step.node)


def generate(step: Step, target: Target, tile: Tile | None = None) -> list[Kernel]:
    """The kernels of a step, in order. A product takes the tile that is expected to be fastest unless given one."""
    if step.main is None:
        return elementwise.elementwise(step, target)
    if is_depthwise(step.main):
        return (integer_depthwise if isinstance(step.main, IntegerLayer) else windows).depthwise(step, target)
    if is_product(step):
        return product.generate(step, target, tile)
    return GENERATORS[step.main.kind](step, target)
