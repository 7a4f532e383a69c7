"""Folders as transformers saves them: config.json, the tokenizer's files, and safetensors."""

from __future__ import annotations

from ferrule.kinds.base import check
from ferrule.language.decoder.graph import DecoderNetwork
from ferrule.language.decoder.weights import DecoderWeights, StoredTensor
from ferrule.language.formats.safetensors.config import architecture_of
from ferrule.language.formats.safetensors.tensors import stored_tensors
from ferrule.language.network import LanguageNetwork, LoadJob, TextSide
from ferrule.language.package import SAFETENSORS
from ferrule.language.text.tokenizer_files import generation_defaults, rules_of_files

_NAMES = {
    "embedding": "embed_tokens",
    "final_norm": "norm",
    "head": "lm_head",
    "attention_norm": "layers.{}.input_layernorm",
    "q": "layers.{}.self_attn.q_proj",
    "k": "layers.{}.self_attn.k_proj",
    "v": "layers.{}.self_attn.v_proj",
    "qkv": "layers.{}.self_attn.qkv_proj",
    "query_norm": "layers.{}.self_attn.q_norm",
    "key_norm": "layers.{}.self_attn.k_norm",
    "output": "layers.{}.self_attn.o_proj",
    "feed_norm": "layers.{}.post_attention_layernorm",
    "gate": "layers.{}.mlp.gate_proj",
    "up": "layers.{}.mlp.up_proj",
    "gate_up": "layers.{}.mlp.gate_up_proj",
    "down": "layers.{}.mlp.down_proj",
}
_GEMMA_NAMES = {
    **_NAMES,
    "attention_result_norm": "layers.{}.post_attention_layernorm",
    "feed_norm": "layers.{}.pre_feedforward_layernorm",
    "feed_result_norm": "layers.{}.post_feedforward_layernorm",
}
_FOR_PICTURES = ("vision_tower.", "multi_modal_projector.")


def read(job: LoadJob) -> LanguageNetwork:
    package = job.package
    config = package.fields("config.json")
    architecture, is_tied = architecture_of(config)
    tensors = _of_the_decoder(stored_tensors(job.origin))
    if is_tied and "embed_tokens.weight" not in tensors and "lm_head.weight" in tensors:
        tensors["embed_tokens.weight"] = tensors.pop("lm_head.weight")
    elif is_tied:
        tensors.pop("lm_head.weight", None)
    check(is_tied or "lm_head.weight" in tensors, "it lacks the tensor 'lm_head.weight', so it gives no logits")
    weights = DecoderWeights(architecture, tensors, _GEMMA_NAMES if architecture.norms_results else _NAMES, job)

    def text_side() -> TextSide:
        end_ids = config.ids("eos_token_id") or config.section("text_config").ids("eos_token_id")
        return TextSide(rules_of_files(package, end_ids), generation_defaults(package))

    return DecoderNetwork(SAFETENSORS, architecture, weights, text_side)


def _of_the_decoder(tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    """By their names inside it, which are the same whatever it was saved as a part of."""
    inner = {
        name.removeprefix("model.").removeprefix("language_model.").removeprefix("model."): tensor
        for name, tensor in tensors.items()
    }
    return {
        name: tensor
        for name, tensor in inner.items()
        if not name.startswith(_FOR_PICTURES) and not name.endswith("rotary_emb.inv_freq")
    }
