"""Reading an image at computed, fractional positions. Channels come last."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ferrule.graph.dtypes import FLOAT32, INT64
from ferrule.graph.symbolic import same_shape
from ferrule.kinds.attributes import BilinearAttrs
from ferrule.kinds.base import Result, Values, check, check_sizes
from ferrule.ops.activations import clip
from ferrule.ops.arithmetic import equal, floor, maximum, minimum, where
from ferrule.ops.composites import Composite
from ferrule.ops.movement import arange, take
from ferrule.ops.tensor import Tensor, elementwise, node, tensor

Tap = tuple[Tensor, Tensor]  # a whole position, and its weight

_CUBIC_A = -0.75


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool) -> Tensor:
    """The grid's last axis holds positions from -1 to 1, the innermost spatial axis first."""
    check(x.ndim > 2 and grid.shape[-1:] == (x.ndim - 2,), "grid {} does not fit image {}", grid.shape, x.shape)
    grid = grid if grid.dtype.itemsize >= 4 else grid.astype(FLOAT32)
    positions = []
    for axis, size in enumerate(x.shape[1:-1]):
        shifted, extent = grid[..., -1 - axis] + 1, tensor(size, grid.dtype)
        positions.append(shifted / 2 * (extent - 1) if align_corners else (shifted * extent - 1) / 2)
    return sample(x, positions, mode, padding, align_corners)


def crop_and_resize(
    x: Tensor, boxes: Tensor, owners: Tensor, sizes: Sequence[Any], nearest: bool, outside: float
) -> Tensor:
    """TensorFlow's. A box is (y, x, y, x) in shares of the image that `owners` names, and its corners are samples."""
    check(x.ndim == 4 and boxes.ndim == 2 and len(sizes) == 2, "it cannot crop boxes {} of {}", boxes.shape, x.shape)
    positions, inside = [], []
    for axis, count in enumerate(sizes):
        last = tensor(x.shape[axis + 1] - 1, boxes.dtype)
        start, end = (boxes[:, corner, None, None] for corner in (axis, axis + 2))
        steps = arange(count, boxes.dtype).unsqueeze([1 - axis])
        if count == 1:
            position = (start + end) * 0.5 * last
        else:
            position = start * last + steps * ((end - start) * last / (count - 1))
        inside.append((position >= 0) & (position <= last))
        positions.append(floor(position + 0.5) if nearest else position)
    crops = sample(x, positions, "nearest" if nearest else "linear", "border", owners=owners)
    return where((inside[0] & inside[1])[..., None], crops, outside)


def sample(
    x: Tensor,
    positions: Sequence[Tensor],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
    owners: Tensor | None = None,
) -> Tensor:
    """x [N, *spatial, C] at positions [N, ...], in pixels, for each spatial axis. It gives [N, ..., C].

    `mode` is nearest, linear or cubic, and `padding` is zeros, border or reflection. `owners` gives the image
    for each of the N, where that is not the one of the same number.
    """
    check(padding in ("zeros", "border", "reflection"), "{!r} is not a way to pad", padding)
    if mode == "linear" and padding != "reflection" and owners is None and _is_one_node(x, positions):
        flat = [each.reshape([x.shape[0], math.prod(each.shape[1:])]) for each in positions]
        y = node("bilinear", [x, *flat], BilinearAttrs.parse({"padding": padding}))
        return y.reshape([*positions[0].shape, x.shape[-1]])
    return _spelled_out(x, positions, mode, padding, align_corners, owners)


def _is_one_node(x: Tensor, positions: Sequence[Tensor]) -> bool:
    """Constant positions are better spelled out, since their indices and weights then fold."""
    if x.ndim != 4 or len(positions) != 2 or any(each.dtype != FLOAT32 for each in (x, *positions)):
        return False
    rows, columns = positions
    return rows.data is None and same_shape(rows.shape, columns.shape) and rows.shape[0] == x.shape[0]


class Bilinear(Composite[BilinearAttrs]):
    name = "bilinear"
    attrs_type = BilinearAttrs

    def results(self, inputs: Values, attrs: BilinearAttrs) -> list[Result]:
        x, rows, columns = (value.shape for value in inputs)
        fits = (len(x), len(rows)) == (4, 2) and rows == columns and rows[0] == x[0]
        check_sizes(fits, "positions {} and {} do not fit pictures {}", rows, columns, x)
        return [(self.float_dtype(inputs), (*rows, x[3]))]

    def expand(self, attrs: BilinearAttrs, x: Tensor, *positions: Tensor) -> Tensor:
        return _spelled_out(x, positions, "linear", attrs.padding, False, None)


def _spelled_out(
    x: Tensor, positions: Sequence[Tensor], mode: str, padding: str, align_corners: bool, owners: Tensor | None
) -> Tensor:
    sizes = x.shape[1:-1]
    rows = x.reshape([math.prod(x.shape[:-1]), x.shape[-1]])
    image = (arange(x.shape[0]) if owners is None else owners).unsqueeze(range(1, positions[0].ndim))
    taps = [
        [_inside(tap, size, padding, align_corners) for tap in _taps(position, mode)]
        for position, size in zip(positions, sizes, strict=True)
    ]
    terms = []
    for corner in itertools.product(*taps):
        row = image
        for (index, _), size in zip(corner, sizes):
            row = row * size + index
        weight = functools.reduce(operator.mul, (weight for _, weight in corner))
        terms.append(take(rows, row).astype(weight.dtype) * weight[..., None])
    return functools.reduce(operator.add, terms).astype(x.dtype)


def _taps(position: Tensor, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(elementwise("round", position), tensor(1, position.dtype))]
    low = floor(position)
    t = position - low
    if mode == "linear":
        return [(low, 1 - t), (low + 1, t)]
    check(mode == "cubic", "{!r} is not a way to interpolate", mode)
    near = [((_CUBIC_A + 2) * d - (_CUBIC_A + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC_A for d in (t + 1, 2 - t)]
    return [(low - 1, far[0]), (low, near[0]), (low + 1, near[1]), (low + 2, far[1])]


def _inside(tap: Tap, size: Any, padding: str, align_corners: bool) -> Tap:
    """The tap, moved into the image and with an integer position."""
    position, weight = tap
    if padding == "reflection":
        # The mirrors stand on the outer pixels' centres with `align_corners`, and on their edges without.
        edge = 0 if align_corners else 0.5
        period = tensor(max(2 * (size - 1), 1) if align_corners else 2 * size, position.dtype)
        phase = elementwise("rem", abs(position + edge), period)
        position = minimum(phase, period - phase) - edge
    clipped = clip(position, 0, tensor(size - 1, position.dtype))
    if padding == "zeros":
        weight = weight * equal(clipped, position).astype(weight.dtype)
    # A position of NaN becomes any integer.
    return minimum(maximum(clipped.astype(INT64), 0), size - 1), weight
