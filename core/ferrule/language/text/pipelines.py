"""Writes a tokenizer.json for the formats that store a tokenizer in their own way."""

from __future__ import annotations

import bisect
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Component = dict[str, Any]

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = [f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"]
#: GPT-2's tokenizers write the bytes that do not print as the characters from 256 on.
_BYTE_LEVEL = {byte: 256 + place for place, byte in enumerate([*range(33), *range(127, 161), 173])}


def _patterns(words: list[str], digits: int, after_signs: str = r"\r\n") -> list[str]:
    rest = [rf"\p{{N}}{{1,{digits}}}", rf" ?[^\s\p{{L}}\p{{N}}]+[{after_signs}]*", r"\s*[\r\n]+|\s+(?!\S)|\s+"]
    return ["|".join(words + rest)]


LLAMA3_WORDS = _patterns([_CONTRACTION, rf"{_LEAD}\p{{L}}+"], digits=3)
QWEN2_WORDS = _patterns([_CONTRACTION, rf"{_LEAD}\p{{L}}+"], digits=1)
TEKKEN_WORDS = _patterns(_CASED, digits=1, after_signs=r"\r\n/")
GPT4O_WORDS = _patterns([f"{word}{_CONTRACTION}?" for word in _CASED], digits=3, after_signs=r"\r\n/")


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
    joined = [" ".join(pair) for pair in usable]  # the form that loads sooner, if no token spoils it
    is_plain = all(merge.count(" ") == 1 and not merge.startswith("#version") for merge in joined)
    return {"type": "BPE", "vocab": ids, "merges": joined if is_plain else usable, **options}


def byte_pairs(tokens: Sequence[str], merges: Iterable[str], patterns: Iterable[str], takes_words: bool) -> Pipeline:
    """GPT-2's kind. With `takes_words`, a word that is a token is not merged."""
    ids = {token: place for place, token in enumerate(tokens)}
    model = merging(ids, (merge.partition(" ")[::2] for merge in merges), ignore_merges=takes_words)
    splits = {"type": "Sequence", "pretokenizers": [*map(splitting, patterns), byte_level()]}
    return Pipeline(None, splits, model, byte_level())


def as_byte_level(token: bytes) -> str:
    return token.decode("latin-1").translate(_BYTE_LEVEL)


def merges_by_score(tokens: Sequence[str], scores: Sequence[float]) -> list[tuple[str, str]]:
    """For tokenizers that join the neighbours whose union scores highest: of equals the leftmost, which is longest."""
    known, lengths = set(tokens), sorted({*map(len, tokens)})
    ranked = sorted(
        (-score, -cut, token[:cut], token[cut:])
        for token, score in zip(tokens, scores)
        for cut in lengths[: bisect.bisect_left(lengths, len(token))]
        if cut and token[:cut] in known and token[cut:] in known
    )
    return [entry[2:] for entry in ranked]


def sentence_pieces(tokens: Sequence[str], scores: Sequence[float], unknown: int | None, adds_space: bool) -> Pipeline:
    ids = {token: place for place, token in enumerate(tokens)}
    unknown_text = None if unknown is None else tokens[unknown]
    model = merging(ids, merges_by_score(tokens, scores), byte_fallback=True, unk_token=unknown_text, fuse_unk=True)
    prefix = [{"type": "Prepend", "prepend": SPACE}] * adds_space
    unprefix = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * adds_space
    decoders = [replacing(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}, *unprefix]
    normalizer = {"type": "Sequence", "normalizers": [*prefix, replacing(" ", SPACE)]}
    return Pipeline(normalizer, None, model, {"type": "Sequence", "decoders": decoders})
