"""Runs tokens through a prepared network, and remembers which ones its caches hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule.language.growing import GrowingState
from ferrule.language.network import Outline
from ferrule.runtime.prepared import PreparedModel
from ferrule.runtime.state import State

#: Enough to read the weights seldom, and little enough for the processor's cache and a prompt Ctrl-C.
_CHUNK = 256
_ZERO, _ONE = np.zeros(1, np.int32), np.ones(1, np.int32)


class CachedSequence:
    """It serves one thread at a time. An exception at any line leaves `held` true of the caches."""

    def __init__(self, prepared: PreparedModel, outline: Outline, context: int) -> None:
        self.held: list[int] = []
        self.computed = self.reused = 0
        runner, shapes = prepared.runner, [(1, *shape) for shape in outline.caches]
        self.state = GrowingState(runner, shapes) if outline.caches_grow else State(runner, shapes, context)
        self._outline = outline
        self._longest_short = outline.longest_short or context
        self._is_long = False
        #: The list that `held` was last made equal to. It only grows, so it needs no comparing.
        self._followed: list[int] | None = None

    def next_logits(self, tokens: list[int]) -> np.ndarray:
        """The logits of what follows `tokens`, a list to which the caller may only append."""
        is_long = len(tokens) > self._longest_short
        if is_long != self._is_long:
            self.forget(is_long)
        if tokens is not self._followed or len(tokens) <= len(self.held):
            self._followed = None
            del self.held[_shared_length(self.held, tokens[:-1]) :]
            self.reused += len(self.held)
            self._followed = tokens
        self.state.reserve(len(tokens))  # once for a whole prompt
        while True:
            chunk = tokens[len(self.held) : len(self.held) + _CHUNK]
            rows = _ZERO if len(chunk) == 1 else np.array([len(chunk) - 1], np.int32)
            logits = self._run(chunk, rows)
            if len(self.held) == len(tokens):
                return logits[0]

    def all_logits(self, tokens: Sequence[int]) -> np.ndarray:
        self.forget(len(tokens) > self._longest_short)
        logits = np.empty((len(tokens), self._outline.vocabulary_size), np.float32)
        self.state.reserve(len(tokens))
        step = 1 if self._outline.scores_last_alone else _CHUNK
        for start in range(0, len(tokens), step):
            chunk = tokens[start : start + step]
            logits[start : start + step] = self._run(chunk, np.arange(len(chunk), dtype=np.int32))
        return logits

    def sample_inputs(self, count: int) -> list[np.ndarray]:
        """Those of a run of `count` tokens, to compile for."""
        self.state.reserve(count)
        return [np.zeros(count, np.int32), _ZERO, _ZERO, _ZERO, *self.state.caches]

    def forget(self, is_long: bool = False) -> None:
        self._followed = None
        self.held.clear()
        self._is_long = is_long

    def _run(self, chunk: Sequence[int], rows: np.ndarray) -> np.ndarray:
        position = len(self.held)
        inputs = [np.array(chunk, np.int32), np.array([position], np.int32), rows, _ONE if self._is_long else _ZERO]
        (logits,) = self.state.run(inputs, position + len(chunk))
        self.held += chunk
        self.computed += len(chunk)
        return logits


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(first, second)) if one != other)
    return next(differing, min(len(first), len(second)))
