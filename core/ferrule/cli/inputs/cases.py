"""Folders of test data, in ONNX's layout and in MNN's."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.cli.display import shape_text
from ferrule.cli.inputs.feeds import NamedArrays
from ferrule.cli.inputs.numbers import first_misfit, read_numbers
from ferrule.cli.inputs.shapes import GivenShapes
from ferrule.errors import InputError
from ferrule.readers.onnx import read_tensor
from ferrule.records import TensorInfo

if TYPE_CHECKING:
    from ferrule import Session


@dataclass(frozen=True)
class StoredCase:
    """Files are read when the case runs. `expected` sees the outputs, because a text file has no shape of its own."""

    name: str
    inputs: Callable[[], NamedArrays]
    expected: Callable[[NamedArrays], NamedArrays]
    repeat: int = 1


def open_folder(folder: Path) -> MnnFolder | OnnxFolder:
    if (folder / "input.json").exists():
        return MnnFolder(folder)
    if sets := _numbered(folder, "test_data_set_", ""):
        return OnnxFolder(sets)
    if _numbered(folder, "output_", ".pb"):
        return OnnxFolder([folder])
    raise InputError(f"{folder} holds neither input.json (MNN's layout) nor test_data_set_0 (ONNX's).")


def _numbered(folder: Path, prefix: str, suffix: str) -> list[Path]:
    found = {path.name.removeprefix(prefix).removesuffix(suffix): path for path in folder.glob(f"{prefix}*{suffix}")}
    return [found[number] for number in sorted(filter(str.isdecimal, found), key=int)]


@dataclass(frozen=True)
class OnnxFolder:
    sets: list[Path]
    outputs = None

    def shapes(self) -> GivenShapes:
        return {}

    def cases(self, session: Session) -> list[StoredCase]:
        def expected(folder: Path, _: NamedArrays) -> NamedArrays:
            return _tensors(folder, "output", session.outputs)

        return [
            StoredCase(
                folder.resolve().name, partial(_tensors, folder, "input", session.inputs), partial(expected, folder)
            )
            for folder in self.sets
        ]


def _tensors(folder: Path, role: str, declared: Sequence[TensorInfo]) -> NamedArrays:
    """By the names in the files if those are the model's, and otherwise by number."""
    files = _numbered(folder, f"{role}_", ".pb")
    names = [info.name for info in declared]
    if len(files) != len(names):
        raise InputError(f"{folder} has {len(files)} {role}_N.pb files, and the model has {len(names)} {role}s.")
    stored = [read_tensor(file) for file in files]
    if {name for name, _ in stored} == set(names):
        return dict(stored)
    return {name: array for name, (_, array) in zip(names, stored)}


class MnnFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / "input.json"
        try:
            description = json.loads(self._file.read_bytes(), parse_float=_whole_if_it_is)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self._file} is not valid JSON: {error}.") from None
        self._require(isinstance(description, dict), 'an object with "inputs" and "outputs"')
        self._warn_of_others(description, {"inputs", "outputs", "repeat", "shapeMutable"})
        entries = description.get("inputs", [])
        self.outputs = description.get("outputs") or None
        self._repeat = description.get("repeat", 1)
        named = _is_list_of(entries, dict) and all(isinstance(entry.get("name"), str) for entry in entries)
        self._require(named, '"inputs" as a list of objects, each with a "name"')
        self._require(_is_list_of(self.outputs or [], str), '"outputs" as a list of names')
        self._require(type(self._repeat) is int and self._repeat > 0, '"repeat" as a whole number above 0')
        self._entries = {entry["name"]: entry for entry in entries}
        self._require(len(self._entries) == len(entries), "each input once")
        for entry in entries:
            self._warn_of_others(entry, {"name", "shape", "value"})
            sizes = entry.get("shape", [])
            self._require(_is_list_of(sizes, int) and min(sizes, default=0) >= -1, '"shape" as a list of sizes')
            self._require(isinstance(entry.get("value", 0), int | float), '"value" as a number')

    def shapes(self) -> GivenShapes:
        """MNN's tool resizes the inputs to these."""
        given = {name: entry["shape"] for name, entry in self._entries.items() if "shape" in entry}
        return {name: tuple(None if size == -1 else size for size in sizes) for name, sizes in given.items()}

    def cases(self, session: Session) -> list[StoredCase]:
        names = [info.name for info in session.inputs]
        if unknown := [name for name in self._entries if name not in names]:
            raise InputError(f"{self._file} names the input {unknown[0]!r}, but the model's inputs are {names}.")

        def inputs() -> NamedArrays:
            return {info.name: self._input(info) for info in session.inputs}

        return [StoredCase(self._folder.resolve().name, inputs, self._expected, self._repeat)]

    def _input(self, info: TensorInfo) -> np.ndarray:
        entry = self._entries.get(info.name, {})
        shape = info.shape
        if shape is None or ("value" in entry and not all(isinstance(size, int) for size in shape)):
            raise InputError(f'{info.name!r} has shape {shape_text(shape)}. Give its "shape" in {self._file}.')
        if "value" not in entry:
            return read_numbers(self._text_file(info.name), info.dtype, shape, info.name)
        try:
            if first_misfit(np.array([entry["value"]], np.float64), info.dtype) is None:
                return np.full([size for size in shape if isinstance(size, int)], entry["value"], info.dtype)
        except (OverflowError, ValueError) as error:
            raise InputError(f"{self._file} cannot give {info.name!r}: {error}.") from None
        raise InputError(f'The "value" of {info.name!r} in {self._file} does not fit {info.dtype}.')

    def _expected(self, outputs: NamedArrays) -> NamedArrays:
        return {
            name: read_numbers(self._text_file(name, position), np.dtype(np.float64), array.shape, name)
            for position, (name, array) in enumerate(outputs.items())
        }

    def _text_file(self, name: str, position: int | None = None) -> Path:
        """As in MNN, an output's file may also be named by its position. No name leads out of the folder."""
        stems = [name.replace("/", "_"), *([] if ".." in name.split("/") else [name.lstrip("/")])]
        stems += [] if position is None else [str(position)]
        files = [self._folder / f"{stem}.txt" for stem in stems]
        if found := next(filter(os.path.isfile, files), None):
            return found
        raise InputError(f"{files[0]} is missing. It should hold the numbers of {name!r}.")

    def _require(self, condition: bool, what: str) -> None:
        if not condition:
            raise InputError(f"{self._file} must hold {what}.")

    def _warn_of_others(self, entry: Mapping[str, Any], known: set[str]) -> None:
        for key in sorted(entry.keys() - known):
            warnings.warn(f"{self._file}: {key!r} is ignored. The keys here are {sorted(known)}.", stacklevel=1)


def _whole_if_it_is(text: str) -> int | float:
    """JSON has one kind of number, and some programs write 3 as 3.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _is_list_of(value: object, kind: type) -> bool:
    return isinstance(value, list) and all(type(item) is kind for item in value)
