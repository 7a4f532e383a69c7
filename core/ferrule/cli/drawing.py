"""An output as a picture: a photo, a mask, a depth map or a map of classes."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ferrule.cli.display import shape_text
from ferrule.cli.files import replacing
from ferrule.errors import ConfigError, InputError
from ferrule.records import Quantization

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")

Span = tuple[float, float]

_USUAL_SPANS: tuple[Span, ...] = ((0, 1), (-1, 1), (0, 255))
_OVERSHOOT = 0.1  # of a span: networks that make pictures seldom keep within it
_PALETTE_SIZE = 256
_GOLDEN_RATIO = 0.618034  # steps of it keep the hues of any few classes apart


def require_pillow() -> None:
    try:
        import PIL  # noqa: F401
    except ImportError:
        raise ConfigError("Writing pictures needs Pillow: pip install pillow") from None


def save_picture(
    outputs: Mapping[str, np.ndarray],
    steps: Mapping[str, Quantization | None],
    target: Path,
    span: Span | None,
    bgr: bool,
) -> str:
    """Draws the one output that has a picture's shape, and says how."""
    name = _choose(outputs)
    array, quantization = outputs[name], steps.get(name)
    if quantization is not None:
        array = _real_values(array, quantization)
    pixels = _channels_last(array)
    assert pixels is not None
    channels = pixels.shape[-1]
    if channels not in (1, 3, 4):
        picture, how = _of_classes(pixels.argmax(-1)), f"the best of {channels} classes at each pixel"
    elif channels == 1 and span is None and _holds_classes(pixels):
        picture, how = _of_classes(pixels[..., 0]), "a colour for each class"
    else:
        low, high = span or _span_of(pixels)
        order = [2, 1, 0, 3][:channels] if bgr and channels > 1 else slice(None)
        picture, how = _of_levels(pixels[..., order], low, high), f"black at {low:.4g} and white at {high:.4g}"
    if target.suffix.lower() in (".jpg", ".jpeg") and picture.mode in ("P", "RGBA"):
        picture = picture.convert("RGB")
    with replacing(target) as draft:
        try:
            picture.save(draft)
        except ValueError as error:
            raise InputError(f"Cannot write {target}: {error}. End the name in .png.") from None
    return f"{name}, with {how}"


def _choose(outputs: Mapping[str, np.ndarray]) -> str:
    fitting = [name for name, array in outputs.items() if _channels_last(array) is not None]
    if len(fitting) > 1:
        raise InputError(f"Several outputs could be the picture: {fitting}. Choose one with --tensor.")
    if not fitting:
        listed = ", ".join(f"{name!r} is {array.dtype} {shape_text(array.shape)}" for name, array in outputs.items())
        raise InputError(f"No output is one picture: {listed}. Save them in a file whose name ends in .npz.")
    return fitting[0]


def _channels_last(array: np.ndarray) -> np.ndarray | None:
    """The channels are the first axis or the last: the one of size 1, 3 or 4, or else the shorter."""
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.dtype.kind in "OSUc" or not array.size:
        return None
    first, last = ((size not in (1, 3, 4), size) for size in (array.shape[0], array.shape[2]))
    pixels = array.transpose(1, 2, 0) if first < last else array
    return pixels if min(pixels.shape[:2]) > 1 else None


def _real_values(array: np.ndarray, steps: Quantization) -> np.ndarray:
    shape = [-1 if steps.axis is not None and axis == steps.axis % array.ndim else 1 for axis in range(array.ndim)]
    return (array.astype(np.float64) - np.reshape(steps.zero_point, shape)) * np.reshape(steps.scale, shape)


def _holds_classes(pixels: np.ndarray) -> bool:
    """Bytes are grey levels."""
    return pixels.dtype.kind in "iu" and pixels.itemsize > 1 and pixels.min() >= 0


def _span_of(pixels: np.ndarray) -> Span:
    """The first usual span that the values suit, or else their own."""
    if pixels.dtype in (np.uint8, np.int8):
        return (
            (0, 1)
            if pixels.min() == 0 and pixels.max() == 1
            else (np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)
        )
    values = pixels.astype(np.float64)
    values = values[np.isfinite(values)]
    if not values.size:
        return _USUAL_SPANS[0]
    least, most = np.percentile(values, [1, 99])
    for low, high in _USUAL_SPANS:
        margin = _OVERSHOOT * (high - low)
        is_inside = low - margin <= least and most <= high + margin and values.max() <= 4 * high
        would_be_dark = high > 1 and pixels.shape[-1] == 1 and values.max() < high / 2
        if is_inside and not would_be_dark:
            return low, high
    return values.min(), values.max()


def _of_levels(pixels: np.ndarray, low: float, high: float) -> Image:
    from PIL.Image import fromarray

    shares = np.nan_to_num((pixels.astype(np.float64) - low) / (high - low or 1))
    levels = np.rint(shares.clip(0, 1) * 255).astype(np.uint8)
    return fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels)


def _of_classes(classes: np.ndarray) -> Image:
    """With a palette if they fit in one, so that the file keeps their numbers."""
    from PIL.Image import fromarray

    hues = [colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.8, 255) for number in range(1, _PALETTE_SIZE)]
    palette = np.array([(0, 0, 0), *hues], np.uint8)
    if classes.max() >= _PALETTE_SIZE:
        return fromarray(palette[np.where(classes, (classes - 1) % len(hues) + 1, 0)])
    picture = fromarray(classes.astype(np.uint8))
    picture.putpalette(palette.tobytes())
    return picture
