"""The body of tokenizer.mtok, which is a tokenizer.json in binary."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from ferrule.kinds.base import check
from ferrule.language.text import pipelines
from ferrule.language.text.pipelines import Component, Pipeline, WholeToken

_DEEPEST = 8
_BEHAVIORS = ("Isolated", "Removed", "MergedWithPrevious")
#: It changes under NFKC, and not under NFC.
_LIGATURE = 0xFB01


class _Stream:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0
        self._depth = 0

    def take(self, length: int) -> bytes:
        if self._at + length > len(self._data):
            raise ValueError("it is cut short")
        self._at += length
        return self._data[self._at - length : self._at]

    def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}")))

    def number(self, code: str = "B") -> Any:
        return self.numbers(code)[0]

    def text(self, length_code: str = "H") -> str:
        return self.take(self.number(length_code)).decode()

    def sequence(self, key: str, read: Callable[[_Stream], Component | None]) -> Component:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise ValueError("it nests too deeply")
        steps = [read(self) for _ in range(self.number("I"))]
        self._depth -= 1
        return {"type": "Sequence", key: [step for step in steps if step]}

    @property
    def has_more(self) -> bool:
        return self._at < len(self._data)


def read_pipeline(body: bytes) -> tuple[Pipeline, list[WholeToken], str, dict[str, str]]:
    """The pipeline, its added tokens, the chat template, and the template's special tokens."""
    stream = _Stream(body)
    normalizer, pre_tokenizer, (model, adds_byte_level) = _normalizer(stream), _pre_tokenizer(stream), _model(stream)
    if adds_byte_level:
        pre_tokenizer = {"type": "Sequence", "pretokenizers": [*filter(None, [pre_tokenizer]), pipelines.byte_level()]}
    pipeline, whole = Pipeline(normalizer, pre_tokenizer, model, _decoder(stream)), []
    for _ in range(stream.number("I")):
        token, special, lstrip, rstrip = stream.numbers("I???")
        whole.append(WholeToken(token, stream.text(), special, lstrip, rstrip))
    template, named = "", {}
    if stream.has_more:
        template, named["eos_token"] = stream.text("I"), stream.text()
    if stream.has_more and stream.take(1) and stream.has_more:
        named["bos_token"] = stream.text()
    return pipeline, whole, template, named


def _known(kind: int, kinds: tuple[int, ...], part: str) -> int:
    check(kind in kinds, "Its tokenizer has a {} of MNN's type {}, which no decoder of text has", part, kind)
    return kind


def _normalizer(stream: _Stream) -> Component | None:
    kind = _known(stream.number(), (0, 2, 3, 4, 6, 8), "normaliser")
    if kind == 2:
        return {"type": "Prepend", "prepend": stream.text()}
    if kind == 3:
        return pipelines.replacing(stream.text(), stream.text())
    if kind == 4:
        return stream.sequence("normalizers", _normalizer)
    if kind == 6:  # a table of characters, from which only the form that it was made for matters
        changed = {(stream.number("I"), stream.text())[0] for _ in range(stream.number("I"))}
        return {"type": "NFKC" if _LIGATURE in changed else "NFC"}
    if kind == 8:
        return {"type": "Strip", "strip_left": stream.number("?"), "strip_right": stream.number("?")}
    return None


def _metaspace(stream: _Stream) -> Component:
    replacement, scheme = stream.text(), "first" if stream.number() else "never"
    return {"type": "Metaspace", "replacement": replacement, "prepend_scheme": scheme, "split": False}


def _pre_tokenizer(stream: _Stream) -> Component | None:
    kind = _known(stream.number(), (0, 1, 2, 3, 4, 6), "pre-tokenizer")
    if kind == 1:
        return pipelines.byte_level(splits_words=stream.number("?"))
    if kind == 2:
        return {"type": "Digits", "individual_digits": stream.number("?")}
    if kind == 3:
        return _metaspace(stream)
    if kind == 4:
        pattern, (invert, behavior) = stream.text(), stream.numbers("?B")
        return pipelines.splitting(pattern, _BEHAVIORS[_known(behavior, (0, 1, 2), "split")], invert)
    return stream.sequence("pretokenizers", _pre_tokenizer) if kind == 6 else None


def _model(stream: _Stream) -> tuple[Component, bool]:
    """And whether its tokens are of bytes, though no pre-tokenizer makes those."""
    _known(stream.number(), (0,), "model")
    count, byte_fallback, adds_byte_level, merge_count = stream.numbers("I??I")
    ids = {stream.text(): stream.number("I") for _ in range(count)}
    tokens = {token: text for text, token in ids.items()}
    ranked = sorted(struct.iter_unpack("<III", stream.take(12 * merge_count)), key=lambda merge: merge[2])
    merges = [(tokens[first], tokens[second]) for first, second, _ in ranked if first in tokens and second in tokens]
    return pipelines.merging(ids, merges, byte_fallback=byte_fallback), adds_byte_level


def _decoder(stream: _Stream) -> Component:
    kind = _known(stream.number(), (0, 1, 2, 4, 5, 6, 7), "decoder")
    if kind == 2:
        return _metaspace(stream)
    if kind == 5:
        return pipelines.replacing(stream.text(), stream.text())
    if kind == 6:
        return {"type": "Strip", "content": stream.text(), "start": stream.number("I"), "stop": stream.number("I")}
    if kind == 7:
        return stream.sequence("decoders", _decoder)
    return {0: pipelines.byte_level(), 1: {"type": "ByteFallback"}, 4: {"type": "Fuse"}}[kind]
