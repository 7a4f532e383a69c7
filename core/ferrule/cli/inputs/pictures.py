"""Pictures as input tensors."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ferrule.cli.display import note, numbers_text, shape_text
from ferrule.cli.inputs.numbers import first_misfit
from ferrule.cli.inputs.shapes import Shape
from ferrule.errors import ConfigError, InputError
from ferrule.readers.annotations import Normalization
from ferrule.records import Quantization, TensorInfo

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Preprocessing:
    """A tensor holds `(pixel - mean) * scale / std`, as with MNN's ImageProcess."""

    mean: tuple[float, ...] = (0,)
    scale: tuple[float, ...] = (1,)
    crop: float = 1
    bgr: bool = False
    std: tuple[float, ...] = (1,)


def read_picture(
    file: Path, dtype: np.dtype, shape: Shape, tensor: str, how: Preprocessing, steps: Quantization | None = None
) -> np.ndarray:
    """The picture at the shape's height and width. Where those are free it keeps its size, or its proportions.

    With `steps`, `how` gives real values, which are then quantised.
    """
    layout = _layout(shape, tensor)
    sizes = {axis: size for axis, size in zip(layout, shape) if isinstance(size, int)}
    channels = sizes.get("C", 1)
    if sizes.get("N", 1) != 1:
        raise InputError(f"{tensor!r} takes a batch of {sizes['N']}, and {file} is one picture. Give a .npy file.")
    for option, values in (("--mean", how.mean), ("--scale", how.scale), ("--std", how.std)):
        if len(values) not in (1, channels):
            raise InputError(f"{option} has {len(values)} numbers, but {tensor!r} has {channels} channels.")
    if 0 in how.std:
        raise InputError("--std divides the values, so it cannot be 0.")
    _question_units(how)

    picture = _centre(_open(file, _MODES[channels]), how.crop)
    height = sizes.get("H") or max(1, round(picture.height * sizes.get("W", picture.width) / picture.width))
    width = sizes.get("W") or max(1, round(picture.width * height / picture.height))
    pixels = _resized(picture, width, height).reshape(1, height, width, channels)
    if how.bgr and channels >= 3:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    values = (pixels - np.array(how.mean, float)) * how.scale / how.std
    if steps is not None:
        values = np.clip(values / steps.scale + steps.zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
    if dtype.kind in "iu":
        values = np.rint(values)
    if (misfit := first_misfit(values, dtype)) is not None:
        raise InputError(
            f"A pixel of {file} becomes {values.flat[misfit]:g}, which does not fit {tensor!r} ({dtype}). "
            "Change --mean and --scale: an int8 input usually takes --mean 128, and a uint8 input neither."
        )
    order = layout + "".join(axis for axis in "NHWC" if axis not in layout)
    arranged = values.transpose(["NHWC".index(axis) for axis in order])
    return np.ascontiguousarray(arranged.reshape(arranged.shape[: len(layout)]), dtype)


def read_normalized(file: Path, info: TensorInfo, how: Preprocessing, normalization: Normalization) -> np.ndarray:
    """As the model's metadata says. Like MediaPipe, it gives a uint8 input the pixels themselves."""
    shape, steps = info.shape or (), info.quantization
    is_quantized = info.dtype.kind == "i" and steps is not None and steps.axis is None
    if info.dtype.kind in "iub" and not is_quantized:
        note(f"{info.name!r} is {info.dtype}, so it gets the pixels as they are, without the metadata's mean and std.")
        return read_picture(file, info.dtype, shape, info.name, how)
    layout = _layout(shape, info.name)
    channels = shape[layout.index("C")] if "C" in layout else 1
    if not {len(normalization.mean), len(normalization.std)} <= {1, channels}:
        raise InputError(
            f"The mean and std in the model's metadata do not fit the {channels} channels of {info.name!r}. "
            "Give --mean and --std."
        )
    used = f"--mean {numbers_text(normalization.mean)} --std {numbers_text(normalization.std)}"
    note(f"{info.name!r} gets {used} from the model's metadata{', and is then quantised' * is_quantized}.")
    how = replace(how, mean=normalization.mean, std=normalization.std)
    return read_picture(file, info.dtype, shape, info.name, how, steps if is_quantized else None)


def _question_units(how: Preprocessing) -> None:
    """PyTorch's recipes give the mean and the deviation for pixels of 0 to 1."""
    if 0 < np.abs(how.mean).max() < 1:
        factors = np.array(how.scale) / how.std
        is_scaled_down = factors.max() < 0.1  # the 255 is in the scale already
        std = 1 / factors / (255 if is_scaled_down else 1)
        mean_text, std_text = (",".join(f"{255 * number:.6g}" for number in numbers) for numbers in (how.mean, std))
        question = (
            f"Is --mean meant for pixels of 0 to 1? Then write --mean {mean_text} --std {std_text} and no --scale."
        )
    elif max(how.std) < 1 and set(how.scale) == {1}:
        question = "Is --std meant for pixels of 0 to 1? Then add --scale 1/255."
    else:
        return
    warnings.warn(f"A picture's values run from 0 to 255. {question}", stacklevel=1)


def _layout(shape: Shape, tensor: str) -> str:
    """The channels are on the axis of size 1, 3 or 4."""
    for layout in {4: ("NCHW", "NHWC"), 3: ("HWC", "CHW", "NHW"), 2: ("HW",)}.get(len(shape), ()):
        if "C" not in layout or shape[layout.index("C")] in _MODES:
            return layout
    raise InputError(
        f"{tensor!r} has shape {shape_text(shape)}, which is not a picture's with 1, 3 or 4 channels. "
        "Fix free dimensions with --shape, or give a .npy file."
    )


def _open(file: Path, mode: str) -> Image:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise ConfigError("Reading pictures needs Pillow: pip install pillow") from None
    with file.open("rb") as stream:
        try:
            picture = ImageOps.exif_transpose(Image.open(stream))
            if picture.mode.startswith("I;16"):  # Converting these would clip them.
                picture = picture.point(lambda value: value / 257)
            return picture.convert(mode)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            reason = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
            raise InputError(f"Cannot read the picture {file}: {reason}") from None


def _centre(picture: Image, share: float) -> Image:
    left, top = (min(round(side * (1 - share) / 2), (side - 1) // 2) for side in picture.size)
    return picture.crop((left, top, picture.width - left, picture.height - top))


def _resized(picture: Image, width: int, height: int) -> np.ndarray:
    from PIL.Image import Resampling

    return np.asarray(picture.resize((width, height), Resampling.BILINEAR))
