"""Inputs of the kind that each model was trained on. Noise would leave most activations unexercised."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.sources import from_corpus, from_hub

if TYPE_CHECKING:
    from PIL.Image import Image

Inputs = dict[str, np.ndarray]
PIPER_VOICES, PIPER_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
WORDS = "the quick brown fox jumps over a lazy dog while 42 engines read every line of text"


def photo(name: str, height: int, width: int) -> np.ndarray:
    """The central 87.5% of a corpus photo, as RGB bytes in HWC."""
    from PIL import Image

    with Image.open(from_corpus(f"photos/{name}")) as whole:
        box = [round(side * share) for share in (1 / 16, 15 / 16) for side in whole.size]
        centre = whole.convert("RGB").crop((box[0], box[1], box[2], box[3]))
    return np.asarray(centre.resize((width, height), Image.Resampling.BILINEAR))


def page(lines: Sequence[str], height: int, width: int, font_size: int = 32) -> Image:
    """Black lines of text on white."""
    from PIL import Image, ImageDraw, ImageFont

    picture = Image.new("RGB", (width, height), "white")
    margin = font_size // 4
    font = ImageFont.load_default(font_size)
    ImageDraw.Draw(picture).multiline_text((margin, margin), "\n".join(lines), "black", font, spacing=font_size)
    return picture


def normalised(pixels: np.ndarray, mean: object = 127.5, deviation: object = 127.5) -> np.ndarray:
    """A float32 batch of one, NHWC."""
    return ((pixels[None] - np.asarray(mean)) / np.asarray(deviation)).astype(np.float32)


def channels_first(batch: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(batch.transpose(0, 3, 1, 2))


def text(height: int = 48, width: int = 320, batch: int = 1) -> Inputs:
    """Printed text for PP-OCR: one line at the default height, else as many as fit."""
    words = WORDS.split()
    lines = [" ".join(words[start:] + words[:start]) for start in range(len(words))]
    pages = [normalised(np.asarray(page(lines[first:], height, width))) for first in range(batch)]
    return {"x": channels_first(np.concatenate(pages))}


def tokens(length: int = 128, batch: int = 1, seed: int = 0) -> Inputs:
    """Random words of BERT's vocabulary. Rows after the first are shorter, and padded."""
    ids = np.random.default_rng(seed).integers(2000, 20000, (batch, length), dtype=np.int64)
    for row in range(batch):
        end = max(2, length - row * length // (batch + 1))
        ids[row, 0], ids[row, end - 1], ids[row, end:] = 101, 102, 0
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def phonemes(sentence: str = "the quick brown fox") -> Inputs:
    """For Piper, with each letter read as a phoneme. Both noise scales are 0, so the voice is the same in every run."""
    voice_file = from_hub(PIPER_VOICES, f"{PIPER_VOICE}.json")
    codes = json.loads(voice_file.read_bytes())["phoneme_id_map"]
    ids = [codes[symbol][0] for symbol in "_".join(f"^{sentence}$")]
    return {"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": np.float32([0, 1, 0])}


def noise(*shape: int, seed: int = 0) -> Inputs:
    """For models whose weights are random too."""
    return {"x": np.random.default_rng(seed).standard_normal(shape, np.float32)}


def voice(samples: int, rate: int = 16000) -> np.ndarray:
    """A synthetic vowel that swells and fades, with a little noise."""
    time = np.arange(samples) / rate
    phase = 2 * np.pi * np.cumsum(130 + 25 * np.sin(2 * np.pi * 2 * time)) / rate
    harmonics = np.arange(1, 25)
    strengths = sum(np.exp(-(((harmonics * 130 - formant) / 220) ** 2)) for formant in (650, 1100, 2500))
    sound = strengths @ np.sin(np.outer(harmonics, phase)) * (0.55 + 0.45 * np.sin(2 * np.pi * 3 * time))
    return (0.1 * sound + np.random.default_rng(0).normal(0, 0.003, samples)).astype(np.float32)


def speech_chunk(index: int = 0, rate: int = 16000, batch: int = 1) -> Inputs:
    """One 32 ms chunk for Silero VAD, after its 4 ms of context, with a fresh state."""
    step, context = rate * 32 // 1000, rate * 4 // 1000
    chunk = voice((index + 1) * step + context, rate)[index * step :]
    state = np.zeros((2, batch, 128), np.float32)
    return {"input": np.tile(chunk, (batch, 1)), "state": state, "sr": np.array(rate, np.int64)}


def spectrogram() -> Inputs:
    """30 seconds of that vowel for Whisper, in its scaling, with the lowest 80 frequencies for mel bands."""
    frames = np.lib.stride_tricks.sliding_window_view(voice(160 * 2999 + 400), 400)[::160]
    power = np.abs(np.fft.rfft(frames * np.hanning(400))[:, :80].T) ** 2
    return {"input_features": np.ascontiguousarray((np.log10(power + 1e-6)[None] + 4) / 4, np.float32)}


def digit(value: int = 7) -> np.ndarray:
    """A white digit on black, as 28x28 bytes."""
    from PIL import Image, ImageDraw, ImageFont

    picture = Image.new("L", (28, 28))
    ImageDraw.Draw(picture).text((14, 14), str(value), 255, ImageFont.load_default(26), anchor="mm")
    return np.asarray(picture)


def cepstrum(seed: int = 0) -> np.ndarray:
    """Random features for keyword spotting, with the falling spread of real MFCCs."""
    features = np.random.default_rng(seed).normal(0, 1, (1, 49, 10, 1)) * (8 / np.arange(1, 11))[:, None]
    return features.astype(np.float32)
