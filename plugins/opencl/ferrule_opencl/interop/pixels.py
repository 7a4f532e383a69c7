"""How a picture of pixels corresponds to a model's tensor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferrule.plugin import InputError, TensorInfo

_MOST_CHANNELS = 4


@dataclass(frozen=True)
class PixelLayout:
    """A tensor that holds one picture: [H, W, C], [C, H, W] or [H, W], after any number of ones."""

    shape: tuple[int, ...]
    height: int
    width: int
    channels: int
    channels_last: bool

    @classmethod
    def of(cls, shape: tuple[int | str | None, ...], height: int, width: int) -> PixelLayout | None:
        """Free dimensions take the picture's sizes. Channels must be fixed."""
        # Where the channels go among the height and the width, how many there are, and whether they come last.
        readings: list[tuple[tuple[int, ...], int | str | None, bool]] = [((), 1, True)] if len(shape) >= 2 else []
        if len(shape) >= 3:
            readings[:0] = [((2,), shape[-1], True), ((0,), shape[-3], False)]
        for channel_axes, channels, channels_last in readings:
            if not isinstance(channels, int) or not 0 < channels <= _MOST_CHANNELS:
                continue
            sizes = [height, width]
            for axis in channel_axes:
                sizes.insert(axis, channels)
            sizes[:0] = [1] * (len(shape) - len(sizes))
            if all(size == wanted or not isinstance(wanted, int) for size, wanted in zip(sizes, shape)):
                return cls(tuple(sizes), height, width, channels, channels_last)
        return None

    @property
    def strides(self) -> tuple[int, int]:
        """Elements from one pixel to the next, and from one channel to the next."""
        return (self.channels, 1) if self.channels_last else (1, self.height * self.width)

    def as_pixels(self, tensor: np.ndarray) -> np.ndarray:
        """A view of shape [H, W, C]."""
        if self.channels_last:
            return tensor.reshape(self.height, self.width, self.channels)
        return tensor.reshape(self.channels, self.height, self.width).transpose(1, 2, 0)


def checked_layout(info: TensorInfo, height: int, width: int, channels: int) -> PixelLayout:
    layout = PixelLayout.of(info.shape or (), height, width)
    if layout is None or layout.channels > channels or info.dtype not in (np.float32, np.uint8):
        raise InputError(
            f"{info.name!r} is {info.dtype} of shape {info.shape}, which a picture {width} wide and {height} high with "
            f"{channels} channels does not fit. It must be float32 or uint8, as [H, W, C], [C, H, W] or [H, W]"
        )
    return layout
