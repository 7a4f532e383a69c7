"""From --input and --shape to a session's input arrays."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import ferrule
from ferrule.cli.annotations import annotations_of
from ferrule.cli.display import shape_text
from ferrule.cli.inputs import pictures, raw
from ferrule.cli.inputs.numbers import read_numbers
from ferrule.cli.inputs.shapes import (
    GivenShapes,
    admits,
    named_sizes,
    parsed_model,
    shapes_to_load,
    with_batch_of_one,
    with_known_sizes,
    with_shapes,
)
from ferrule.errors import InputError
from ferrule.kinds.base import ShapeError
from ferrule.readers.annotations import Annotations, Normalization
from ferrule.readers.model import Model
from ferrule.records import TensorInfo
from ferrule.runtime.feeding import is_fixed

NamedArrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Feeds:
    files: Sequence[str] = ()
    shapes: GivenShapes = field(default_factory=dict)
    preprocessing: pictures.Preprocessing = field(default_factory=pictures.Preprocessing)
    #: Whether --mean, --scale or --std is given. Any of them sets aside what the model's metadata says.
    has_own_normalization: bool = False

    def paths(self) -> list[str]:
        """Whatever could be the name of a file that is read."""
        tails = [text.split("=", cut)[-1] for text in self.files for cut in range(text.count("=") + 1)]
        return [os.path.expanduser(tail) for tail in tails]

    @contextmanager
    def loaded(
        self, model: str, *, make_missing: bool, **loading: Any
    ) -> Iterator[tuple[ferrule.Session, NamedArrays]]:
        """A session of the model at these shapes, and its inputs."""
        arrays: NamedArrays | None = None
        shapes: GivenShapes = {}
        if self.shapes:  # else the inputs can wait until the model is loaded
            arrays, shapes = self.read_ahead(parsed_model(model, loading["signature"]), make_missing=make_missing)
        with ferrule.load(model, shapes=shapes, **loading) as session:
            if arrays is None:
                annotations = annotations_of(session) if self._wants_annotations() else None
                arrays = self.read(session.inputs, session._face.defaults, annotations, make_missing=make_missing)
            with self.advising(session.inputs):
                yield session, arrays

    @contextmanager
    def advising(self, inputs: Sequence[TensorInfo]) -> Iterator[None]:
        """A picture keeps its own size where the model's are free, and many models take only some sizes."""
        try:
            yield
        except InputError as error:
            free = [info for info in with_shapes(inputs, self.shapes) if not is_fixed(with_batch_of_one(info))]
            if not (free and self.has_picture() and isinstance(error.__context__, ShapeError)):
                raise
            sizes = [size if isinstance(size, int) else "SIZE" for size in with_batch_of_one(free[0]).shape or ()]
            raise InputError(
                f"{error}. A picture keeps its own size where the model's are free. Resize it with "
                f"--shape {free[0].name}={','.join(map(str, sizes))}: many models need multiples of 32."
            ) from None

    def has_picture(self) -> bool:
        return any(Path(text).suffix.lower() in pictures.SUFFIXES for text in self.files)

    def _wants_annotations(self) -> bool:
        return self.has_picture() and not self.has_own_normalization

    def read_ahead(self, model: Model, *, make_missing: bool) -> tuple[NamedArrays, GivenShapes]:
        """The inputs, and the shapes to load with."""
        annotations = annotations_of(model) if self._wants_annotations() else None
        arrays = self.read(model.inputs, model.defaults, annotations, make_missing=make_missing)
        return arrays, self._shapes_for(model.inputs, arrays)

    def _shapes_for(self, inputs: Sequence[TensorInfo], arrays: NamedArrays) -> GivenShapes:
        """The shapes to load with. A stored array keeps its own, so its input stays as the file declares it."""
        shapes = shapes_to_load(inputs, self.shapes)
        return {name: shape for name, shape in shapes.items() if admits(shape, arrays[name].shape)}

    def read(
        self,
        inputs: Sequence[TensorInfo],
        defaults: Sequence[TensorInfo] = (),
        annotations: Annotations | None = None,
        *,
        make_missing: bool,
    ) -> NamedArrays:
        normalization = annotations.normalization if annotations else {}
        declared = {info.name: info for info in with_shapes(inputs, self.shapes)}
        arrays: NamedArrays = {}
        for text in self.files:
            named = {info.name: info for info in defaults if text.startswith(f"{info.name}=")}
            for name, array in self._read_file(text, declared | named, normalization).items():
                if name in arrays:
                    raise InputError(f"Input {name!r} is given twice.")
                arrays[name] = array
        self._warn_of_unused_options(declared, arrays)
        missing = [info for name, info in declared.items() if name not in arrays]
        if missing and not make_missing:
            listed = ", ".join(f"{info.name} ({info.dtype} {shape_text(info.shape)})" for info in missing)
            raise InputError(f"No --input NAME=FILE is given for {listed}.")
        known = named_sizes(declared.values(), {name: array.shape for name, array in arrays.items()})
        generator = np.random.default_rng(0)
        sized = [with_batch_of_one(with_known_sizes(info, known)) for info in missing]
        return arrays | {info.name: _made_up(info, generator) for info in sized}

    def _warn_of_unused_options(self, declared: Mapping[str, TensorInfo], arrays: NamedArrays) -> None:
        if self.preprocessing != pictures.Preprocessing() and not self.has_picture():
            warnings.warn(
                "--mean, --scale, --std, --crop and --bgr are for pictures, and no input is one.", stacklevel=1
            )
        for name, array in arrays.items():
            if self.shapes and name in declared and not admits(declared[name].shape, array.shape):
                stored = shape_text(array.shape)
                warnings.warn(f"--shape does not change a stored array: {name!r} stays {stored}.", stacklevel=1)

    def _read_file(
        self, text: str, declared: Mapping[str, TensorInfo], normalization: Mapping[str, Normalization]
    ) -> NamedArrays:
        name = max((name for name in declared if text.startswith(f"{name}=")), key=len, default=None)
        if name is None and "=" in text and not Path(text).exists():
            raise InputError(f"The model has no input {text.partition('=')[0]!r}. Its inputs are {list(declared)}.")
        given = text if name is None else text.removeprefix(f"{name}=")
        if not given:
            raise InputError(f"--input {text!r} names no file.")
        file = Path(os.path.expanduser(given))
        suffix = file.suffix.lower()
        stored = _load_numpy(file) if suffix in (".npy", ".npz") else None
        if name is None and isinstance(stored, dict) and not len(stored) == len(declared) == 1:
            return stored
        if name is None and len(declared) != 1:
            raise InputError(f"Say which input {file} is for, with --input NAME=FILE. The inputs are {list(declared)}.")
        info = declared[next(iter(declared)) if name is None else name]
        if stored is not None:
            return {info.name: _member(file, stored, info.name)}
        if info.shape is None:
            raise _needs_shape(info)
        if info.dtype.kind in "OSU":
            raise InputError(f"{info.name!r} holds strings or sequences, so give it as a .npy file.")
        if suffix in pictures.SUFFIXES and info.name in normalization:
            return {info.name: pictures.read_normalized(file, info, self.preprocessing, normalization[info.name])}
        if suffix in pictures.SUFFIXES:
            return {info.name: pictures.read_picture(file, info.dtype, info.shape, info.name, self.preprocessing)}
        if suffix in raw.SUFFIXES:
            return {info.name: raw.read_raw(file, info.dtype, info.shape, info.name)}
        return {info.name: read_numbers(file, info.dtype, info.shape, info.name)}


