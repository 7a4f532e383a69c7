"""Turns tokens into text as they come, without splitting a character or showing any of a stop string."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
_CONTEXT = 4
#: A character has four bytes at most. Text that stays unfinished for much longer is not UTF-8, and never will be.
_MOST_WAITING = 32


class GeneratedToken(NamedTuple):
    """One token of a reply. Where several make up a character, the last has it, and the others have no text."""

    id: int
    text: str


class TextStream:
    """Holds tokens back until their text is certain. `context` is the tokens that the text continues."""

    def __init__(self, spell: Callable[[Sequence[int]], str], context: Sequence[int], stops: Sequence[str]) -> None:
        self.has_stopped = False
        self._spell = spell
        self._stops = stops
        self._held: list[GeneratedToken] = []
        self._waiting: list[int] = []
        # A token's text depends on those before it: a first one loses its leading space.
        self._follow(self._whole_characters(context))

    def add(self, token: int) -> list[GeneratedToken]:
        self._waiting.append(token)
        text = self._waiting_text()
        if text.endswith(_UNFINISHED) and len(self._waiting) < _MOST_WAITING:
            return []
        self._settle(text)
        return self._release(is_last=False)

    def finish(self) -> list[GeneratedToken]:
        """Whatever is still held, once no more tokens will come."""
        if self._waiting:
            self._settle(self._waiting_text())
        return self._release(is_last=True)

    def _whole_characters(self, context: Sequence[int]) -> list[int]:
        """The last few tokens, from one that starts a character."""
        tails = (list(context[-count:]) for count in range(_CONTEXT, 2 * _CONTEXT))
        return next((tail for tail in tails if not self._spell(tail).startswith(_UNFINISHED)), list(context[-1:]))

    def _follow(self, tokens: list[int]) -> None:
        self._context = tokens
        self._context_text = self._spell(tokens)

    def _waiting_text(self) -> str:
        text = self._spell(self._context + self._waiting)
        if text.startswith(self._context_text):
            return text[len(self._context_text) :]
        finished = self._context_text.rstrip(_UNFINISHED)  # a prompt of ids may end inside a character
        return text[len(finished) :] if text.startswith(finished) else self._spell(self._waiting)

    def _settle(self, text: str) -> None:
        *others, last = waiting = self._waiting
        self._held += [*(GeneratedToken(token, "") for token in others), GeneratedToken(last, text)]
        self._waiting = []
        self._follow(waiting if text else self._context[-_MOST_WAITING:] + waiting)

    def _release(self, is_last: bool) -> list[GeneratedToken]:
        held, self._held = self._held, []
        if not self._stops:
            return held
        text = "".join(token.text for token in held)
        if starts := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_stopped = True
            return _cut(held, min(starts))
        certain = len(text) if is_last else self._first_possible_stop(text)
        for count, token in enumerate(held):
            certain -= len(token.text)
            if certain < 0 or (certain == 0 and not token.text and any(later.text for later in held[count:])):
                self._held = held[count:]
                return held[:count]
        return held

    def _first_possible_stop(self, text: str) -> int:
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        return next(starts, len(text))


def _cut(tokens: Sequence[GeneratedToken], length: int) -> list[GeneratedToken]:
    """Those that give the first `length` characters."""
    kept = []
    for token in tokens:
        if length <= 0:
            break
        kept.append(GeneratedToken(token.id, token.text[:length]))
        length -= len(token.text)
    return kept
