"""What a file says about using its inputs and outputs. Running the model never depends on it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Normalization:
    """The real values that an input takes are `(x - mean) / std`. Each has one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class ClassNames:
    """They name the places along an output's last axis, or with `by_value` the numbers that it holds."""

    file: str
    by_value: bool
    names: tuple[str, ...]

    def fit(self, shape: tuple[int | str | None, ...] | None) -> bool:
        """Some files describe their outputs in the wrong order."""
        last = shape[-1] if shape else None
        return self.by_value or not isinstance(last, int) or last == len(self.names)


@dataclass(frozen=True)
class Annotations:
    #: Such as the model's name, author and licence.
    about: Mapping[str, str] = field(default_factory=dict)
    #: These two go by the names of inputs and of outputs.
    normalization: Mapping[str, Normalization] = field(default_factory=dict)
    labels: Mapping[str, ClassNames] = field(default_factory=dict)
