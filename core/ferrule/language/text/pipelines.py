"""Writes a tokenizer.json for the formats that store a tokenizer in their own way."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Component = dict[str, Any]

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"


class WholeToken(NamedTuple):
    """One that is found in the text before any splitting."""

    id: int
    content: str
    special: bool
    lstrip: bool = False
    rstrip: bool = False


class Pipeline(NamedTuple):
    normalizer: Component | None
    pre_tokenizer: Component | None
    model: Component
    decoder: Component | None

    def as_json(self, whole: Iterable[WholeToken], before: Sequence[int], after: Sequence[int] = ()) -> str:
        """`before` and `after` are the tokens that frame each text."""
        added = [{**token._asdict(), "single_word": False, "normalized": False} for token in sorted(whole)]
        frame = {"before": list(before), "after": list(after)}
        first, last = ({"SpecialToken": {"id": name, "type_id": 0}} for name in frame)
        single = [first, {"Sequence": {"id": "A", "type_id": 0}}, last]
        framing = {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {
                name: {"id": name, "ids": ids, "tokens": [name] * len(ids)} for name, ids in frame.items()
            },
        }
        stages = {"version": "1.0", "added_tokens": added, "post_processor": framing, **self._asdict()}
        return json.dumps(stages, ensure_ascii=False, separators=(",", ":"))


def byte_level(splits_words: bool = False) -> Component:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": splits_words}


def splitting(pattern: str, behavior: str = "Isolated", invert: bool = False) -> Component:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def replacing(old: str, new: str) -> Component:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def merging(ids: Mapping[str, int], merges: Iterable[Sequence[str]], **options: Any) -> Component:
    """A merge of tokens that the vocabulary lacks is left out, as the formats' own runtimes leave it."""
    usable = [pair for pair in merges if pair[0] in ids and pair[1] in ids and pair[0] + pair[1] in ids]
    return {"type": "BPE", "vocab": ids, "merges": usable, **options}


def byte_pairs(tokens: Sequence[str], merges: Iterable[str], patterns: Iterable[str], takes_words: bool) -> Pipeline:
    """GPT-2's kind. With `takes_words`, a word that is a token is not merged."""
    ids = {token: place for place, token in enumerate(tokens)}
    model = merging(ids, (merge.partition(" ")[::2] for merge in merges), ignore_merges=takes_words)
    splits = {"type": "Sequence", "pretokenizers": [*map(splitting, patterns), byte_level()]}
    return Pipeline(None, splits, model, byte_level())


def sentence_pieces(tokens: Sequence[str], scores: Sequence[float], unknown: int | None, adds_space: bool) -> Pipeline:
    """SentencePiece joins the neighbours whose union scores highest, and of equals the leftmost, which is longest."""
    ids = {token: place for place, token in enumerate(tokens)}
    lengths = {len(token) for token in ids}
    ranked = sorted(
        (-scores[place], -cut, token[:cut], token[cut:])
        for token, place in ids.items()
        for cut in range(1, len(token))
        if cut in lengths and token[:cut] in ids and token[cut:] in ids
    )
    unknown_text = None if unknown is None else tokens[unknown]
    model = merging(ids, (entry[2:] for entry in ranked), byte_fallback=True, unk_token=unknown_text, fuse_unk=True)
    prefix = [{"type": "Prepend", "prepend": SPACE}] * adds_space
    unprefix = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * adds_space
    decoders = [replacing(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}, *unprefix]
    normalizer = {"type": "Sequence", "normalizers": [*prefix, replacing(" ", SPACE)]}
    return Pipeline(normalizer, None, model, {"type": "Sequence", "decoders": decoders})
