"""Weights that a model keeps in files of their own."""

from __future__ import annotations

import functools
from pathlib import Path

import numpy as np

from ferrule.errors import ModelError


class ExternalFiles:
    """Reads each file once, and only from the model's folder or below it."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._contents = functools.cache(self._read)

    def part(self, name: str, offset: int, length: int) -> np.ndarray:
        """Some of a file's bytes."""
        contents = self._contents(self._locate(name))
        if offset < 0 or length < 0 or offset + length > len(contents):
            raise ModelError(
                f"it wants {length} bytes at {offset} of {name!r}, which has {len(contents)}. Download that file again"
            )
        return contents[offset : offset + length]

    def _locate(self, name: str) -> Path:
        if self._model is None:
            raise ModelError("its weights are in another file. Load the model from its path, not from bytes")
        path = (self._model.parent / name).resolve()
        # A download cache holds the model and its weights as links into one other folder.
        if not any(path.is_relative_to(home) for home in (self._model.parent.resolve(), self._model.resolve().parent)):
            raise ModelError(f"its weights file {name!r} lies outside the model's folder. Move the file into it")
        if not path.is_file():
            raise ModelError(f"its weights file {name!r} is missing. Put that file beside the model")
        return path

    def _read(self, path: Path) -> np.ndarray:
        try:
            return np.frombuffer(path.read_bytes(), np.uint8)
        except OSError as error:
            raise ModelError(f"its weights file {path.name!r} cannot be read: {error.strerror}") from None
