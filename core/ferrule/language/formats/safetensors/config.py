"""config.json, as transformers 4 and 5 write it. A key that is left out has transformers' default."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ferrule.errors import ModelError
from ferrule.kinds.base import check
from ferrule.language.decoder.architecture import (
    Architecture,
    LayerSpan,
    checked_depth,
    checked_layers,
    unknown_architecture,
)
from ferrule.language.decoder.graph import ACTIVATIONS
from ferrule.language.decoder.rotations import Rotation, longrope_gain, yarn_gain
from ferrule.language.fields import Fields

_GEMMA = "gemma3_text"
_FULL, _SLIDING = "full_attention", "sliding_attention"
_QWEN = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28, "num_key_value_heads": 32}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "sliding_window": 4096, "num_key_value_heads": 8},
    "qwen2": _QWEN,
    "qwen3": {**_QWEN, "head_dim": 128},
    "phi3": {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
    _GEMMA: {
        "max_position_embeddings": 131072,
        "num_hidden_layers": 26,
        "hidden_size": 2304,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
    },
}


def architecture_of(config: Fields) -> tuple[Architecture, bool]:
    """The architecture, and whether its logits come from the table of embeddings."""
    name = config.text("model_type", None) or next(iter(config.texts("architectures", [])), None)
    check(name, "its config.json has no 'model_type'. Download that file again")
    if "quantization_config" in config or "quantization" in config:
        method = config.section("quantization_config").text("quant_method", "MLX")
        raise ModelError(
            f"its weights are quantised by {method!r}, which Ferrule does not read. "
            'Load the float model with weights="int8" or "int4", or a GGUF file'
        )
    if name == "gemma3":
        name, config = _GEMMA, config.section("text_config")
    if name not in _DEFAULTS:
        raise unknown_architecture(str(name))
    config = config.with_defaults(_DEFAULTS[name])
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    depth = checked_depth(config.count("head_dim", width // heads))
    architecture = Architecture(
        name=name,
        width=width,
        heads=heads,
        key_heads=config.count("num_key_value_heads", heads),
        depth=depth,
        context=config.count("max_position_embeddings"),
        epsilon=config.positive("rms_norm_eps", 1e-6),
        layers=_spans(name, config, depth),
        score_scale=depth**-0.5,
        activation=config.text("hidden_act", "silu"),
        norms_heads=name == "qwen3",
    )
    if name == _GEMMA:
        architecture = _as_gemma(architecture, config)
    check(
        architecture.activation in ACTIVATIONS, "its activation is {!r}, which Ferrule lacks", architecture.activation
    )
    context = max(architecture.context, _stretched_context(config))
    return replace(architecture, context=context), config.flag("tie_word_embeddings", False)


def _as_gemma(architecture: Architecture, config: Fields) -> Architecture:
    check(not config.flag("use_bidirectional_attention", False), "it attends both ways, so it generates no text")
    return replace(
        architecture,
        name="gemma3",
        score_scale=config.positive("query_pre_attn_scalar") ** -0.5,
        activation=config.text("hidden_activation", "gelu_pytorch_tanh"),
        norms_heads=True,
        norms_results=True,
        norm_offset=1.0,
        embedding_scale=architecture.width**0.5,
        score_cap=config.positive("attn_logit_softcapping", 0.0),
        logit_cap=config.positive("final_logit_softcapping", 0.0),
    )


def _spans(name: str, config: Fields, depth: int) -> tuple[LayerSpan, ...]:
    count = checked_layers(config.count("num_hidden_layers"))
    has_windows = config.flag("use_sliding_window", False) if name.startswith("qwen") else name != "llama"
    window = config.count("sliding_window", 0) if has_windows else 0
    if name == _GEMMA:
        period = config.count("sliding_window_pattern", 6)
        usual = [_SLIDING if (number + 1) % period else _FULL for number in range(count)]
    else:
        first = config.whole("max_window_layers", 0) if name.startswith("qwen") else 0
        usual = [_SLIDING if number >= first else _FULL for number in range(count)]
    kinds = config.texts("layer_types", usual)
    check(len(kinds) == count, "it has {} layers, and {} 'layer_types'", count, len(kinds))
    for kind in kinds:
        check(kind in (_FULL, _SLIDING), "it has a layer of the type {!r}, which Ferrule lacks", kind)
    full = local = _rotation(config, _rope_of(config, _FULL), config.positive("rope_theta", 1e4), depth)
    if name == _GEMMA:
        rope = config.section("rope_parameters").section(_SLIDING)
        local = _rotation(config, rope, config.positive("rope_local_base_freq", 1e4), depth)
    return tuple(LayerSpan(local, window) if kind == _SLIDING else LayerSpan(full) for kind in kinds)


def _rope_of(config: Fields, kind: str) -> Fields:
    newer, older = config.section("rope_parameters"), config.section("rope_scaling")
    newer = newer.section(kind) if kind in newer else newer
    if "type" in older:
        older = older.with_defaults({"rope_type": older.values["type"]})
    return older.with_defaults(newer.values) if older.values else newer


def _method(rope: Fields) -> str:
    return rope.text("rope_type", None) or rope.text("type", "default")


def _trained_context(config: Fields, rope: Fields) -> int:
    key = "original_max_position_embeddings"
    return config.count(key, None) or rope.count(key, config.count("max_position_embeddings"))


def _stretched_context(config: Fields) -> int:
    """Qwen's users add YaRN to the file, and leave its limit as it was."""
    rope = _rope_of(config, _FULL)
    is_stretched = _method(rope) == "yarn" and "short_factor" not in rope
    return int(min(_trained_context(config, rope) * rope.positive("factor", 1), 2**31 - 1)) if is_stretched else 0


def _rotation(config: Fields, rope: Fields, base: float, depth: int) -> Rotation:
    base = rope.positive("rope_theta", base)
    share = rope.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1))
    plain, method = Rotation.plain(base, int(depth * min(share, 2)), depth), _method(rope)
    trained = _trained_context(config, rope)
    factor = rope.positive("factor", config.count("max_position_embeddings") / trained)
    if method in ("default", "dynamic"):  # which changes nothing inside the model's own limit
        return plain
    if method == "linear":
        return plain.slowed(rope.positive("factor"))
    if method == "llama3":
        return plain.as_llama3(factor, rope.positive("low_freq_factor"), rope.positive("high_freq_factor"), trained)
    if method in ("longrope", "su") or (method == "yarn" and "short_factor" in rope):  # Phi-3's older names for it
        gain = rope.positive("attention_factor", longrope_gain(factor, trained))
        return plain.as_longrope(rope.positives("short_factor"), rope.positives("long_factor"), trained, gain)
    check(method == "yarn", "its rotary embedding is of the type {!r}, which Ferrule lacks", method)
    fast, slow = rope.positive("beta_fast", 32), rope.positive("beta_slow", 1)
    rotation = plain.as_yarn(base, factor, trained, fast, slow, rope.flag("truncate", True))
    gain = rotation.gain
    if rope.number("mscale", 0) and rope.number("mscale_all_dim", 0):
        gain = yarn_gain(factor, rope.positive("mscale")) / yarn_gain(factor, rope.positive("mscale_all_dim"))
    return replace(rotation, gain=rope.positive("attention_factor", gain))
