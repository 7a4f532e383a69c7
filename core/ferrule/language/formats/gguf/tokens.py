"""The tokenizer inside a GGUF file."""

from __future__ import annotations

from ferrule.kinds.base import check
from ferrule.language.fields import Fields
from ferrule.language.text import pipelines
from ferrule.language.text.pipelines import GPT2_WORDS, WholeToken, byte_pairs, sentence_pieces
from ferrule.language.text.rules import TextRules
from ferrule.language.text.tokenizer_files import ENDS_OF_TURNS

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4

#: A file only names the way in which text is split into words.
_SPLITS = {
    name: patterns
    for names, patterns in {
        "llama-bpe llama3 llama-v3 falcon3 dbrx smaug-bpe": pipelines.LLAMA3_WORDS,
        "qwen2 deepseek-r1-qwen stablelm2": pipelines.QWEN2_WORDS,
        "tekken pixtral": pipelines.TEKKEN_WORDS,
        "gpt-4o": pipelines.GPT4O_WORDS,
        "smollm starcoder refact command-r": [r"\p{N}", GPT2_WORDS],
        "gpt-2 phi-2 mpt olmo": [GPT2_WORDS],
        "default": [r"[\p{P}$+<=>^~|]+", GPT2_WORDS, r"\p{N}+", "[0-9]{3}"],
    }.items()
    for name in names.split()
}
#: These take a word whole if it is a token, and begin a text with a token of their own.
_LIKE_LLAMA3 = ("llama-bpe", "llama3", "llama-v3", "falcon3", "tekken", "pixtral")


def embedded_rules(fields: Fields) -> TextRules:
    kind, split = fields.text("tokenizer.ggml.model", "none"), fields.text("tokenizer.ggml.pre", "default")
    if kind in ("none", "no_vocab"):
        return TextRules(None, "its file has no tokenizer")
    check(kind in ("llama", "gpt2"), "its tokenizer is of the type {!r}, and Ferrule reads 'llama' and 'gpt2'", kind)
    tokens, is_pieces = fields.texts("tokenizer.ggml.tokens"), kind == "llama"

    def special(name: str, default: int | None = None) -> list[int]:
        token = fields.values.get(f"tokenizer.ggml.{name}_token_id", default if is_pieces else None)
        return [token] if type(token) is int and 0 <= token < len(tokens) else []

    if is_pieces:
        adds_space, unknown = fields.flag("tokenizer.ggml.add_space_prefix", True), special("unknown", 0)
        pipeline = sentence_pieces(tokens, _for_each(fields, "scores", tokens), next(iter(unknown), None), adds_space)
    else:
        check(
            split in _SPLITS, "its tokenizer splits text as {!r} does, and Ferrule knows {}", split, ", ".join(_SPLITS)
        )
        pipeline = byte_pairs(tokens, fields.texts("tokenizer.ggml.merges"), _SPLITS[split], split in _LIKE_LLAMA3)
    first, last = special("bos", 1), special("eos", 2)
    adds_first = fields.flag("tokenizer.ggml.add_bos_token", is_pieces or split in _LIKE_LLAMA3)
    adds_last = fields.flag("tokenizer.ggml.add_eos_token", False)
    named = {"bos_token": first, "eos_token": last, "unk_token": special("unknown", 0), "pad_token": special("padding")}
    return TextRules(
        tokenizer=pipeline.as_json(_whole_tokens(fields, tokens, is_pieces), first * adds_first, last * adds_last),
        chat_template=fields.text("tokenizer.chat_template", None),
        named={name: tokens[found[0]] for name, found in named.items() if found},
        end_ids=frozenset(last + special("eot") + special("eom")),
        end_texts=frozenset([*ENDS_OF_TURNS, "<|endoftext|>", "<|end_of_text|>"]),
    )


def _for_each(fields: Fields, name: str, tokens: list[str]) -> list[float]:
    def fits(value: object) -> bool:
        return isinstance(value, list) and len(value) == len(tokens) and {*map(type, value)} <= {int, float}

    return fields.get(f"tokenizer.ggml.{name}", [0] * len(tokens), "a number for each token", fits)


def _whole_tokens(fields: Fields, tokens: list[str], is_pieces: bool) -> list[WholeToken]:
    """Phi-3's special tokens swallow the white space after them, which its files do not record."""
    is_phi = is_pieces and fields.text("general.architecture") == "phi3"
    return [
        WholeToken(place, text, kind != _USER_DEFINED, rstrip=is_phi and text not in ("<unk>", "<s>", "<|endoftext|>"))
        for place, (text, kind) in enumerate(zip(tokens, _for_each(fields, "token_type", tokens)))
        if text and (kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) or text in ENDS_OF_TURNS)
    ]
