"""The inputs that a program would give a model one after another. Each function gives the same ones on every call."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np

from benchmarks import samples, zoo
from benchmarks.samples import Inputs

Stream = Callable[[], list[Inputs]]


def _shuffled(stream: list[Inputs]) -> list[Inputs]:
    return [stream[index] for index in np.random.default_rng(0).permutation(len(stream))]


def short_sentences() -> list[Inputs]:
    return [samples.tokens(48), *_shuffled([samples.tokens(length, seed=length) for length in range(5, 41)])]


def faces() -> list[Inputs]:
    sizes = product(range(96, 257, 32), range(100, 321, 44))
    first, *rest = [zoo.inputs("ultraface_free_size.onnx", size=size) for size in [(240, 320), *sizes]]
    return [first, *_shuffled(rest)]


def small_pages() -> list[Inputs]:
    sizes = product(range(64, 257, 32), repeat=2)
    return [samples.text(288, 288), *_shuffled([samples.text(*size) for size in sizes])]


def spoken_sentences() -> list[Inputs]:
    words = samples.WORDS.split()
    first, *rest = [samples.phonemes(" ".join(words[:count])) for count in range(14, 1, -1)]
    return [first, *_shuffled(rest)]


def large_picture() -> list[Inputs]:
    return [samples.noise(1, 3, 600, 800)]


def pictures_of_many_heights() -> list[Inputs]:
    return [samples.noise(1, 3, height, 400) for height in range(300, 312)]


def groups_of_tokens() -> list[Inputs]:
    return [samples.noise(16, 256, seed=seed) for seed in range(200)]


def long_recordings() -> list[Inputs]:
    sound = samples.noise(1, 1_100_000)["x"]
    return [{"x": sound[:, : 1_000_000 + 160 * step], "length": np.int64([5000])} for step in range(130)]


#: No size comes twice. The first input is not timed.
NEW_SIZES: dict[str, tuple[str, Stream]] = {
    "minilm.onnx": ("5 to 40 tokens", short_sentences),
    "ultraface_free_size.onnx": ("96 to 320 pixels", faces),
    "ppocr_det.onnx": ("64 to 256 pixels", small_pages),
    "piper.onnx": ("2 to 13 words", spoken_sentences),
}
DATA_DEPENDENT: dict[str, tuple[str, Stream]] = {
    "nonzero_after_backbone.onnx": ("one picture", large_picture),
    "computed_scales.onnx": ("12 heights", pictures_of_many_heights),
    "experts.onnx": ("200 runs", groups_of_tokens),
    "length_mask.onnx": ("130 lengths", long_recordings),
}
