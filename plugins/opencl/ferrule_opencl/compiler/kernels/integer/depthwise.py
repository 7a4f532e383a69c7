"""Depthwise convolution of bytes.

With a dot product, the words of up to four rows are transposed, so that each holds one channel's taps. A 3x3 window is
then three dot products, and neighbouring results share the transposed words. Without one, the bytes go through the
loop for floats, in which the sums of up to 258 taps are exact.
"""

from __future__ import annotations

import numpy as np

from ferrule.plugin import Node, Value, WindowAttrs
from ferrule_opencl.compiler.codegen import access, dots
from ferrule_opencl.compiler.codegen.indexing import element_at, in_range, offset_of, row_major
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, INT32, UINT8, lanes, vector_of
from ferrule_opencl.compiler.codegen.sizes import may_be_nonzero
from ferrule_opencl.compiler.integer_nodes import as_signed
from ferrule_opencl.compiler.kernels import windows
from ferrule_opencl.compiler.kernels.integer import grids
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: The dot products of a window are all written out, so a larger one takes the loop.
MOST_TAPS = 49
#: Of one row of the input, by a work-item on a phone.
MOST_HELD_PIXELS = 6


def depthwise(step: Step, target: Target) -> list[Kernel]:
    width, count = windows.depthwise_share(step, target)
    taps, stride = step.node.inputs[1].shape[-3], WindowAttrs.of(step.node).strides[-1]
    while target.vendor.register_limit and count > 1 and taps + (count - 1) * stride > MOST_HELD_PIXELS:
        count //= 2
    return windows.write_depthwise(Kernel("integer_depthwise", step, target), _results, width, count)


def _results(kernel: Kernel, node: Node, place: list[str], width: int, count: int) -> list[list[str]]:
    """As `windows.depthwise_sums`."""
    *image_row, column, channel = place
    window = node.inputs[1].shape[:-2]
    # The index only finds the image's scale, so results past the end of the row may share it.
    index = kernel.index(offset_of([*image_row, column, channel], row_major(node.output.shape)))
    if kernel.target.dot_products and width % 4 == 0 and len(window) == 2 and 1 < window[0] <= MOST_TAPS / window[1]:
        sums = [
            grids.without_input_zero(kernel, each, channel, index) for each in _dot_sums(kernel, place, width, count)
        ]
    else:
        sums = windows.depthwise_sums(kernel, _in_floats(kernel), place, width, count)
    return [grids.rescaled(kernel, each, channel, index) for each in sums]


def _in_floats(kernel: Kernel) -> Node:
    """The layer on its operands' distances from their zero points, which are computed as they are loaded."""
    layer = grids.layer_of(kernel)
    x, weights = layer.inputs[:2]
    zeros = np.asarray(layer.weight_zeros.data) + (128 if weights.dtype == UINT8 else 0)
    zeros = np.array(zeros, ndmin=len(weights.shape))
    operands = []
    for tensor, zero in ((x, layer.x_zero), (weights, Value(weights.dtype, zeros.shape, zeros.astype(weights.dtype)))):
        operands.append(Value(FLOAT32, tensor.shape))
        kernel.step.storage.inlined[operands[-1]] = Node("center", (tensor, zero), (operands[-1],), {}, layer.name)
    return Node(layer.kind, tuple(operands), (Value(FLOAT32, layer.output.shape),), layer.attrs, layer.name)


def in_vertical_words(weights: np.ndarray) -> np.ndarray:
    """Signed weights as [band of four rows, tap of a row, channel, row of the band]."""
    rows, taps, _, channels = weights.shape
    padded = np.pad(as_signed(weights[:, :, 0]), [(0, -rows % 4), (0, 0), (0, 0)])
    return padded.reshape(-1, 4, taps, channels).transpose(0, 2, 3, 1)


def _dot_sums(kernel: Kernel, place: list[str], width: int, count: int) -> list[list[str]]:
    layer, channel = grids.layer_of(kernel), place[-1]
    attrs, vectors = WindowAttrs.of(layer), width // 4
    height, taps, _, channels = layer.inputs[1].shape
    weights = DeviceTensor(layer.inputs[1], packing=(in_vertical_words, ()))
    sums = [[kernel.variable("int4") for _ in range(vectors)] for _ in range(count)]
    totals = [[kernel.variable("int4") for _ in range(vectors)] for _ in range(count) if layer.has_weight_zeros]
    for band, first_row in enumerate(range(0, height, 4)):
        rows = range(first_row, min(first_row + 4, height))
        ones = f"(uint4)({sum(1 << 8 * row for row in range(len(rows))):#x}U)"
        # By their distance along the row. Neighbouring results share most of them.
        columns: dict[int, list[str]] = {}
        for tap in range(taps):
            starts = (f"({(band * taps + tap) * channels + 4 * vector} + {channel}) * 4" for vector in range(vectors))
            factors = [access.load_word_vector(kernel, weights, start, 4) for start in starts]
            for pixel in range(count):
                shift = pixel * attrs.strides[1] + tap * attrs.dilations[1]
                if shift not in columns:
                    loaded = [_load_words(kernel, place, row, shift, vectors, count > 1) for row in rows]
                    columns[shift] = [dots.transposed(kernel, list(words)) for words in zip(*loaded)]
                _accumulate(kernel, sums[pixel], columns[shift], factors)
                if totals:
                    _accumulate(kernel, totals[pixel], columns[shift], [ones] * vectors)
    for of_pixel, totals_of_pixel in zip(sums, totals):
        for vector, (own, total) in enumerate(zip(of_pixel, totals_of_pixel)):
            zeros = grids.by_channel(kernel, layer.weight_zeros, f"{channel} + {4 * vector}", 4)
            kernel.line(f"{own} -= {vector_of(zeros, INT32)} * {total};")
    return [[lane for vector in of_pixel for lane in lanes(vector, 4)] for of_pixel in sums]


def _accumulate(kernel: Kernel, sums: list[str], inputs: list[str], weights: list[str]) -> None:
    for total, x, factors in zip(sums, inputs, weights):
        kernel.line(f"{total} = {dots.dot_words(kernel, x, factors, total)};")


def _load_words(kernel: Kernel, place: list[str], tap_row: int, shift: int, count: int, may_overrun: bool) -> list[str]:
    """The input under a row of the window of the result at `place`, `shift` pixels from the window's left edge."""
    layer = grids.layer_of(kernel)
    x, attrs = kernel.step.storage.operand(layer.inputs[0]), WindowAttrs.of(layer)
    image, *outputs, channel = place
    offsets = (tap_row * attrs.dilations[0], shift)
    places, inside = [], []
    for at, stride, offset, pads, size in zip(outputs, attrs.strides, offsets, attrs.pads, x.layout.shape[1:3]):
        source = kernel.index(f"{at} * {stride} + {offset - pads[0]}")
        places.append(
            kernel.index(f"clamp({source}, 0, {size - 1})") if may_overrun or may_be_nonzero(pads) else source
        )
        if may_be_nonzero(pads):
            inside.append(in_range(source, size))
    words = access.load_words(kernel, x.tensor, element_at(x.layout, [image, *places, channel]), count)
    if inside:
        exists = kernel.let("bool", " & ".join(inside))
        words = [f"({exists} ? {word} : {grids.padding_word(kernel)})" for word in words]
    return [kernel.let("uint", grids.flipped(kernel, word)) for word in words]
