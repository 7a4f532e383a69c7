"""MNN's tokenizer files: three lines of text, then a binary pipeline (tokenizer.mtok) or lines (tokenizer.txt)."""

from __future__ import annotations

import base64
from collections.abc import Sequence

from ferrule.errors import ModelError
from ferrule.interruptions import is_interruption
from ferrule.kinds.base import check
from ferrule.language.fields import Fields
from ferrule.language.formats.mnn.pipeline import read_pipeline
from ferrule.language.package import Package
from ferrule.language.text import pipelines
from ferrule.language.text.pipelines import Pipeline, WholeToken
from ferrule.language.text.rules import TextRules

_MAGIC = 430
_PIECES, _RANKS, _MERGES, _PIPELINE = 0, 1, 3, 4
#: The files in lines keep no pattern. MNN splits by Qwen's, with only ASCII as letters and digits.
_ASCII_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[\x00-\x7f&&[^\r\nA-Za-z0-9]]?[A-Za-z]+|[0-9]"
    r"| ?[^\t-\r A-Za-z0-9]+[\r\n]*|[\t-\r ]*[\r\n]+|[\t-\r ]+(?![^\t-\r ])|[\t-\r ]+"
)


def rules_of_mnn(package: Package, config: Fields) -> TextRules:
    name = config.text("tokenizer_file", "tokenizer.txt")
    if name not in package.texts:  # the exporter names the one file even when it writes the other
        name = next((usual for usual in ("tokenizer.mtok", "tokenizer.txt") if usual in package.texts), name)
    if name not in package.texts:
        return TextRules(None, f"its folder has no {name}")
    try:
        return _rules(package.texts[name], config)
    except ValueError as error:
        if is_interruption(error):
            raise
        raise ModelError(f"Its {name} is damaged ({error}). Download it again") from None


def _rules(contents: bytes, config: Fields) -> TextRules:
    first, counts, listed, body = contents.removeprefix(b"\xef\xbb\xbf").split(b"\n", 3)
    (magic, kind), (specials, ends, _) = map(int, first.split()), map(int, counts.split())
    ids = [*map(int, listed.split())]
    check(magic == _MAGIC and all(0 <= token < 2**31 for token in ids), "Its tokenizer is not one of MNN's")
    special_ids, end_ids, before = ids[:specials], ids[specials : specials + ends], ids[specials + ends :]
    template: str | None = None
    named: dict[str, str] = {}
    if kind == _PIPELINE:
        pipeline, whole, template, named = read_pipeline(body)
    else:
        pipeline, tokens = _of_lines(kind, [line.removesuffix(b"\r") for line in body.split(b"\n")])
        whole = [WholeToken(token, tokens[token], True) for token in {*special_ids} if token < len(tokens)]
    jinja = config.section("jinja")
    named.update({f"{name}_token": jinja.text(name) for name in ("bos", "eos") if name in jinja})
    return TextRules(
        tokenizer=pipeline.as_json(whole, before),
        chat_template=jinja.text("chat_template", template) or _older_template(config),
        named={**named, **_older_formats(config)},
        end_ids=frozenset(end_ids),
    )


def _of_lines(kind: int, lines: Sequence[bytes]) -> tuple[Pipeline, list[str]]:
    count, *more = map(int, lines[0].split())
    rows = [line for line in lines[1 : 1 + count] if line]
    check(0 < count <= len(rows) + 1, "Its tokenizer is cut short. Download it again")  # Gemma's counts one too many
    if kind == _MERGES:
        tokens, (merge_count,) = [row.decode() for row in rows], more
        merges = [line.decode() for line in lines[1 + count : 1 + count + merge_count]]
        check(len(merges) == merge_count, "Its tokenizer is cut short. Download it again")
        return pipelines.byte_pairs(tokens, merges, [_ASCII_WORDS], takes_words=False), tokens
    if kind == _RANKS:
        tokens = [pipelines.as_byte_level(base64.b64decode(row, validate=True)) for row in rows]
        merges = [" ".join(pair) for pair in pipelines.merges_by_score(tokens, range(0, -len(tokens), -1))]
        return pipelines.byte_pairs(tokens, merges, pipelines.LLAMA3_WORDS, takes_words=True), tokens
    check(kind == _PIECES, "Its tokenizer is of MNN's type {}, which no decoder of text has", kind)
    pieces, scores, kinds = zip(*(row.split() for row in rows), strict=True)
    tokens = [base64.b64decode(piece, validate=True).decode().replace(" ", pipelines.SPACE) for piece in pieces]
    unknown = kinds.index(b"2") if b"2" in kinds else None
    return pipelines.sentence_pieces(tokens, [*map(float, scores)], unknown, adds_space=False), tokens


def _older_formats(config: Fields) -> dict[str, str]:
    """Exports from before Jinja have a text with %s for each role, or one for a question and the start of its reply."""
    if "prompt_template" not in config and "user_prompt_template" not in config:
        return {}
    question = config.text("user_prompt_template", None) or config.text("prompt_template")
    return {
        "opening": config.text("bos", ""),
        "system_format": config.text("system_prompt_template", "%s"),
        "user_format": question,
        "assistant_format": config.text("assistant_prompt_template", "%s"),
    }


def _older_template(config: Fields) -> str | None:
    if not _older_formats(config):
        return None
    return (
        "{% set formats = {'system': system_format, 'user': user_format, 'assistant': assistant_format} %}{{ opening }}"
        "{% for message in messages %}{{ formats[message.role].replace('%s', message.content, 1) }}{% endfor %}"
        "{{ assistant_format.split('%s')[0] }}"
    )
