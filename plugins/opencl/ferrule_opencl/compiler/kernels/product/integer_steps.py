"""How much of the depth the cores take at once on bytes, and so which product of floats they behave like."""

from __future__ import annotations

from dataclasses import replace

from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.compiler.kernels.product.problem import Problem
from ferrule_opencl.compiler.kernels.product.tiles import PANEL, Tile
from ferrule_opencl.compiler.target import Target

#: Tensor cores take weights in whole panels. A layer that would fill less of those than this does without them.
LEAST_FILLED = 1 / 8
#: Mesa's compilers for phones spill with more rows than these: loaded as words, and byte by byte.
MOST_ROWS, MOST_GATHERED_ROWS = 4, 2


def direct_words(problem: Problem, target: Target) -> int:
    """The words of a row in one step."""
    if not target.dot_products:
        return 1  # unpacked, it already takes four registers
    # A phone's registers do not hold four words of each row besides the rows' places in a window.
    most = 2 if problem.windowed and target.vendor.register_limit else 4
    return min(max(problem.width // 4, 1), most)


def for_bytes(estimates: list[tuple[Tile, float]], problem: Problem, target: Target) -> list[tuple[Tile, float]]:
    """Those of `as_floats` that serve. A phone has registers to unroll only the plainest loop."""
    if not target.vendor.register_limit or target.tensor_cores:
        return [(tile, time) for tile, time in estimates if tile.core != "shared"]
    gathers = problem.width == 1
    unrolls = target.dot_products and not gathers and not problem.windowed
    fitting: dict[Tile, float] = {}
    for tile, time in estimates:
        if tile.core != "shared" and tile.rows <= (MOST_GATHERED_ROWS if gathers else MOST_ROWS):
            fitting.setdefault(tile if unrolls else replace(tile, unroll=1), time)
    return list(fitting.items())


def tensor_words(width: int, depth: int) -> int:
    """The words of a row that a lane takes in one step. Four make fewer loads, but pad the weights more."""
    return 4 if width == 16 and (depth % 64 == 0 or depth > 256) else 2


def as_floats(problem: Problem, target: Target) -> Problem:
    """The product that makes the same steps and loads, whose tiles and estimates therefore serve."""
    like = replace(problem, integers=False, floats=True)
    filled = min(problem.columns, PANEL) * min(problem.depth, PANEL) / PANEL**2
    if target.tensor_cores and problem.packed_bytes and filled >= LEAST_FILLED:
        depth = ceil_div(2 * problem.depth, tensor_words(problem.width, problem.depth))
        return replace(like, halves=True, depth=depth, width=min(problem.width, 8))
    if not target.dot_products:
        return replace(like, width=4)
    return replace(like, depth=ceil_div(problem.depth, 4), width=direct_words(problem, target))
