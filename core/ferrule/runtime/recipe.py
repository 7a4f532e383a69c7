"""What a pickle or a copy of a session holds: enough to load the same model again, and to tell that it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.readers import Source
from ferrule.readers.files import ModelFile
from ferrule.readers.origin import Found


@frozen
class Recipe:
    """The arguments of a load, in a form that neither the working folder nor the caller's later changes reach."""

    source: Source
    arguments: Mapping[str, Any]
    outputs: Sequence[str] | None
    signature: str | None
    config: Mapping[str, Any] | None
    shapes: Mapping[str, Any] | None
    files: tuple[ModelFile, ...]

    @classmethod
    def of(cls, found: Found, files: tuple[ModelFile, ...], *choices: Any) -> Recipe:
        """`choices` are the fields between `source` and `files`."""
        source = str(found.hub_file) if found.hub_file else found.where
        arguments, outputs, signature, config, shapes = map(own_copy, choices)
        return cls(source, arguments, outputs, signature, config, shapes, files)

    def session_arguments(self) -> tuple[Any, ...]:
        """Stored pickles hold these by position, so a new one goes at the end."""
        digests = tuple(file.digest() for file in self.files)
        return self.source, self.arguments, self.outputs, self.signature, self.config, self.shapes, digests


def check_digests(files: Sequence[ModelFile], digests: Sequence[str]) -> None:
    """The model's own file comes first and names the others, so if it is the same, so is their number."""
    for file, digest in zip(files, digests):
        if file.digest() != digest:
            raise ModelError(
                f"{str(file.path)!r} has changed since the session was first loaded, so this would be another model. "
                "Put the old file back, or open the new one with ferrule.load"
            )


def own_copy(item: Any) -> Any:
    """A copy that shares no dict, list or array with the original. Other objects, such as a context, are shared."""
    if isinstance(item, Mapping):
        return {key: own_copy(part) for key, part in item.items()}
    if isinstance(item, list):
        return [*map(own_copy, item)]
    return item.copy() if isinstance(item, np.ndarray) else item
