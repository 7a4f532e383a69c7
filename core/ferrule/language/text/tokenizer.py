"""A model's tokenizer, which the `tokenizers` package runs."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

from ferrule.errors import InputError, ModelError
from ferrule.interruptions import is_from_signal_handler
from ferrule.language.text.rules import TextRules

Result = TypeVar("Result")


def extra_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        package = name.partition(".")[0]
        raise ModelError(f"Language models need {package}. Run `pip install 'ferrule[language]'`") from None


def _guarded(action: Callable[..., Result], *arguments: Any) -> Result:
    """The package raises plain `Exception`s, and its panics are not even those."""
    try:
        return action(*arguments)
    except BaseException as error:
        is_its_own = type(error) is Exception or type(error).__name__ == "PanicException"
        if not is_its_own or is_from_signal_handler(error):
            raise
        raise ModelError(f"The model's tokenizer is damaged: {error}. Download it again") from None


class TextTokenizer:
    def __init__(self, rules: TextRules) -> None:
        self._problem = rules.problem
        self._inner = None if rules.tokenizer is None else _guarded(_built, rules)
        self.end_ids = rules.end_ids
        self.size = 0
        #: What `encode` puts before a text, and after it.
        self._before: list[int] = []
        self._after: list[int] = []
        if self._inner is not None:
            added = self._inner.get_added_tokens_decoder()
            self.size = max(self._inner.get_vocab_size(False), max(added, default=0) + 1)
            self.end_ids |= {*map(self._inner.token_to_id, rules.end_texts)} - {None}
            self._before, self._after = _guarded(_frame, self._inner)

    @property
    def has_text(self) -> bool:
        return self._inner is not None

    def encode(self, text: str, is_framed: bool = True) -> list[int]:
        """`is_framed` adds what the model expects around a text, such as a first token. A chat template has its own."""
        if not isinstance(text, str):
            raise InputError(f"Expected text, but got a {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"Character {error.start} of the text is {text[error.start]!r}, which is not valid Unicode. "
                "It may have been read in the wrong encoding"
            ) from None
        return _guarded(self._required().encode, text, None, False, is_framed).ids

    def decode(self, ids: list[int]) -> str:
        """The reverse of `encode`."""
        if ids[: len(self._before)] == self._before:
            ids = ids[len(self._before) :]
            if self._after and ids[-len(self._after) :] == self._after:
                ids = ids[: -len(self._after)]
        return self.spell(ids)

    def spell(self, ids: Sequence[int]) -> str:
        """The text of every token, special ones too."""
        return _guarded(self._required().decode, ids, False)

    def _required(self) -> Any:
        if self._inner is None:
            raise ModelError(f"The model takes only token ids, since {self._problem}")
        return self._inner


def _built(rules: TextRules) -> Any:
    tokenizers = extra_module("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_str(rules.tokenizer)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    known = tokenizer.get_added_tokens_decoder()
    missing = {token: settings for token, settings in sorted(rules.added.items()) if token not in known}
    tokenizer.add_tokens([tokenizers.AddedToken(**settings) for settings in missing.values()])
    for token, settings in missing.items():
        if tokenizer.token_to_id(settings["content"]) != token:
            raise ModelError(
                f"The tokenizer's files disagree on the id of {settings['content']!r}. Download them again"
            )
    return tokenizer


def _frame(tokenizer: Any) -> tuple[list[int], list[int]]:
    sample = tokenizer.encode("a")
    inside = [at for at, sequence in enumerate(sample.sequence_ids) if sequence is not None]
    return (sample.ids[: inside[0]], sample.ids[inside[-1] + 1 :]) if inside else (sample.ids, [])
