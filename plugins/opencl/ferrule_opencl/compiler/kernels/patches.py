"""Depthwise convolution of halves on NVIDIA, where a work-item computes a patch of pixels for two channels.

The plain kernel is held up by its loads from the first-level cache. In a patch each pixel and each weight is loaded
once and serves many sums, and a pixel in the padding is not loaded at all.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from ferrule.plugin import WindowAttrs
from ferrule_opencl.compiler.codegen import access, ptx
from ferrule_opencl.compiler.codegen.expression import fetch, write
from ferrule_opencl.compiler.codegen.indexing import (
    coordinates,
    element_at,
    has_vectors,
    in_range,
    offset_of,
    row_major,
)
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import lanes
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, fixed_or, is_number
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: The whole window is written out.
MOST_TAPS = 49
#: Those of a work-item, which are one word of halves. Small groups spread a small map over the device.
CHANNELS, GROUP = 2, 128


class Patch(NamedTuple):
    rows: int
    columns: int


def suits(step: Step, target: Target) -> bool:
    x, weights = step.storage.operand(step.node.inputs[0]), step.node.inputs[1]
    attrs = WindowAttrs.of(step.node)
    numbers = (*step.node.output.shape[1:], *weights.shape, *attrs.strides, *attrs.dilations)
    if not (target.tensor_cores and x.tensor.half and len(x.layout.shape) == 4 and all(map(is_number, numbers))):
        return False
    return has_vectors(x.layout, CHANNELS) and math.prod(weights.shape[:2]) <= MOST_TAPS and set(attrs.dilations) == {1}


def patch_for(step: Step, target: Target) -> Patch:
    """A small map needs all the work-items that it can give. A large one takes the patch that overlaps least."""
    shape = step.node.output.shape
    if math.prod(fixed_or(size, 8) for size in shape) < 8 * target.busy_items:
        return Patch(2, 2)
    return Patch(2, min((4, 7), key=lambda columns: -shape[2] % columns))


def depthwise(step: Step, target: Target) -> list[Kernel]:
    kernel, node, patch = Kernel("depthwise_patch", step, target), step.node, patch_for(step, target)
    images, height, width, channels = shape = node.output.shape
    patch = Patch(min(patch.rows, height), min(patch.columns, width))
    grid = (images, ceil_div(height, patch.rows), ceil_div(width, patch.columns), channels // CHANNELS)
    image, *corner = map(kernel.index, coordinates(kernel.launch_items(math.prod(grid), GROUP), grid))
    # The last patch overlaps the one before. Were its stores in branches, the compiler would move its sums there too,
    # and keep every pixel until then.
    top, left, channel = (
        kernel.index(f"{at} * {size}" if divides(size, whole) else f"min({at} * {size}, {whole - size})")
        for at, size, whole in zip(corner, (*patch, CHANNELS), shape[1:])
    )
    for (row, column), sums in _sums(kernel, patch, (image, top, left, channel)).items():
        write(kernel, offset_of((image, f"{top} + {row}", f"{left} + {column}", channel), row_major(shape)), sums)
    return [kernel]


def _sums(kernel: Kernel, patch: Patch, corner: tuple[str, str, str, str]) -> dict[tuple[int, int], list[str]]:
    """By row and column in the patch. It goes through the input row by row, so few pixels are held at a time."""
    node, (image, top, left, channel) = kernel.step.node, corner
    x, weights, attrs = kernel.step.storage.operand(node.inputs[0]), node.inputs[1], WindowAttrs.of(node)
    (tall, wide), (down, across) = weights.shape[:2], attrs.strides
    bias = fetch(kernel, node.inputs[2], channel, CHANNELS) if len(node.inputs) > 2 else ["0"] * CHANNELS
    places = itertools.product(range(patch.rows), range(patch.columns))
    sums = {place: [kernel.variable("float", each) for each in bias] for place in places}
    first_row = kernel.index(f"{top} * {down} - {attrs.pads[0][0]}")
    first_column = kernel.index(f"{left} * {across} - {attrs.pads[1][0]}")
    start = element_at(x.layout, (image, first_row, first_column, channel))
    origin = kernel.let("__global half *", access.address(kernel, x.tensor, start))
    kernel.need(ptx.HALVES)
    kernel.need(ptx.LOAD_IF)
    rows, columns = (patch.rows - 1) * down + tall, (patch.columns - 1) * across + wide
    for row, column in itertools.product(range(rows), range(columns)):
        taps = {(y, z): (row - y * down, column - z * across) for y, z in sums}
        taps = {place: tap for place, tap in taps.items() if 0 <= tap[0] < tall and 0 <= tap[1] < wide}
        if not taps:
            continue
        inside = map(in_range, (f"{first_row} + {row}", f"{first_column} + {column}"), x.layout.shape[1:3])
        offset = offset_of((f"{row}", f"{column}"), x.layout.strides[1:3])
        bits = f"load_if({origin} + ({offset}), {' & '.join(inside)})"
        pixel = lanes(kernel.let("float2", f"widen_halves({bits})"), CHANNELS)
        for place, (y, z) in taps.items():
            factors = fetch(kernel, weights, f"{(y * wide + z) * weights.shape[-1]} + {channel}", CHANNELS)
            kernel.line(" ".join(f"{total} += {a} * {b};" for total, a, b in zip(sums[place], pixel, factors)))
    return sums
