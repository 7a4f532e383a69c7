"""Kernels in which a work-item reads a small window: depthwise convolution, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from ferrule.plugin import Node, Value, resize_taps
from ferrule_opencl.compiler.codegen import access, exact, scalar
from ferrule_opencl.compiler.codegen.expression import read, write
from ferrule_opencl.compiler.codegen.kernel import Kernel, Tensor
from ferrule_opencl.compiler.codegen.layout import coordinates, in_range, offset_of, row_major
from ferrule_opencl.compiler.codegen.numbers import c_type, extreme, lanes, vector_of
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, fixed_or, is_fixed
from ferrule_opencl.compiler.steps import Operand, Step
from ferrule_opencl.compiler.target import Target

#: A window with more taps than this is a loop.
MAX_UNROLLED_TAPS = 9


def _is_small(window: Sequence[int]) -> bool:
    return all(map(is_fixed, window)) and math.prod(window) <= MAX_UNROLLED_TAPS


@contextmanager
def _taps(kernel: Kernel, window: Sequence[int], unrolled: bool) -> Iterator[list[str]]:
    """Nested loops over a window. Gives their indices."""
    with ExitStack() as loops:
        yield [loops.enter_context(kernel.loop(size, unroll=size if unrolled else 0)) for size in window]


def _load_pixel(kernel: Kernel, node: Node, x: Operand, place: list[str], width: int, filler: str) -> str:
    """Channels of the input at [image, *spatial, channel], which may lie in the padding."""
    spatial = zip(place[1:-1], x.layout.shape[1:-1], node.attrs["pads"])
    inside = [in_range(at, size) for at, size, pads in spatial if any(pads)]
    load_at = partial(access.load, kernel, x.tensor, width=width)
    return access.load_if(
        kernel, inside, load_at, x.layout.index_of(place), c_type(x.tensor.value.dtype, width), filler
    )


def _input_places(kernel: Kernel, node: Node, outputs: Sequence[str], taps: Sequence[str]) -> list[str]:
    axes = zip(outputs, taps, node.attrs["strides"], node.attrs["dilations"], node.attrs["pads"])
    return [kernel.index(f"{at} * {stride} + {tap} * {gap} - {pads[0]}") for at, tap, stride, gap, pads in axes]


def depthwise_sums(kernel: Kernel, node: Node, place: list[str], width: int, count: int) -> list[list[str]]:
    """The results for `count` neighbouring pixels of a row, from the one at [image, *spatial, channel]."""
    x, weights, dtype = kernel.step.storage.operand(node.inputs[0]), node.inputs[1], node.output.dtype
    image, *outer, column, channel = place
    *outer_window, taps = weights.shape[:-2]
    stride, gap, before = node.attrs["strides"][-1], node.attrs["dilations"][-1], node.attrs["pads"][-1][0]
    ctype = c_type(dtype, width)
    bias = vector_of(read(kernel, node.inputs[2], channel, width), dtype) if len(node.inputs) > 2 else "0"
    sums = [kernel.variable(ctype, bias) for _ in range(count)]
    # A short row of taps is written out, and a long one is a loop.
    run = taps if _is_small([taps]) else 1
    with _taps(kernel, [*outer_window, taps // run], _is_small(weights.shape[:-2])) as (*outer_taps, first_tap):
        rows = _input_places(kernel, node, outer, outer_taps)
        # By their distance along the row. Neighbouring results share most of them.
        pixels: dict[int, str] = {}
        for tap in range(run):
            at = offset_of([*outer_taps, f"{first_tap} + {tap}", "0", channel], row_major(weights.shape))
            weight = kernel.let(ctype, vector_of(read(kernel, weights, at, width), dtype))
            for pixel, total in enumerate(sums):
                shift = pixel * stride + tap * gap - before
                if shift not in pixels:
                    source = kernel.index(f"{column} * {stride} + {first_tap} * {gap} + {shift}")
                    if count > 1 and not any(node.attrs["pads"][-1]):
                        # Nothing else keeps the loads for results past the row's end within the input.
                        source = f"min({source}, {x.layout.shape[-2] - 1})"
                    pixels[shift] = _load_pixel(kernel, node, x, [image, *rows, source, channel], width, "0")
                kernel.line(f"{total} += {pixels[shift]} * {weight};")
    return [lanes(total, width) for total in sums]


def depthwise(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("depthwise", step, target)
    *outer, columns, channels = shape = node.output.shape
    width = 4 if step.storage.operand(node.inputs[0]).layout.has_vectors(4) else 1
    # Neighbours share most of their inputs, but only a large map can spare the work-items.
    items = math.prod(fixed_or(size, 32) for size in shape) // width
    count = 4 if items >= 4 * target.busy_items else 2 if items >= 2 * target.busy_items else 1
    if count == 4:
        kernel.registers = None
    grid = (*outer, ceil_div(columns, count), channels // width)
    *place, run, vector = map(kernel.index, coordinates(kernel.launch_items(math.prod(grid)), grid))
    column, channel = kernel.index(f"{run} * {count}"), kernel.index(f"{vector} * {width}")
    for pixel, sums in enumerate(depthwise_sums(kernel, node, [*place, column, channel], width, count)):
        exists = f"{column} + {pixel} < {columns}" if pixel and not divides(count, columns) else None
        write(kernel, offset_of([*place, f"{column} + {pixel}", channel], row_major(shape)), sums, exists)
    return [kernel]


def pool(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("pool", step, target)
    x, dtype, window = step.storage.operand(node.inputs[0]), node.output.dtype, node.attrs["window"]
    width = 4 if x.layout.has_vectors(4) else 1
    index = kernel.index(f"{kernel.launch_items(node.output.size // width)} * {width}")
    image, *outputs, channel = map(kernel.index, coordinates(index, node.output.shape))
    averages = node.attrs["op"] == "average"
    neutral = "0" if averages else extreme(dtype, highest=False)
    totals = [kernel.variable(c_type(dtype), neutral) for _ in range(width)]
    counted = kernel.variable("int")
    with _taps(kernel, window, _is_small(window)) as taps:
        places = _input_places(kernel, node, outputs, taps)
        pixel = _load_pixel(kernel, node, x, [image, *places, channel], width, neutral)
        for total, element in zip(totals, lanes(pixel, width)):
            kernel.line(f"{total} = {scalar.apply(kernel, 'add' if averages else 'max', dtype, total, element)};")
        if averages:
            axes = zip(places, x.layout.shape[1:-1], node.attrs["counted"])
            inside = [in_range(f"{at} + {before}", size + before + after) for at, size, (before, after) in axes]
            kernel.line(f"{counted} += {' & '.join(inside)};")
    write(kernel, index, [exact.mean(kernel, node, total, counted) for total in totals] if averages else totals)
    return [kernel]


def resize(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("resize", step, target)
    x, shape, dtype = node.inputs[0], node.output.shape, node.output.dtype
    axes = resize_taps(replace(node, inputs=(Value(x.dtype, tuple(map(int, x.shape))),)))
    width = 4 if divides(4, shape[-1]) and all(axis != len(shape) - 1 for axis, _, _ in axes) else 1
    index = kernel.index(f"{kernel.launch_items(node.output.size // width)} * {width}")
    place = list(map(kernel.index, coordinates(index, shape)))
    totals = [kernel.variable(c_type(dtype)) for _ in range(width)]
    weights = []
    with _taps(kernel, [indices.shape[1] for _, indices, _ in axes], unrolled=False) as taps:
        for tap, (axis, indices, factors) in zip(taps, axes):
            entry = f"{place[axis]} * {indices.shape[1]} + {tap}"
            place[axis] = access.load(kernel, _table(indices.astype(np.int32)), entry)
            if node.attrs["mode"] != "nearest":
                weights.append(access.load(kernel, _table(factors.astype(dtype)), entry))
        for total, element in zip(totals, read(kernel, x, offset_of(place, row_major(x.shape)), width)):
            kernel.line(f"{total} {'+=' if weights else '='} {' * '.join([*weights, element])};")
    write(kernel, index, totals)
    return [kernel]


def _table(data: np.ndarray) -> Tensor:
    return Tensor(Value(data.dtype, data.shape, data))
