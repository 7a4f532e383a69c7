"""The best classes of a classifier's output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ferrule.cli.display import note
from ferrule.cli.files import read_text
from ferrule.cli.tensors import is_numeric
from ferrule.errors import InputError
from ferrule.readers.annotations import ClassNames

_USUAL_TOP = 5


@dataclass(frozen=True)
class Ranked:
    output: str
    row: int
    index: int
    score: float
    label: str | None


@dataclass(frozen=True)
class Counted:
    """How many of an output's pixels or detections are of one class."""

    output: str
    index: int
    count: int
    label: str | None


class Labels:
    """A file of class names, one a line."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._names = [line.strip() for line in read_text(file).rstrip().splitlines()]

    def in_place_of(self, embedded: Mapping[str, ClassNames]) -> dict[str, ClassNames]:
        """For the outputs that the model's own labels are for, as far as the file fits them."""
        fitting = {name: one for name, one in embedded.items() if one.by_value or len(one.names) == len(self._names)}
        return {name: ClassNames(str(self._file), one.by_value, tuple(self._names)) for name, one in fitting.items()}

    def choose(self, tables: Mapping[str, np.ndarray]) -> tuple[str, list[str]]:
        """The first output that has a score for each label, and the names of its classes."""
        counts = {output: scores.shape[1] for output, scores in tables.items()}
        lines = len(self._names)
        # Many TensorFlow classifiers put a background class first, which lists of labels leave out.
        fitting = [output for output, count in counts.items() if count in (lines, lines + 1)]
        if not fitting:
            found = ", ".join(f"{output!r} has {count}" for output, count in counts.items())
            raise InputError(f"{self._file} has {lines} lines, but no output has that many classes: {found}.")
        output = min(fitting, key=counts.__getitem__)
        if counts[output] == lines:
            return output, self._names
        note(f"{self._file} has {lines} lines for {lines + 1} classes, so class 0 is taken as background.")
        return output, ["(background)", *self._names]


def _best_classes(outputs: Mapping[str, np.ndarray], top: int | None, labels: Labels | None) -> list[Ranked]:
    """For each row of one output: the one that the labels fit, or else the first that is rows of scores."""
    tables = {output: scores for output, array in outputs.items() if (scores := _scores(array)) is not None}
    if not tables:
        raise InputError("No output is a row of class scores, so there are no top classes.")
    output, names = labels.choose(tables) if labels else (next(iter(tables)), None)
    return _ranked(output, tables[output], top, names)


def classes_of(
    outputs: Mapping[str, np.ndarray], top: int | None, given: Labels | None, embedded: Mapping[str, ClassNames]
) -> tuple[list[Ranked], list[Counted]]:
    """A classifier's best classes, and those that a detector or a segmenter found."""
    ranked: list[Ranked] = []
    counted: list[Counted] = []
    for output, classes in (given.in_place_of(embedded) if given else embedded).items():
        array = outputs.get(output)
        if array is None or not is_numeric(array) or not array.size:
            continue
        if not classes.fit(array.shape):
            note(f"The {len(classes.names)} labels of {classes.file} do not fit {output!r}, and are not used.")
            continue
        scores = _scores(array)
        if classes.by_value:
            counted += _counted(output, array, classes.names)
        elif scores is not None and scores.shape[1] == len(classes.names):
            ranked += _ranked(output, scores, top, classes.names)
        elif array.ndim == 4 and len(classes.names) > 1:
            counted += _counted(output, array.argmax(-1), classes.names)
        else:
            continue
        if not given:
            note(f"The labels of {output!r} are those of {classes.file} in the model's metadata.")
    if not ranked and (top or (given and not counted)):
        ranked = _best_classes(outputs, top, given)
    return ranked, counted


def _counted(output: str, numbers: np.ndarray, names: Sequence[str]) -> list[Counted]:
    """A map's largest class comes first. A list's keep their order, since a detector gives its best first."""
    values = numbers.astype(np.float64).ravel()
    found, firsts, counts = np.unique(values[np.isfinite(values)], return_index=True, return_counts=True)
    order = np.argsort(-counts if numbers.ndim > 2 else firsts, kind="stable")
    pairs = [(int(found[at]), int(counts[at])) for at in order if found[at].is_integer()]
    return [Counted(output, index, count, names[index] if 0 <= index < len(names) else None) for index, count in pairs]


def _ranked(output: str, table: np.ndarray, top: int | None, names: Sequence[str] | None) -> list[Ranked]:
    return [
        Ranked(output, row, index, scores[index], names[index] if names else None)
        for row, scores in enumerate(table)
        for index in np.argsort(-scores, kind="stable")[: top or _USUAL_TOP].tolist()
    ]


def _scores(array: np.ndarray) -> np.ndarray | None:
    """As [rows, classes], from shapes such as [C], [N, C], [N, C, 1, 1] and [N, 1, 1, C]."""
    if not is_numeric(array) or not array.size or not array.ndim or sum(size > 1 for size in array.shape[1:]) > 1:
        return None
    return array.astype(np.float64).reshape(len(array) if array.ndim > 1 else 1, -1)
