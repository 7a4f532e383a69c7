"""Moving blocks of pixels to and from the channels or the batch. Channels come last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrule.kinds.base import check
from ferrule.ops.movement import pad
from ferrule.ops.tensor import Tensor
from ferrule.ops.validation import with_rank


def depth_to_space(x: Tensor, block: int, *, channels_outermost: bool = False) -> Tensor:
    """The channels hold (row, column, channel), or with `channels_outermost` (channel, row, column)."""
    check(block >= 1, "the block size is {}", block)
    batch, height, width, channels = with_rank(x, 4).shape
    depth = channels // (block * block)
    if channels_outermost:
        x = x.reshape([batch, height, width, depth, block, block]).transpose([0, 1, 4, 2, 5, 3])
    else:
        x = x.reshape([batch, height, width, block, block, depth]).transpose([0, 1, 3, 2, 4, 5])
    return x.reshape([batch, height * block, width * block, depth])


def space_to_depth(x: Tensor, block: int, *, channels_outermost: bool = False) -> Tensor:
    check(block >= 1, "the block size is {}", block)
    batch, height, width, channels = with_rank(x, 4).shape
    x = x.reshape([batch, height // block, block, width // block, block, channels])
    x = x.transpose([0, 1, 3, 5, 2, 4] if channels_outermost else [0, 1, 3, 2, 4, 5])
    return x.reshape([batch, height // block, width // block, channels * block * block])


def _count_blocks(x: Tensor, blocks: Sequence[int], pads: Sequence[Sequence[Any]]) -> int:
    fits = len(blocks) == len(pads) < x.ndim and all(block >= 1 for block in blocks)
    check(fits, "blocks {} and pads {} do not fit shape {}", blocks, pads, x.shape)
    return len(blocks)


def space_to_batch(x: Tensor, blocks: Sequence[int], pads: Sequence[Sequence[Any]], value: Any = 0) -> Tensor:
    """`blocks` and `pads` are for the axes that follow the batch."""
    count = _count_blocks(x, blocks, pads)
    x = pad(x, [(0, 0), *pads, *[(0, 0)] * (x.ndim - count - 1)], value=value)
    batch, rest = x.shape[0], x.shape[count + 1 :]
    sizes = [size // block for size, block in zip(x.shape[1:], blocks)]
    x = x.reshape([batch, *(n for pair in zip(sizes, blocks) for n in pair), *rest])
    end = 2 * count + 1
    x = x.transpose([*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.ndim)])
    return x.reshape([batch * math.prod(blocks), *sizes, *rest])


def batch_to_space(x: Tensor, blocks: Sequence[int], crops: Sequence[Sequence[Any]]) -> Tensor:
    count = _count_blocks(x, blocks, crops)
    batch, sizes, rest = x.shape[0] // math.prod(blocks), x.shape[1 : count + 1], x.shape[count + 1 :]
    x = x.reshape([*blocks, batch, *sizes, *rest])
    interleaved = [axis for block in range(count) for axis in (count + 1 + block, block)]
    x = x.transpose([count, *interleaved, *range(2 * count + 1, x.ndim)])
    x = x.reshape([batch, *(size * block for size, block in zip(sizes, blocks)), *rest])
    return pad(x, [(0, 0), *((-before, -after) for before, after in crops), *[(0, 0)] * len(rest)])