def _needs_shape(info: TensorInfo) -> InputError:
    return InputError(f"{info.name!r} has shape {shape_text(info.shape)}. Fix it with --shape {info.name}=SIZE,SIZE...")


def _made_up(info: TensorInfo, generator: np.random.Generator) -> np.ndarray:
    """Random floats and bytes. Wider integers are mostly ids, masks and indices, for which 1 is the safest value."""
    if not is_fixed(info):
        raise _needs_shape(info)
    shape = tuple(size for size in info.shape or () if isinstance(size, int))
    if info.dtype.kind in "OSU":
        raise InputError(f"{info.name!r} holds strings or sequences, which cannot be made up. Give --input.")
    try:
        if info.dtype in (np.int8, np.uint8):
            return generator.integers(0, 256, shape, np.uint8).view(info.dtype)
        if info.dtype.kind in "iub":
            return np.ones(shape, info.dtype)
        return np.asarray(generator.uniform(-1, 1, shape)).astype(info.dtype)
    except ValueError:
        raise InputError(f"{info.name!r} cannot have shape {shape_text(shape)}: it is too large.") from None


def _load_numpy(file: Path) -> np.ndarray | NamedArrays:
    with file.open("rb") as stream:
        try:
            stored = np.load(stream, allow_pickle=False)
            if isinstance(stored, np.ndarray):
                return stored
            members = {name: stored[name] for name in stored.files}
            if not all(isinstance(member, np.ndarray) for member in members.values()):
                raise ValueError("it is a zip archive of other files")
            return members
        except Exception as error:  # numpy passes on whatever zipfile, zlib and Python's own parser raise.
            reason = "it is damaged, in another format, or holds Python objects" if "pickle" in str(error) else error
            raise InputError(f"Cannot read {file} as numpy's: {reason}. Write it with numpy.save or savez.") from None


def _member(file: Path, stored: np.ndarray | NamedArrays, name: str) -> np.ndarray:
    if isinstance(stored, np.ndarray):
        return stored
    if name not in stored and len(stored) != 1:
        raise InputError(f"{file} holds {list(stored)}, and none of them is named {name!r}.")
    return stored[name] if name in stored else next(iter(stored.values()))
