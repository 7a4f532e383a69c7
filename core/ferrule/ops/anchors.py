"""The anchors of Caffe's SSD, which MNN and TNN both have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.graph.dtypes import FLOAT32
from ferrule.kinds.base import check, check_sizes
from ferrule.ops.arithmetic import exp
from ferrule.ops.movement import concat, derived
from ferrule.ops.tensor import Tensor

MOST_ANCHORS = 256


def anchor_sizes(small: Sequence[float], large: Sequence[float], ratios: Sequence[float]) -> list[tuple[float, float]]:
    """The width and height of each anchor of a cell. `ratios` are those besides the square's."""
    check(len(ratios) * len(small) <= 2 * MOST_ANCHORS, "it has too many anchors for a cell")
    check(
        all(0 < number < math.inf for number in (*small, *large, *ratios)), "its sizes and ratios are not all positive"
    )
    check(not 0 < len(large) < len(small), "it has fewer large sizes than small ones")
    sizes = []
    for index, side in enumerate(small):
        squares = [side, math.sqrt(side * large[index])] if large else [side]
        sizes += [(each, each) for each in squares]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
    return sizes


def prior_boxes(
    cells: Sequence[Any],
    image: Sequence[Any],
    sizes: Sequence[tuple[float, float]],
    steps: Sequence[float],
    offset: float,
    variances: Sequence[float],
    *,
    is_clipped: bool,
) -> Tensor:
    """[1, 2, N, 1]: the corners as shares of the image, and then their variances.

    `cells` and `image` are a height and a width. `steps` are across and down, and one of 0 spreads the cells evenly.
    """
    check(len(variances) in (1, 4), "it has {} variances for 4 corners", len(variances))
    check_sizes(all(size > 0 for size in (*cells, *image)), "it has no cells to place anchors in")
    halves = np.array(sizes).reshape(-1, 2) / 2

    def anchors(rows: int, columns: int, height: int, width: int) -> np.ndarray:
        spacing = steps[0] or width / columns, steps[1] or height / rows
        centres = (np.stack(np.meshgrid(range(columns), range(rows)), -1)[:, :, None] + offset) * spacing
        corners = np.concatenate([centres - halves, centres + halves], -1) / ((width, height) * 2)
        corners = corners.clip(0, 1) if is_clipped else corners
        return np.stack([corners, np.broadcast_to(variances, corners.shape)])

    return derived(FLOAT32, [1, 2, math.prod(cells) * len(halves) * 4, 1], anchors, *cells, *image)


def moved_anchors(anchors: Tensor, codes: Tensor) -> Tensor:
    """The corners of anchors [N, 4] after the moves of their centres and sizes in codes [..., N, 4]."""
    sizes = anchors[:, 2:] - anchors[:, :2]
    centres = codes[..., :2] * sizes + (anchors[:, :2] + anchors[:, 2:]) * 0.5
    halves = exp(codes[..., 2:]) * sizes * 0.5
    return concat([centres - halves, centres + halves], -1)
