"""Delegates as Ferrule's backends."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import ferrule
from ferrule.first_party import DEFAULT_BACKEND, FIRST_PARTY

#: What the name of a delegate's library holds, and the backend that stands in for it.
_BACKENDS = {word: name for name, facts in FIRST_PARTY.items() if facts.provider for word in (name, *facts.gpu_words)}
_BACKENDS["xnnpack"] = DEFAULT_BACKEND
_HALF_PRECISION_OPTIONS = ("is_precision_loss_allowed", "precision_loss_allowed", "allow_fp16")


class Delegate:
    """The library is never opened. As in LiteRT, one that is of no use is a ValueError, on which programs fall back."""

    def __init__(self, library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        name = os.path.basename(library).lower()
        failure = f"Failed to load delegate from {os.fspath(library)}"
        backend = next((backend for word, backend in _BACKENDS.items() if word in name), None)
        if backend is None:
            raise ValueError(f"{failure}: Ferrule stands in only for GPU, NNAPI and XNNPACK delegates. Leave it out")
        found = next((info for info in ferrule.backends() if info.name == backend), None)
        if found is None:
            raise ValueError(f"{failure}: it needs the package {FIRST_PARTY[backend].package}")
        if not found.available:
            raise ValueError(f"{failure}: backend {backend!r} is unavailable: {found.reason}. Run `ferrule doctor`")
        self._backend = backend
        self._allows_halves = any(
            str((options or {}).get(option)).lower() in ("1", "true") for option in _HALF_PRECISION_OPTIONS
        )


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Delegate:
    return Delegate(library, options)


def delegated_arguments(delegates: Sequence[Delegate]) -> dict[str, Any]:
    """With no delegate the settings choose. What delegates decline runs on the CPU, as in LiteRT."""
    for delegate in delegates:
        if not isinstance(delegate, Delegate):
            raise ValueError(f"{delegate!r} is no delegate of Ferrule's. Use ferrule.compat.litert.load_delegate")
    if not delegates:
        return {}
    backends = list(dict.fromkeys([*(delegate._backend for delegate in delegates), DEFAULT_BACKEND]))
    return {"backend": backends, "precision": "fp16" if delegates[0]._allows_halves else None}
