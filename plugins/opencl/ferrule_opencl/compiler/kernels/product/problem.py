"""A step seen as a matrix product."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ferrule.plugin import ConvAttrs
from ferrule_opencl.compiler.codegen.indexing import has_vectors
from ferrule_opencl.compiler.codegen.numbers import FLOAT32
from ferrule_opencl.compiler.codegen.sizes import divides, fixed_or, is_number
from ferrule_opencl.compiler.integer_nodes import IntegerLayer
from ferrule_opencl.compiler.rewrites import BlockMatrix
from ferrule_opencl.compiler.steps import GatedConv, Step, is_pointwise_conv

TYPICAL_ROWS = 128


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
    #: Whether it is an `IntegerLayer`, and whether that one's weights are packed ahead of time.
    integers: bool = field(default=False, repr=False)
    packed_bytes: bool = field(default=False, repr=False)
    #: Whether it is floats by packed weights, whether the left matrix is halves, and whether it has a `row_pitch`.
    packed_floats: bool = field(default=False, repr=False)
    half_input: bool = field(default=False, repr=False)
    even_rows: bool = field(default=False, repr=False)
    #: Whether the `warpgroup` core can take it.
    in_slabs: bool = field(default=False, repr=False)


def sizes_of(step: Step) -> tuple[int, int, int, int]:
    """Batches, rows, columns and depth. The groups of a convolution are its batches."""
    node = step.node
    right, shape = node.inputs[1].shape, node.output.shape
    if node.kind == "matmul":
        batch_axes = len(right) - 2
        return math.prod(shape[:batch_axes]), math.prod(shape[batch_axes:-1]), right[-1], right[-2]
    groups = ConvAttrs.of(node).groups
    return groups, math.prod(shape[:-1]), right[-1] // groups, math.prod(right[:-1])


def has_packed_weights(step: Step) -> bool:
    """Whether the right matrix is a constant that is packed for the kernel."""
    right = step.node.inputs[1]
    return right.data is not None and (step.node.kind != "matmul" or len(right.shape) == 2)


def has_half_weights(step: Step) -> bool:
    return has_packed_weights(step) and step.storage.wants_half and step.node.inputs[1].dtype == FLOAT32


def has_half_input(step: Step) -> bool:
    return step.storage.operand(step.node.inputs[0]).tensor.half


def vector_width(step: Step) -> int:
    """How many neighbours in the depth can be loaded at once: 8, 4 or 1, or 16 bytes."""
    node = step.node
    layout = step.storage.operand(node.inputs[0]).layout
    groups = 1 if node.kind == "matmul" else ConvAttrs.of(node).groups
    run = layout.shape[-1] // groups
    widths = (16, 8, 4) if isinstance(node, IntegerLayer) else (8, 4)
    return next((width for width in widths if has_vectors(layout, width) and divides(width, run)), 1)


def row_pitch(step: Step) -> int | None:
    """How far apart the rows of the left matrix lie, if that and their number are fixed. The right one is packed."""
    node = step.node
    layout = step.storage.operand(node.inputs[0]).layout
    if node.kind != "matmul" and not (is_pointwise_conv(node) and set(ConvAttrs.of(node).strides) <= {1}):
        return None
    if not all(map(is_number, (*layout.shape, *layout.strides))):
        return None
    rows = layout.take(range(len(layout.shape) - 1)).merged()
    return (rows.strides[0] or None) if len(rows.shape) == 1 else None


def problem_of(step: Step, typical_rows: int = TYPICAL_ROWS) -> Problem:
    """`typical_rows` stands for a free number of rows."""
    node = step.node
    batches, rows, columns, depth = sizes_of(step)
    floats, integers = node.inputs[0].dtype == FLOAT32, isinstance(node, IntegerLayer)
    return Problem(
        batches=fixed_or(batches, 8),
        rows=fixed_or(rows, typical_rows),
        columns=fixed_or(columns, 128),
        depth=fixed_or(depth, 128),
        width=vector_width(step),
        floats=floats,
        halves=has_half_weights(step),
        windowed=node.kind != "matmul" and not is_pointwise_conv(node),
        feeder_taps=_fusible_taps(step.feeder) if step.feeder and floats and is_number(depth) else 0,
        integers=integers,
        packed_bytes=integers and has_packed_weights(step),
        packed_floats=floats and not isinstance(node, IntegerLayer | GatedConv) and has_packed_weights(step),
        half_input=has_half_input(step),
        even_rows=row_pitch(step) is not None,
        in_slabs=floats and _fits_slabs(step),
    )


def _fits_slabs(step: Step) -> bool:
    is_plain = has_half_weights(step) and not isinstance(step.node.inputs[1], BlockMatrix)
    return is_plain and not isinstance(step.node, IntegerLayer | GatedConv) and divides(8, sizes_of(step)[2])


def _fusible_taps(feeder: Step) -> int:
    x, weights = feeder.node.inputs[:2]
    if feeder.result.shape != feeder.node.output.shape or not has_vectors(feeder.storage.operand(x).layout, 4):
        return 0
    return fixed_or(math.prod(weights.shape[:-2]), 9)
