"""How much of the depth the cores take at once on bytes, and so which product of floats they behave like."""

from __future__ import annotations

from dataclasses import replace

from ferrule_opencl.compiler.codegen.sizes import ceil_div
from ferrule_opencl.compiler.kernels.product.problem import Problem
from ferrule_opencl.compiler.kernels.product.tiles import PANEL
from ferrule_opencl.compiler.target import Target

#: Tensor cores take weights in whole panels. A layer that would fill less of those than this does without them.
LEAST_FILLED = 1 / 8


def direct_words(width: int, target: Target) -> int:
    """The words of a row in one step. Without a dot product, one word already takes four registers."""
    return max(width // 4, 1) if target.dot_products else 1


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
    return replace(like, depth=ceil_div(problem.depth, 4), width=direct_words(problem.width, target))
