"""Operators that only move values, and so work on integers as they are stored."""

from __future__ import annotations

from ferrule import ops
from ferrule.ops import Tensor, blocks, check, check_sizes, selection
from ferrule.readers.tflite.call import Call, operator


@operator("DENSIFY")
def _densify(call: Call) -> Tensor:
    return call.raw(0)  # sparse weights are unpacked when they are read


@operator("RESHAPE")
def _reshape(call: Call) -> Tensor:
    x = call.raw(0)
    if call.has(1) and call.raw(1).ndim == 1:
        return x.reshape(call.ints(1))
    # Old converters write the shape of a scalar as [0].
    return x.reshape(() if call.options.shape == (0,) else call.options.shape)


@operator("SQUEEZE")
def _squeeze(call: Call) -> Tensor:
    return call.raw(0).squeeze(call.options.axes or None)


@operator("EXPAND_DIMS")
def _expand_dims(call: Call) -> Tensor:
    return call.raw(0).unsqueeze([call.integer(1)])


@operator("TRANSPOSE")
def _transpose(call: Call) -> Tensor:
    return call.raw(0).transpose(call.ints(1))


def _alike(call: Call) -> list[Tensor]:
    """The inputs as they are stored if all have the output's scale, else as real numbers."""
    quantization, indices = call.output.quantization, range(len(call.values))
    if quantization is None or all(quantization.matches(call.spec(index).quantization) for index in indices):
        return [*map(call.raw, indices)]
    return call.reals()


@operator("CONCATENATION")
def _concatenation(call: Call) -> Tensor:
    return call.activated(ops.concat(call.reals() if call.options.activation else _alike(call), call.options.axis))


@operator("PACK")
def _pack(call: Call) -> Tensor:
    return ops.stack(_alike(call), call.options.axis)


@operator("UNPACK")
def _unpack(call: Call) -> list[Tensor]:
    axis = call.options.axis
    return [piece.squeeze([axis]) for piece in ops.split(call.raw(0), len(call.operation.outputs), axis)]


@operator("SPLIT")
def _split(call: Call) -> list[Tensor]:
    return ops.split(call.raw(1), len(call.operation.outputs), call.integer(0))


@operator("SPLIT_V")
def _split_unevenly(call: Call) -> list[Tensor]:
    x, sizes, axis = call.raw(0), call.ints(1), call.integer(2)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[x.axis(axis)] - sum(sizes) - 1
    return ops.split(x, sizes, axis)


@operator("SLICE")
def _slice(call: Call) -> Tensor:
    return selection.block_at(call.raw(0), call.ints(1), call.ints(2))


@operator("STRIDED_SLICE")
def _strided_slice(call: Call) -> Tensor:
    masks, begin, end = call.options, call.ints(1), call.ints(2)
    if masks.end_is_offset:
        end = [start + length for start, length in ops.paired("starts and lengths", begin, end)]
    return selection.strided_slice(
        call.raw(0),
        begin,
        end,
        call.ints(3),
        begin_mask=masks.begin,
        end_mask=masks.end,
        ellipsis_mask=masks.ellipsis,
        new_axis_mask=masks.new_axis,
        shrink_mask=masks.shrink,
    )


def _pads(call: Call) -> list[tuple[int, int]]:
    pads, shape = call.pairs(1), call.raw(0).shape
    fits = len(pads) == len(shape) and all(min(pair) >= 0 for pair in pads)
    check_sizes(fits, "pads {} do not fit {}", pads, shape)
    return pads


@operator("PAD", "PADV2")
def _pad(call: Call) -> Tensor:
    return ops.pad(call.raw(0), _pads(call), value=call.raw(2) if call.has(2) else call.zero(0))


@operator("MIRROR_PAD")
def _mirror_pad(call: Call) -> Tensor:
    return ops.pad(call.raw(0), _pads(call), "symmetric" if call.options.symmetric else "reflect")


@operator("TILE")
def _tile(call: Call) -> Tensor:
    return ops.tile(call.raw(0), call.ints(1))


@operator("BROADCAST_TO")
def _broadcast_to(call: Call) -> Tensor:
    return call.raw(0).broadcast_to(call.ints(1))


@operator("REVERSE_V2")
def _reverse(call: Call) -> Tensor:
    x = call.raw(0)
    axes = {*map(x.axis, call.ints(1))}
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


@operator("DEPTH_TO_SPACE")
def _depth_to_space(call: Call) -> Tensor:
    return blocks.depth_to_space(call.raw(0), call.options.block)


@operator("SPACE_TO_DEPTH")
def _space_to_depth(call: Call) -> Tensor:
    return blocks.space_to_depth(call.raw(0), call.options.block)


@operator("SPACE_TO_BATCH_ND")
def _space_to_batch(call: Call) -> Tensor:
    return blocks.space_to_batch(call.raw(0), call.ints(1), call.pairs(2), call.zero(0))


@operator("BATCH_TO_SPACE_ND")
def _batch_to_space(call: Call) -> Tensor:
    return blocks.batch_to_space(call.raw(0), call.ints(1), call.pairs(2))


@operator("DILATE")
def _dilate(call: Call) -> Tensor:
    x, dilations = call.raw(0), call.ints(1)
    check(len(dilations) == x.ndim and min(dilations, default=1) >= 1, "dilations {} do not fit", dilations)
    for axis, dilation in enumerate(dilations):
        size = x.shape[axis]
        gaps = [(0, 0)] * (x.ndim + 1)
        gaps[axis + 1] = (0, dilation - 1)
        spaced = ops.pad(x.unsqueeze([axis + 1]), gaps, value=call.raw(2))
        spaced = spaced.reshape([*x.shape[:axis], size * dilation, *x.shape[axis + 1 :]])
        x = ops.slice_axis(spaced, axis, 0, (size - 1) * dilation + 1)
    return x
