"""A step seen as a matrix product."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ferrule_opencl.compiler.codegen.numbers import FLOAT32
from ferrule_opencl.compiler.codegen.sizes import divides, fixed_or, is_fixed
from ferrule_opencl.compiler.steps import Step, is_pointwise_conv

#: A matmul with a free number of rows has one kernel for few and one for many, and both are built at once.
FEW_ROWS, MANY_ROWS = 128, 4096


@dataclass(frozen=True)
class Problem:
    """All that the choice of a tile depends on. A free size is replaced by a typical one.

    Its repr is part of the key of stored tuning results, so a new field must stay out of that.
    """

    batches: int
    rows: int
    columns: int
    depth: int
    #: How many neighbours of the left matrix can be loaded at once.
    width: int
    floats: bool
    #: Whether the right matrix is weights that are stored as halves.
    halves: bool
    #: Whether the left matrix is gathered from under a convolution's window.
    windowed: bool
    #: The taps of a depthwise convolution that the kernel could compute too, or 0.
    feeder_taps: int


def sizes_of(step: Step) -> tuple[int, int, int, int]:
    """Batches, rows, columns and depth. The groups of a convolution are its batches."""
    node = step.node
    right, shape = node.inputs[1].shape, node.output.shape
    if node.kind == "matmul":
        batch_axes = len(right) - 2
        return math.prod(shape[:batch_axes]), math.prod(shape[batch_axes:-1]), right[-1], right[-2]
    groups = node.attrs["groups"]
    return groups, math.prod(shape[:-1]), right[-1] // groups, math.prod(right[:-1])


def has_weights(step: Step) -> bool:
    """Whether the right matrix is a constant that is packed for the kernel."""
    right = step.node.inputs[1]
    return right.data is not None and (step.node.kind != "matmul" or len(right.shape) == 2)


def has_half_weights(step: Step) -> bool:
    return has_weights(step) and step.storage.wants_half and step.node.output.dtype == FLOAT32


def has_half_input(step: Step) -> bool:
    return step.storage.operand(step.node.inputs[0]).tensor.half


def vector_width(step: Step) -> int:
    """How many neighbours in the depth can be loaded at once: 8, 4 or 1."""
    node = step.node
    layout = step.storage.operand(node.inputs[0]).layout
    run = layout.shape[-1] // node.attrs.get("groups", 1)
    return next((width for width in (8, 4) if layout.has_vectors(width) and divides(width, run)), 1)


def problem_of(step: Step) -> Problem:
    node = step.node
    batches, rows, columns, depth = sizes_of(step)
    floats = node.output.dtype == FLOAT32
    return Problem(
        batches=fixed_or(batches, 8),
        rows=rows if is_fixed(rows) else _typical_rows(step, rows),
        columns=fixed_or(columns, 128),
        depth=fixed_or(depth, 128),
        width=vector_width(step),
        floats=floats,
        halves=has_half_weights(step),
        windowed=node.kind != "matmul" and not is_pointwise_conv(node),
        feeder_taps=_fusible_taps(step.feeder) if step.feeder and floats and is_fixed(depth) else 0,
    )


def with_other_rows(step: Step, problem: Problem) -> Problem:
    """What `problem_of` gives for this step when a sentence's length takes it from few rows to many, or back."""
    if step.node.kind != "matmul" or is_fixed(sizes_of(step)[1]) or not has_weights(step):
        return problem
    return replace(problem, rows=MANY_ROWS if problem.rows == FEW_ROWS else FEW_ROWS)


def _typical_rows(step: Step, rows: int) -> int:
    if step.node.kind == "matmul":
        return MANY_ROWS if has_weights(step) and rows > 4 * FEW_ROWS else FEW_ROWS
    # Maps of any size are grouped by powers of four, so that few programs serve them all.
    typical = 1
    while rows > 2 * typical:
        typical *= 4
    return typical


def _fusible_taps(feeder: Step) -> int:
    x, weights = feeder.node.inputs[:2]
    if feeder.result.shape != feeder.node.output.shape or not feeder.storage.operand(x).layout.has_vectors(4):
        return 0
    return fixed_or(math.prod(weights.shape[:-2]), 9)
