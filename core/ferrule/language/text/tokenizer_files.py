"""The vocabulary and the defaults of a folder whose text files transformers wrote."""

from __future__ import annotations

from typing import Any

from ferrule.errors import ModelError
from ferrule.interruptions import is_interruption
from ferrule.language.fields import Fields
from ferrule.language.package import Package
from ferrule.language.sampling import Sampling
from ferrule.language.text.rules import TextRules

_NAMED = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
#: Gemma and Phi-3 end a turn with these, which their files do not always list among the ends.
ENDS_OF_TURNS = ("<end_of_turn>", "<|end|>", "<|eot_id|>", "<|im_end|>")
_NO_TOKENIZER = (
    "its folder has no tokenizer.json. Copy that file from the model's repository, "
    "or write it with transformers: AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
)


def generation_defaults(package: Package) -> Sampling:
    fields = package.fields("generation_config.json")
    return Sampling.of_file(fields, fields.flag("do_sample", False), max_tokens="max_new_tokens")


def rules_of_files(package: Package, end_ids: list[int]) -> TextRules:
    """`end_ids` are those that the model's configuration names."""
    config = package.fields("tokenizer_config.json")
    older = package.fields("special_tokens_map.json")
    named = {name: text for name in _NAMED if (text := _token_text(config if name in config else older, name))}
    template = _chat_template(package, config)
    ends = {text for text in ENDS_OF_TURNS if text in (template or "")}
    return TextRules(
        tokenizer=_text(package, "tokenizer.json"),
        problem=_NO_TOKENIZER,
        added=_added_tokens(config.section("added_tokens_decoder")),
        chat_template=template,
        named=named,
        end_ids=frozenset(package.fields("generation_config.json").ids("eos_token_id") or end_ids),
        end_texts=frozenset(ends | {named["eos_token"]} if "eos_token" in named else ends),
    )


def _text(package: Package, name: str) -> str | None:
    contents = package.texts.get(name)
    if contents is None:
        return None
    if contents.startswith(b"version https://git-lfs"):
        raise ModelError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`")
    try:
        return contents.decode("utf-8-sig")
    except UnicodeError as error:
        if is_interruption(error):
            raise
        raise ModelError(f"{name} is not UTF-8 ({error}). Save it as that, or download it again") from None


def _token_text(fields: Fields, name: str) -> str | None:
    if isinstance(fields.values.get(name), dict):
        return fields.section(name).text("content")
    return fields.text(name, None)


def _added_tokens(listed: Fields) -> dict[int, dict[str, Any]]:
    added = {}
    for key in listed.values:
        if not (key.isascii() and key.isdecimal() and len(key) < 10):
            raise ModelError(f"{listed.place} has {key!r} in place of a token id")
        token = listed.section(key)
        added[int(key)] = {"content": token.text("content"), **{flag: token.flag(flag, False) for flag in _FLAGS}}
    return added


def _chat_template(package: Package, config: Fields) -> str | None:
    if own_file := _text(package, "chat_template.jinja"):
        return own_file
    if "chat_template" not in config:
        config = package.fields("chat_template.json")
    several = config.values.get("chat_template")
    if not isinstance(several, list):
        return config.text("chat_template", None)
    default = next((each for each in several if isinstance(each, dict) and each.get("name") == "default"), {})
    return Fields(f"the default chat template of {config.place}", default).text("template", None)
