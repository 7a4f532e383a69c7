"""Pooling over regions of an image, on the host."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.errors import InputError
from ferrule.graph.dtypes import FLOAT32, INT64
from ferrule.kinds.base import check
from ferrule.ops.host import host
from ferrule.ops.tensor import Tensor
from ferrule.ops.validation import with_axes

_MOST_REGION_SAMPLES = 2**13  # along one side


def _image_of(images: np.ndarray, index: Any) -> np.ndarray:
    if not 0 <= index < len(images):
        raise InputError(f"a region lies in image {index} of {len(images)}")
    return images[int(index)]


def _bin_taps(start: Any, extent: Any, bins: int, ratio: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and weights, as [bins, taps], of the evenly spaced samples in each bin along one axis."""
    samples = max(ratio if ratio > 0 else math.ceil(extent / bins), 0)
    if bins * samples > _MOST_REGION_SAMPLES:
        raise InputError(f"a region of {extent} pixels needs {bins * samples} samples along one side")
    within_bin = (np.arange(samples) + 0.5) / max(samples, 1)
    positions = start + (np.arange(bins)[:, None] + within_bin) * (extent / bins)
    inside = (positions >= -1) & (positions <= size)
    positions = positions.clip(0, size - 1)
    low = positions.astype(INT64)
    weights = np.hstack([(low + 1 - positions) * inside, (positions - low) * inside])
    return np.hstack([low, np.minimum(low + 1, size - 1)]), weights.astype(FLOAT32)


def _align(
    images: np.ndarray,
    regions: np.ndarray,
    owners: np.ndarray,
    *,
    bins: Sequence[int],
    ratio: int,
    scale: float,
    shifted: bool,
    mode: str,
) -> list[np.ndarray]:
    result = np.zeros((len(regions), *bins, images.shape[-1]), images.dtype)
    for pooled, corners, owner in zip(result, regions.reshape(-1, 2, 2)[..., ::-1], owners, strict=True):
        image = _image_of(images, owner)
        start, end = corners.astype(FLOAT32) * scale - (0.5 if shifted else 0)
        extent = end - start if shifted else np.maximum(end - start, 1)
        rows, down = _bin_taps(start[0], extent[0], bins[0], ratio, image.shape[0])
        columns, across = _bin_taps(start[1], extent[1], bins[1], ratio, image.shape[1])
        if not (rows.size and columns.size):
            continue
        if mode == "avg":
            lines = np.einsum("it,itwc->iwc", down, image[rows, columns.min() : columns.max() + 1])
            total = np.einsum("jt,ijtc->ijc", across, lines[:, columns - columns.min()])
            pooled[:] = total * 4 / (rows.shape[1] * columns.shape[1])
        else:
            weights = np.multiply.outer(down, across)[..., None]
            pooled[:] = (image[rows[:, :, None, None], columns] * weights).max((1, 3))
    return [result]


def align_regions(
    x: Tensor,
    regions: Tensor,
    owners: Tensor,
    bins: Sequence[int],
    *,
    ratio: int,
    scale: float,
    shifted: bool,
    mode: str,
) -> Tensor:
    """Channels come last. A region is (x, y, x, y) in the image that `owners` names, and `mode` is avg or max."""
    check(mode in ("avg", "max") and x.ndim == 4, "it cannot pool shape {} by {!r}", x.shape, mode)
    check(min(bins) > 0, "it cannot pool to {}", bins)
    align = functools.partial(_align, bins=bins, ratio=ratio, scale=scale, shifted=shifted, mode=mode)
    shape = (with_axes(regions, 1).shape[0], *bins, x.shape[-1])
    return host(align, [x, regions, owners], [(x.dtype, shape)])[0]


def _bin_slices(start: int, end: int, bins: int) -> list[slice]:
    step = np.float32(max(end - start + 1, 1)) / np.float32(bins)
    edges = np.arange(bins + 1, dtype=FLOAT32) * step
    firsts = [max(start + math.floor(edge), 0) for edge in edges[:-1]]
    stops = [max(start + math.ceil(edge), 0) for edge in edges[1:]]
    return [*map(slice, firsts, stops)]


def max_pool_regions(x: Tensor, regions: Tensor, bins: Sequence[int], scale: float) -> Tensor:
    """Channels come first. A region is the number of its image, then (x, y, x, y)."""
    check(len(bins) == 2 and min(bins) > 0, "it cannot pool to {}", bins)
    check(x.ndim == 4 and regions.ndim > 0, "it cannot pool regions {} of shape {}", regions.shape, x.shape)
    height, width = bins

    def pool(images: np.ndarray, regions: np.ndarray) -> list[np.ndarray]:
        result = np.zeros((len(regions), height, width, images.shape[3]), images.dtype)
        for pooled, region in zip(result, regions):
            image, corners = _image_of(images, region[0]), region[1:] * scale
            left, top, right, bottom = map(int, np.trunc(corners + np.copysign(0.5, corners)))
            spans = _bin_slices(left, right, width)
            first, stop = spans[0].start, spans[-1].stop
            bands = [image[rows, first:stop] for rows in _bin_slices(top, bottom, height)]
            filled = [i for i, band in enumerate(bands) if band.size]
            lines = np.array([bands[i].max(0) for i in filled])
            for j, columns in enumerate(spans if filled else ()):
                if (some := lines[:, columns.start - first : columns.stop - first]).size:
                    pooled[filled, j] = some.max(1)
        return [result]

    shape = (regions.shape[0], height, width, x.shape[1])
    return host(pool, [x.moveaxis(1, -1), regions], [(x.dtype, shape)])[0].moveaxis(-1, 1)
