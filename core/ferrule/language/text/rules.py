"""What a model's files say about its text, in one form for every format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class TextRules:
    #: The contents of a tokenizer.json, or None if `problem` says why there is none.
    tokenizer: str | None = field(repr=False)
    problem: str = ""
    #: Tokens that the tokenizer may lack, by id, each with the arguments of a `tokenizers.AddedToken`.
    added: Mapping[int, Mapping[str, str | bool]] = field(default_factory=dict, repr=False)
    chat_template: str | None = field(default=None, repr=False)
    #: The template's variables for special tokens, such as `bos_token`.
    named: Mapping[str, str] = field(default_factory=dict)
    #: The tokens that end a reply, by id and by text.
    end_ids: frozenset[int] = frozenset()
    end_texts: frozenset[str] = frozenset()
