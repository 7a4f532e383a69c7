"""The architecture that a GGUF file's metadata describes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ferrule.kinds.base import check
from ferrule.language.decoder.architecture import (
    Architecture,
    LayerSpan,
    checked_depth,
    checked_layers,
    unknown_architecture,
)
from ferrule.language.decoder.rotations import Rotation
from ferrule.language.fields import Fields
from ferrule.language.sampling import Sampling

#: Takes a vector of the rotary embedding out of the tensors, if it is there.
_Factors = Callable[[str], np.ndarray | None]

_ARCHITECTURES = ("llama", "qwen2", "qwen3", "gemma3", "phi3")
#: The files leave out Gemma's scale of scores. Its 27 B model, the only one with this many layers, has its own.
_LAYERS_OF_LARGEST_GEMMA = 62


def _inside(fields: Fields, prefix: str) -> Fields:
    values = {key.removeprefix(f"{prefix}."): value for key, value in fields.values.items() if key.startswith(prefix)}
    return Fields(f"its metadata under {prefix!r}", values)


def check_architecture(fields: Fields) -> None:
    name = fields.text("general.architecture")
    if name not in _ARCHITECTURES:
        raise unknown_architecture(name)
    if fields.whole(f"{name}.expert_count", 0):
        raise unknown_architecture(f"{name}, with a mixture of experts")
    check(fields.text("general.type", "model") == "model", "it is an adapter, not a model. Merge it into its model")
    check(fields.flag(f"{name}.attention.causal", True), "it attends both ways, so it generates no text")


def sampling_of(fields: Fields) -> Sampling:
    own = _inside(fields, "general.sampling")
    return Sampling.of_file(own, "temp" in own, temperature="temp", repetition_penalty="penalty_repeat")


def architecture_of(fields: Fields, factors: _Factors) -> Architecture:
    name = fields.text("general.architecture")
    own = _inside(fields, name)
    width, heads = own.count("embedding_length"), own.count("attention.head_count")
    depth = checked_depth(own.count("attention.key_length", width // heads))
    check(own.count("attention.value_length", depth) == depth, "its keys and values differ in size")
    architecture = Architecture(
        name=name,
        width=width,
        heads=heads,
        key_heads=own.count("attention.head_count_kv", heads),
        depth=depth,
        context=own.count("context_length"),
        epsilon=own.positive("attention.layer_norm_rms_epsilon"),
        layers=(LayerSpan(_rotation(own, depth, factors)),) * checked_layers(own.count("block_count")),
        score_scale=own.number("attention.scale", 0) or depth**-0.5,
        norms_heads=name == "qwen3",
    )
    return _as_gemma(architecture, own) if name == "gemma3" else architecture


def _as_gemma(architecture: Architecture, own: Fields) -> Architecture:
    depth, count = architecture.depth, len(architecture.layers)
    window, key = own.whole("attention.sliding_window", 0), "attention.sliding_window_pattern"
    slides = own.values.get(key)
    if not isinstance(slides, list):
        slides = [(number + 1) % own.count(key, 6) for number in range(count)]
    check(len(slides) == count, "it has {} layers, and a pattern of windows for {}", count, len(slides))
    local = LayerSpan(Rotation.plain(own.positive("rope.freq_base_swa", 1e4), depth, depth), window)
    is_largest = count == _LAYERS_OF_LARGEST_GEMMA
    return replace(
        architecture,
        layers=tuple(local if window and sliding else full for full, sliding in zip(architecture.layers, slides)),
        score_scale=(architecture.width / architecture.heads) ** -0.5 if is_largest else architecture.score_scale,
        activation="gelu_pytorch_tanh",
        norms_heads=True,
        norms_results=True,
        embedding_scale=architecture.width**0.5,
        logit_cap=own.number("final_logit_softcapping", 0.0),
    )


def _rotation(own: Fields, depth: int, factors: _Factors) -> Rotation:
    base, gain = own.positive("rope.freq_base", 1e4), own.positive("rope.scaling.attn_factor", 1.0)
    rotation = Rotation.plain(base, own.count("rope.dimension_count", depth), depth)
    trained = own.count("rope.scaling.original_context_length", own.count("context_length"))
    short, long = factors("rope_factors_short"), factors("rope_factors_long")
    if short is not None and long is not None:
        return rotation.as_longrope(short.tolist(), long.tolist(), trained, gain)
    check(short is None and long is None, "it has only one of its two sets of rotary factors")
    if (divisors := factors("rope_freqs")) is not None:
        rotation = rotation.slowed(divisors)
    method = own.text("rope.scaling.type", "linear")
    factor = own.number("rope.scaling.factor", 0) or own.number("rope.scale_linear", 0) or 1
    if method == "yarn":
        fast, slow = own.positive("rope.scaling.yarn_beta_fast", 32), own.positive("rope.scaling.yarn_beta_slow", 1)
        rotation = rotation.as_yarn(base, factor, trained, fast, slow, truncates=True)
    elif method == "linear":
        rotation = rotation.slowed(factor)
    else:
        check(method == "none", "its rotary embedding is of the type {!r}, which Ferrule lacks", method)
    return replace(rotation, gain=rotation.gain * gain)
