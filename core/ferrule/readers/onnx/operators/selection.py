"""Rearranging and picking elements in less common ways."""

from __future__ import annotations

from collections.abc import Callable

from ferrule import ops
from ferrule.graph.dtypes import INT64
from ferrule.kinds.base import with_size
from ferrule.ops import Tensor, blocks, matrices, selection
from ferrule.ops.einsum import einsum
from ferrule.readers.onnx.table import operator


def _block_move(move: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def build(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
        outermost = ops.choice({"DCR": False, "CRD": True}, mode, "mode")
        return ops.channels_first(move(ops.channels_last(x), blocksize, channels_outermost=outermost))

    return build


operator("DepthToSpace")(_block_move(blocks.depth_to_space))
operator("SpaceToDepth")(_block_move(blocks.space_to_depth))
operator("Det")(matrices.determinant)


@operator("Einsum")
def einstein_sum(*inputs: Tensor, equation: str) -> Tensor:
    return einsum(equation, inputs)


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, indices = depth.astype(INT64).item(), indices.astype(INT64)
    return selection.one_hot(ops.where(indices < 0, indices + count, indices), count, values[1], values[0], axis)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return selection.reverse_sequence(x, lengths, time_axis, batch_axis)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = cache.axis(axis)
    ops.check(axis > 0 and mode in ("linear", "circular"), "it cannot write along axis {} in mode {!r}", axis, mode)
    ops.with_rank(update, cache.ndim)
    positions = ops.arange(update.shape[axis]).reshape(with_size((1,) * (axis + 1), axis, update.shape[axis]))
    if starts is not None:
        positions = positions + starts.astype(INT64).reshape(with_size((1,) * (axis + 1), 0, cache.shape[0]))
    if mode == "circular":
        positions = ops.floor_mod(positions, ops.tensor(cache.shape[axis], INT64))
    leading = [
        ops.arange(size).reshape(with_size((1,) * (axis + 1), at, size)) for at, size in enumerate(cache.shape[:axis])
    ]
    coordinates = [part.broadcast_to(update.shape[: axis + 1]) for part in (*leading, positions)]
    return ops.scatter_nd(cache, ops.stack(coordinates, -1), update)


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    if axis is None:
        x, axis = x.reshape([x.size]), 0
    return tuple(selection.unique(x, axis, ascending=bool(sorted)))
