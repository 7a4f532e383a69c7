"""Quantised convolutions and matrix products with constant weights."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ferrule.plugin import Node, Quantized, Value
from ferrule_cpu.integer.floats import lower_through_floats
from ferrule_cpu.integer.grids import FLIPS, data_of, has_constant_grid, has_one_grid, is_8_bit, result_grid
from ferrule_cpu.integer.weights import DEPTHS, Packed, pack_channels, pack_dense, pack_depthwise, panel_vectors
from ferrule_cpu.native import supports
from ferrule_cpu.plan import Plan, round_up
from ferrule_cpu.rules import lowers

#: A sum of this many products of two 9-bit differences still fits in 32 bits.
LONGEST_SUM = 2**31 // 255**2
#: The most rows in one of C's tiles, and the pixels that its depthwise kernel takes at once.
TILE_ROWS, STRIP_PIXELS = 6, 4
#: What a block of pixels may take, when it is to stay in the first-level cache and when in the second.
NEAR_BYTES, FAR_BYTES = 16 << 10, 256 << 10
#: The pixels that AMX multiplies at once, and the least pixels and groups of four inputs for which it is used.
AMX_ROWS, AMX_LEAST_PIXELS, AMX_LEAST_QUADS = 32, 5, 16
MOST_SCRATCH = 16 << 20
#: C's `enum weight_zeros`.
NO_ZERO, ONE_ZERO, MANY_ZEROS = range(3)


class Layer(NamedTuple):
    """All that does not depend on the input's size."""

    is_depthwise: bool
    packed: Packed
    channels: np.ndarray
    group_filters: int
    #: C's `struct layer`, from `groups` to `grid`.
    numbers: tuple[int, ...]


class Axis(NamedTuple):
    """C's `struct axis`. The defaults are those of a matrix product, which is a convolution with one tap."""

    size: int
    new_size: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0


class Sharing(NamedTuple):
    """How a layer's work is cut up."""

    tasks: int
    #: The pixels that a task prepares at once.
    block: int
    channel_parts: int
    scratch_bytes: int


def _is_layer(node: Node) -> bool:
    if node.attrs["kind"] not in ("conv", "matmul"):
        return False
    pieces = Quantized.of(node)
    x, w, *_ = pieces.operands
    if not all(other.tensor.data is not None and has_constant_grid(other) for other in pieces.operands[1:]):
        return False
    shape = w.tensor.shape
    return (
        is_8_bit(x)
        and is_8_bit(w)
        and (len(shape) == 4 if pieces.kind == "conv" else len(shape) == 2)
        and w.tensor.size // shape[-1] <= LONGEST_SUM
        and all(parameter.size == parameter.shape[-1] for parameter in (w.scale, w.zero_point))
        and all(parameter.data is None or parameter.size == 1 for parameter in (x.scale, x.zero_point))
        and (pieces.output is None or has_one_grid(pieces.output))
    )


def _prepare(plan: Plan, pieces: Quantized) -> Layer:
    w, groups = pieces.operands[1], pieces.attrs.get("groups", 1)
    weights, zero_point = data_of(w.tensor), data_of(w.zero_point)
    depth, filters = weights.shape[-2], weights.shape[-1] // groups
    is_depthwise = groups > 1 and depth == filters == 1
    packed = plan.packed(
        w.tensor,
        ("integer", groups, zero_point.tobytes()),
        lambda: (
            pack_depthwise(plan.kernels, weights, zero_point)
            if is_depthwise
            else pack_dense(plan, weights, zero_point, groups)
        ),
    )
    channels = pack_channels(pieces, packed, 1 if is_depthwise else groups, plan.lanes)
    numbers = (groups, depth, filters, _kind_of_zeros(packed.zeros), int(pieces.output is None), *result_grid(pieces))
    return Layer(is_depthwise, packed, channels, filters, numbers)


def _kind_of_zeros(zeros: np.ndarray) -> int:
    if (zeros != zeros[0]).any():
        return MANY_ZEROS
    return ONE_ZERO if zeros[0] else NO_ZERO


