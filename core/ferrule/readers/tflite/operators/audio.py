"""The front end of TensorFlow's speech models.

Both operators run on the host in float64, as LiteRT's do: the logarithm of a quiet band would magnify rounding.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import FLOAT32, is_integer
from ferrule.graph.limits import check_tensor_bytes
from ferrule.ops import Tensor, check, check_sizes
from ferrule.readers.tflite.call import Call, operator
from ferrule.readers.tflite.custom_options import OptionMap

_QUIETEST_BAND = 1e-12


def _spectrogram(samples: np.ndarray, window: int, stride: int, points: int, squared: bool) -> list[np.ndarray]:
    if len(samples) < window or not samples.size:
        frame_count = max((len(samples) - window) // stride + 1, 0)
        return [np.zeros((samples.shape[1], frame_count, points // 2 + 1), FLOAT32)]
    frames = np.lib.stride_tricks.sliding_window_view(samples.T, window, axis=1)[:, ::stride]
    spectrum = np.fft.rfft(frames * np.hanning(window + 1)[:-1], points)
    power = (spectrum.real**2 + spectrum.imag**2).astype(FLOAT32)
    return [power if squared else np.sqrt(power)]


@operator("AudioSpectrogram")
def _audio_spectrogram(call: Call) -> Tensor:
    """From [samples, channels] to [channels, frames, frequencies]."""
    samples, options = ops.with_rank(call.real(0), 2), OptionMap(call.operation)
    check(samples.dtype == FLOAT32, "its samples are {}, not float32", samples.dtype)
    window, stride = options.count("window_size"), options.count("stride")
    check(window > 1, "its window has one sample")
    points = 1 << (window - 1).bit_length()
    length, channels = samples.shape
    frames = (length - window) // stride + 1 if length >= window else 0
    squared = bool(options.integer("magnitude_squared", 0))
    run = functools.partial(_spectrogram, window=window, stride=stride, points=points, squared=squared)
    return ops.host(run, [samples], [(FLOAT32, [channels, frames, points // 2 + 1])])[0]


def _mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(np.divide(hertz, 700))


def _bin_width(bins: int, rate: int, highest: int) -> float:
    """In hertz."""
    check(rate > 0, "its sample rate is {}", rate)
    width = rate / 2 / (bins - 1)
    check(int(highest / width) < bins, "its bands reach {} Hz, over half the sample rate of {}", highest, rate)
    return width


@functools.lru_cache(maxsize=2)
def _mel_bands(bins: int, rate: int, bands: int, lowest: int, highest: int) -> tuple[slice, np.ndarray]:
    """The bins that count, and their weights in each band: triangles, evenly spaced in mels."""
    width = _bin_width(bins, rate, highest)
    used = slice(int(1.5 + lowest / width), int(highest / width) + 1)
    places = (_mel(np.arange(bins)[used] * width) - _mel(lowest)) / (_mel(highest) - _mel(lowest)) * (bands + 1)
    return used, np.maximum(1 - np.abs(places[:, None] - np.arange(1, bands + 1)), 0)


@functools.lru_cache(maxsize=2)
def _cosines(bands: int, count: int) -> np.ndarray:
    return math.sqrt(2 / bands) * np.cos(np.outer(np.arange(bands) + 0.5, np.arange(count)) * math.pi / bands)


def _cepstrum(
    power: np.ndarray, rate: np.ndarray, bands: int, count: int, lowest: int, highest: int
) -> list[np.ndarray]:
    used, weights = _mel_bands(power.shape[-1], rate.item(), bands, lowest, highest)
    with np.errstate(invalid="ignore"):
        levels = np.sqrt(power[..., used], dtype=np.float64) @ weights
        return [(np.log(np.maximum(levels, _QUIETEST_BAND)) @ _cosines(bands, count)).astype(FLOAT32)]


@operator("Mfcc")
def _mfcc(call: Call) -> Tensor:
    """From a squared spectrogram and its sample rate to [channels, frames, coefficients]."""
    power, rate, options = ops.with_rank(call.real(0), 3), call.raw(1), OptionMap(call.operation)
    check(power.dtype == FLOAT32 and is_integer(rate.dtype), "it cannot take {} and {}", power.dtype, rate.dtype)
    check_sizes(power.shape[-1] > 1 and rate.size == 1, "{} and {} are not a spectrogram and a rate", power, rate)
    bands, count = options.count("filterbank_channel_count"), options.count("dct_coefficient_count")
    check(count <= bands, "it asks for {} coefficients of {} bands", count, bands)
    # LiteRT drops the fractions.
    lowest, highest = options.integer("lower_frequency_limit", 0), options.count("upper_frequency_limit")
    check(0 <= lowest < highest, "its bands run from {} to {} Hz", lowest, highest)
    channels, frames, bins = *power.shape[:2], int(power.shape[2])
    for rows in (bins, count, channels * frames):
        check_tensor_bytes(np.dtype(np.float64), (rows, bands), ops.limits().tensor_bytes)
    if rate.data is not None:
        _bin_width(bins, rate.item(), highest)
    run = functools.partial(_cepstrum, bands=bands, count=count, lowest=lowest, highest=highest)
    return ops.host(run, [power, rate], [(FLOAT32, [channels, frames, count])])[0]
