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

_MOST_REGION_SAMPLES = 2**13  # along one side


def image_of(images: np.ndarray, index: Any) -> np.ndarray:
    if not 0 <= index < len(images):
        raise InputError(f"a region lies in image {index} of {len(images)}")
    return images[int(index)]


def _bin_taps(start: Any, extent: Any, bins: int, ratio: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and weights, as [bins, taps], of the evenly spaced samples in each bin along one axis."""
    samples = max(ratio if ratio > 0 else math.ceil(extent / bins), 0)
    if bins * samples > _MOST_REGION_SAMPLES:
        raise InputError(f"a region of {extent} pixels needs {bins * samples} samples along one side")
    positions = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / max(samples, 1)) * (extent / bins)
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
        image, (start, end) = image_of(images, owner), corners.astype(FLOAT32) * scale - (0.5 if shifted else 0)
        extent = end - start if shifted else np.maximum(end - start, 1)
        (rows, down), (columns, across) = map(_bin_taps, start, extent, bins, (ratio, ratio), image.shape)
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
    return host(align, [x, regions, owners], [(x.dtype, (regions.shape[0], *bins, x.shape[-1]))])[0]