def _suits_amx(plan: Plan, layer: Layer, pixels: int, w: Value) -> bool:
    """It takes a patch in equal steps of up to 64 bytes, and costs as much for a short step or a few rows."""
    quads = -(-w.size // w.shape[-1] // 4)
    is_large = (
        pixels >= AMX_LEAST_PIXELS and quads >= AMX_LEAST_QUADS and any(quads % step == 0 for step in range(8, 17))
    )
    return is_large and layer.packed.method == "quads" and plan.kernels.has("integer_dense_amx") and supports("amx")


def _share_dense(plan: Plan, layer: Layer, pixels: int, w: Value, amx: bool) -> Sharing:
    filters = w.shape[-1]
    patch_bytes = -(-w.size // filters // DEPTHS[layer.packed.method]) * 4
    # Weights that do not stay in the cache are read once for each block, so their blocks are large.
    is_heavy = w.size > FAR_BYTES
    block = FAR_BYTES // patch_bytes if is_heavy else max(NEAR_BYTES // (patch_bytes + filters), 4 * TILE_ROWS)
    block = max(min(round_up(block, AMX_ROWS) if amx else block, pixels), 1)
    scratch = (block + (AMX_ROWS if amx else 2 * TILE_ROWS)) * (patch_bytes + 4) + 256
    tasks = plan.tasks(pixels * filters, 1 + w.size // filters // 32)
    if tasks == 1:
        return Sharing(1, block, 1, scratch)
    panels = -(-layer.group_filters // (panel_vectors(plan.kernels) * plan.lanes))
    # With few pixels, threads share out the weights, and each reads only its own.
    parts = min(plan.threads, panels, tasks) if pixels < min(filters, 6 * TILE_ROWS * plan.threads) else 1
    rows = max(plan.threads // parts, 1) if is_heavy or parts > 1 else tasks
    return Sharing(min(rows, -(-pixels // TILE_ROWS)) * parts, block, parts, scratch)


def _share_depthwise(plan: Plan, layer: Layer, y: Value, down: Axis, across: Axis) -> Sharing:
    """The scratch is that of C's `run_depthwise`, in which a line has four bytes for each channel of each pixel."""
    (batch, height, width, channels), depth = y.shape, DEPTHS[layer.packed.method]
    widest_strip = max(NEAR_BYTES // (4 * channels * across.stride), 4 * STRIP_PIXELS)
    strips = -(-width // widest_strip)
    block = round_up(-(-width // strips), STRIP_PIXELS)
    line_pixels = (block - 1) * across.stride + (across.taps - 1) * across.dilation + 1
    line_bytes = 4 * (line_pixels * channels + 5 * plan.lanes)
    kept_lines = (down.taps - 1) // depth * depth * down.dilation + 1
    scratch = layer.channels.nbytes + kept_lines * (line_bytes + 16)
    return Sharing(plan.tasks(batch * height, width * channels * down.taps * across.taps // 8), block, 1, scratch)


@lowers("quantized", when=_is_layer)
def lower_layer(plan: Plan, node: Node) -> None:
    (x, scale, zero_point, w), y = node.inputs[:4], node.output
    if scale.size > 1 or zero_point.size > 1:  # computed for each row: whether it is so can depend on the sizes
        lower_through_floats(plan, node)
        return
    layer = plan.packed(w, node.id, lambda: _prepare(plan, Quantized.of(node)))
    pixels = math.prod(y.shape[:-1])
    if node.attrs["kind"] == "matmul":
        batch, down, across = 1, Axis(1, 1), Axis(pixels, pixels)
    else:
        attrs, batch = node.attrs["attrs"], x.shape[0]
        befores = [before for before, _ in attrs["pads"]]
        down, across = map(Axis, x.shape[1:3], y.shape[1:3], w.shape, attrs["strides"], attrs["dilations"], befores)
    if layer.is_depthwise:
        kernel = f"integer_depthwise_{layer.packed.method}"
        sharing = _share_depthwise(plan, layer, y, down, across)
        parts = batch * down.new_size
    else:
        amx = _suits_amx(plan, layer, pixels, w)
        kernel = f"integer_dense_{'amx' if amx else layer.packed.method}"
        sharing = _share_dense(plan, layer, pixels, w, amx)
        parts = pixels // sharing.block
    if sharing.scratch_bytes > max(MOST_SCRATCH, x.nbytes):  # strides or dilations far larger than the image
        lower_through_floats(plan, node)
        return
    pointers = (x, scale, zero_point, layer.packed.weights, layer.channels, y)
    numbers = [FLIPS[x.dtype], batch, *down, *across, *layer.numbers, sharing.block, sharing.channel_parts]
    rounds = plan.rounds(pixels * w.size // plan.lanes, parts * sharing.channel_parts // sharing.tasks)
    plan.step(kernel, sharing.tasks, pointers, numbers, sharing.scratch_bytes, rounds)
