"""Chooses the next token from the logits."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule.errors import ConfigError, FerruleError, ModelError
from ferrule.frozen import frozen
from ferrule.language.fields import Fields

_RULES: dict[str, tuple[str, type, Callable[[Any], bool]]] = {
    "max_tokens": ("a whole number, 0 or more", numbers.Integral, lambda value: value >= 0),
    "temperature": ("a number, 0 or more", numbers.Real, lambda value: 0 <= value < math.inf),
    "top_k": ("a whole number, 0 or more", numbers.Integral, lambda value: value >= 0),
    "top_p": ("a number from 0 to 1", numbers.Real, lambda value: 0 <= value <= 1),
    "min_p": ("a number from 0 to 1", numbers.Real, lambda value: 0 <= value <= 1),
    "repetition_penalty": ("a number above 0", numbers.Real, lambda value: 0 < value < math.inf),
    "seed": ("a whole number, 0 or more", numbers.Integral, lambda value: value >= 0),
}
_CUTS = ("top_k", "top_p", "min_p")
_GROUPS = 512
_LARGEST = 1e38  # which a float32 holds


@frozen
class Sampling:
    """The choices of `generate`. As they stand here they are greedy, and cut nothing."""

    max_tokens: int | None = None
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None

    @classmethod
    def of_file(cls, fields: Fields, samples: bool, **keys: str) -> Sampling:
        """`keys` are the file's own names for choices, where those differ."""
        given = {name: fields.values.get(keys.get(name, name)) for name in _RULES if name != "seed"}
        if given["top_k"] == -1:
            given["top_k"] = 0
        checked = _checked(given, lambda name: f"{keys.get(name, name)!r} in {fields.place}", ModelError)
        return cls(**{**checked, "temperature": checked.get("temperature", 1.0) if samples else 0.0})

    def changed(self, **given: Any) -> Sampling:
        """With the choices that are not None. One that cuts candidates asks for sampling, even of a greedy model."""
        checked = _checked(given, "`{}`".format, ConfigError)
        if not self.temperature and any(name in checked for name in _CUTS):
            checked.setdefault("temperature", 1.0)
        return replace(self, **checked)


def _checked(given: Mapping[str, Any], label: Callable[[str], str], error: type[FerruleError]) -> dict[str, Any]:
    checked = {}
    for name, value in given.items():
        wanted, kind, fits = _RULES[name]
        if value is None:
            continue
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        if not (is_number and fits(value) and value <= _LARGEST):
            raise error(f"{label(name)} must be {wanted}, not {value!r}")
        checked[name] = int(value) if kind is numbers.Integral else float(value)
    return checked


class TokenSampler:
    """In transformers' order: the penalty, the temperature, `top_k`, `top_p`, then `min_p`."""

    def __init__(self, sampling: Sampling, prompt: Iterable[int]) -> None:
        self._sampling = sampling
        self._random = np.random.default_rng(sampling.seed) if sampling.temperature else None
        self._seen = set(prompt) if sampling.repetition_penalty != 1 else None
        self._penalised = np.fromiter(self._seen or (), np.intp)

    def choose(self, logits: np.ndarray) -> int:
        """`logits` may be changed."""
        if self._seen is not None:
            self._penalise(logits)
        token = int(logits.argmax())
        if not math.isfinite(logits[token]):
            raise ModelError(
                f"The model gave a logit of {logits[token]}. Its weights are damaged, or it overflows at this precision"
            )
        if self._random is not None:
            tokens, weights = self.candidates(logits, logits[token])
            sums = weights.cumsum(dtype=np.float64)
            drawn = int(sums.searchsorted(self._random.random() * sums[-1], side="right"))
            token = drawn if tokens is None else int(tokens[drawn])
        if self._seen is not None and token not in self._seen:
            self._seen.add(token)
            self._penalised = np.append(self._penalised, token)
        return token

    def candidates(self, logits: np.ndarray, largest: Any) -> tuple[np.ndarray | None, np.ndarray]:
        """The tokens that are left, or None for all, and numbers in proportion to their chances."""
        sampling = self._sampling
        tokens = _largest(logits, sampling.top_k) if 0 < sampling.top_k < len(logits) else None
        with np.errstate(over="ignore", under="ignore"):
            gaps = (logits if tokens is None else logits[tokens]) - largest
            weights = np.exp(gaps * np.float32(min(1 / sampling.temperature, 1e30)))
        if sampling.top_p < 1:
            kept = _nucleus(weights, sampling.top_p)
            tokens, weights = kept if tokens is None else tokens[kept], weights[kept]
        if sampling.min_p:
            kept = np.flatnonzero(weights >= sampling.min_p)
            tokens, weights = kept if tokens is None else tokens[kept], weights[kept]
        return tokens, weights

    def _penalise(self, logits: np.ndarray) -> None:
        penalty, seen = self._sampling.repetition_penalty, logits[self._penalised]
        logits[self._penalised] = np.where(seen < 0, seen * penalty, seen / penalty)


def _largest(logits: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` largest, and of any that tie with the last of them."""
    floor = -np.inf
    if count <= _GROUPS <= len(logits):  # the groups' maxima give a bound far sooner than a partition of all
        maxima = logits[: len(logits) // _GROUPS * _GROUPS].reshape(-1, _GROUPS).max(axis=0)
        floor = np.partition(maxima, -count)[-count]
    places = np.flatnonzero(logits >= floor)
    values = logits[places]
    return places[values >= np.partition(values, -count)[-count]]


def _nucleus(weights: np.ndarray, share: float) -> np.ndarray:
    """The places of the fewest weights that have `share` of the total."""
    total = float(weights.sum())
    # All the weights under this bound make up less than what is cut, so they need no sorting.
    places = np.flatnonzero(weights >= min((1 - share) * total / len(weights), 1))
    places = places[np.argsort(-weights[places], kind="stable")]
    return places[: weights[places].cumsum(dtype=np.float64).searchsorted(share * total) + 1]
