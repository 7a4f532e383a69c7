"""Kernels in which a work-item reads a small window: depthwise convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from ferrule.plugin import Node, PoolAttrs, WindowAttrs, same
from ferrule_opencl.compiler.codegen import access, exact, scalar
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
from ferrule_opencl.compiler.codegen.numbers import c_type, extreme, lanes, vector_of
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, fixed_or, is_number, may_be_nonzero
from ferrule_opencl.compiler.kernels import patches
from ferrule_opencl.compiler.steps import Step, StridedTensor
from ferrule_opencl.compiler.target import Target

#: A window with more taps than this is a loop.
MAX_UNROLLED_TAPS = 9


def _is_small(window: Sequence[int]) -> bool:
    return all(map(is_number, window)) and math.prod(window) <= MAX_UNROLLED_TAPS


@contextmanager
def _taps(kernel: Kernel, window: Sequence[int], unroll: int | None) -> Iterator[list[str]]:
    """Nested loops over a window. Gives their indices. `unroll` is as for any loop, or None for all trips."""

    def loop(size: int) -> AbstractContextManager[str]:
        if unroll == 1 and not same(size, 1):
            return kernel.rolled(size)
        return kernel.loop(size, unroll=size if unroll is None else unroll)

    with ExitStack() as loops:
        yield [loops.enter_context(loop(size)) for size in window]


def _load_pixel(kernel: Kernel, node: Node, x: StridedTensor, place: list[str], width: int, filler: str) -> str:
    """Channels of the input at [image, *spatial, channel], which may lie in the padding."""
    spatial = zip(place[1:-1], x.layout.shape[1:-1], WindowAttrs.of(node).pads)
    inside = [in_range(at, size) for at, size, pads in spatial if may_be_nonzero(pads)]
    value = x.tensor.value
    ctype = c_type(value.dtype, width)

    def load_at(index: str) -> str:
        if value in kernel.step.storage.inlined:
            return kernel.let(ctype, vector_of(fetch(kernel, value, index, width), value.dtype))
        return access.load(kernel, x.tensor, index, width)

    return access.load_if(kernel, inside, load_at, element_at(x.layout, place), ctype, filler)


def _input_places(kernel: Kernel, node: Node, outputs: Sequence[str], taps: Sequence[str]) -> list[str]:
    attrs = WindowAttrs.of(node)
    axes = zip(outputs, taps, attrs.strides, attrs.dilations, attrs.pads)
    return [kernel.index(f"{at} * {stride} + {tap} * {gap} - {pads[0]}") for at, tap, stride, gap, pads in axes]


def depthwise_sums(kernel: Kernel, node: Node, place: list[str], width: int, count: int) -> list[list[str]]:
    """The results for `count` neighbouring pixels of a row, from the one at [image, *spatial, channel]."""
    x = kernel.step.storage.operand(node.inputs[0])
    weights = node.inputs[1]
    dtype = node.output.dtype
    image, *outer, column, channel = place
    *outer_window, taps = weights.shape[:-2]
    attrs = WindowAttrs.of(node)
    stride, gap, before = attrs.strides[-1], attrs.dilations[-1], attrs.pads[-1][0]
    ctype = c_type(dtype, width)
    bias = vector_of(fetch(kernel, node.inputs[2], channel, width), dtype) if len(node.inputs) > 2 else "0"
    sums = [kernel.variable(ctype, bias) for _ in range(count)]
    # A short row of taps is written out, and a long one is a loop.
    run = taps if _is_small([taps]) else 1
    unroll = None if _is_small(weights.shape[:-2]) else 0
    if kernel.target.vendor.register_limit and count > 1:
        # With every row's loads under way at once, it would spill.
        unroll = 1
    with _taps(kernel, [*outer_window, taps // run], unroll) as (*outer_taps, first_tap):
        rows = _input_places(kernel, node, outer, outer_taps)
        # By their distance along the row. Neighbouring results share most of them.
        pixels: dict[int, str] = {}
        for tap in range(run):
            at = offset_of([*outer_taps, f"{first_tap} + {tap}", "0", channel], row_major(weights.shape))
            weight = kernel.let(ctype, vector_of(fetch(kernel, weights, at, width), dtype))
            for pixel, total in enumerate(sums):
                shift = pixel * stride + tap * gap - before
                if shift not in pixels:
                    source = kernel.index(f"{column} * {stride} + {first_tap} * {gap} + {shift}")
                    if count > 1 and not may_be_nonzero(attrs.pads[-1]):
                        # Nothing else keeps the loads for results past the row's end within the input.
                        source = f"min({source}, {x.layout.shape[-2] - 1})"
                    pixels[shift] = _load_pixel(kernel, node, x, [image, *rows, source, channel], width, "0")
                kernel.line(f"{total} += {pixels[shift]} * {weight};")
    return [lanes(total, width) for total in sums]


def depthwise_share(step: Step, target: Target) -> tuple[int, int]:
    """The channels, and the neighbouring pixels of a row, that a work-item computes."""
    width = 4 if has_vectors(step.storage.operand(step.node.inputs[0]).layout, 4) else 1
    # Neighbours share most of their inputs, but only a large map can spare the work-items.
    items = math.prod(fixed_or(size, 32) for size in step.node.output.shape) // width
    return width, 4 if items >= 4 * target.busy_items else 2 if items >= 2 * target.busy_items else 1


def depthwise(step: Step, target: Target) -> list[Kernel]:
    if patches.suits(step, target):
        return patches.depthwise(step, target)
    return write_depthwise(Kernel("depthwise", step, target), depthwise_sums, *depthwise_share(step, target))


def write_depthwise(kernel: Kernel, results: Callable[..., list[list[str]]], width: int, count: int) -> list[Kernel]:
    """`results` is `depthwise_sums`, or takes the same arguments."""
    node = kernel.step.node
    *outer, columns, channels = shape = node.output.shape
    if count >= 4:
        kernel.registers = None
    grid = (*outer, ceil_div(columns, count), channels // width)
    *place, run, vector = map(kernel.index, coordinates(kernel.launch_items(math.prod(grid)), grid))
    column = kernel.index(f"{run} * {count}")
    channel = kernel.index(f"{vector} * {width}")
    for pixel, sums in enumerate(results(kernel, node, [*place, column, channel], width, count)):
        exists = f"{column} + {pixel} < {columns}" if pixel and not divides(count, columns) else None
        write(kernel, offset_of([*place, f"{column} + {pixel}", channel], row_major(shape)), sums, exists)
    return [kernel]


def pool(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("pool", step, target)
    attrs = PoolAttrs.of(node)
    x = step.storage.operand(node.inputs[0])
    dtype = node.output.dtype
    window = attrs.window
    width = 4 if has_vectors(x.layout, 4) else 1
    index = kernel.index(f"{kernel.launch_items(node.output.size // width)} * {width}")
    image, *outputs, channel = map(kernel.index, coordinates(index, node.output.shape))
    averages = attrs.op == "average"
    neutral = "0" if averages else extreme(dtype, highest=False)
    # Rusticl 25.0 crashes on a running maximum of bytes.
    running = "int" if dtype.kind in "iu" and dtype.itemsize < 4 else c_type(dtype)
    totals = [kernel.variable(running, neutral) for _ in range(width)]
    counted = kernel.variable("int")
    with _taps(kernel, window, None if _is_small(window) else 0) as taps:
        places = _input_places(kernel, node, outputs, taps)
        pixel = _load_pixel(kernel, node, x, [image, *places, channel], width, neutral)
        for total, element in zip(totals, lanes(pixel, width)):
            kernel.line(f"{total} = {scalar.apply(kernel, 'add' if averages else 'max', dtype, total, element)};")
        if averages:
            axes = zip(places, x.layout.shape[1:-1], attrs.counted)
            inside = [in_range(f"{at} + {before}", size + before + after) for at, size, (before, after) in axes]
            kernel.line(f"{counted} += {' & '.join(inside)};")
    write(kernel, index, [exact.mean(kernel, node, total, counted) for total in totals] if averages else totals)
    return [kernel]
