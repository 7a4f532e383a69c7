"""The tensors of one subgraph, and the session that computes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import ferrule
from ferrule.compat.litert.file import Details, TfliteFile, tensor_details
from ferrule.errors import FerruleError, InputError, ModelError
from ferrule.graph.dtypes import OBJECT
from ferrule.readers.text import text_of
from ferrule.readers.tflite.interpreter import state_key
from ferrule.readers.tflite.tensors import TensorSpec

_as_text = np.vectorize(lambda item: text_of(item) if isinstance(item, bytes) else str(item), [OBJECT])
_as_bytes = np.vectorize(lambda text: text.encode(errors="surrogateescape"), [OBJECT])


class Workspace:
    """`variables` belongs to the interpreter, since signatures share it and it outlasts a session."""

    def __init__(
        self, file: TfliteFile, number: int, variables: dict[str, np.ndarray], keeps_all: bool, loading: dict[str, Any]
    ) -> None:
        self._file, self._variables, self._loading = file, variables, loading
        self._table, self._specs = file.tables[number], file.subgraphs[number].tensors
        self.inputs: Sequence[int] = self._table.inputs
        self.outputs: Sequence[int] = self._table.outputs
        self._names = [spec.name for spec in self._specs]
        self._keys = {at: state_key(number, spec.name) for at, spec in enumerate(self._specs) if spec.is_variable}
        self._signature = next((key for key, at in file.subgraph_of.items() if at == number), None)
        signed = file.signatures[self._signature] if self._signature is not None else {"inputs": {}, "outputs": {}}
        self._input_names = {at: self._names[at] for at in self.inputs}
        if len(file.signatures) > 1:
            self._input_names = {at: name for name, at in signed["inputs"].items()}
            for name, index in (*signed["inputs"].items(), *signed["outputs"].items()):
                self._names[index] = name
        else:
            self._signature = None
        inner = [at for operator in self._table.operators for at in operator.outputs] if keeps_all else []
        wanted = dict.fromkeys([*self.outputs, *signed["outputs"].values(), *inner])
        self._results = [at for at in wanted if not self._specs[at].is_resource and at not in self.inputs]
        self._shapes = {at: self._specs[at].shape for at in self.inputs}
        self._arrays: dict[int, np.ndarray] = {}
        self._viewed: set[int] = set()
        self._session: ferrule.Session | None = None
        self.is_allocated = False

    def __len__(self) -> int:
        return len(self._specs)

    def details(self, index: int) -> Details:
        spec = self._spec(index)
        shape = self._shapes.get(index, self._arrays[index].shape if index in self._arrays else spec.shape)
        return tensor_details(self._table.tensors[index], spec, index, shape)

    def resize(self, index: int, shape: tuple[int, ...], strict: bool = False) -> None:
        spec = self._spec(index)
        if index not in self._shapes:
            raise ValueError(f"Tensor {index} is not an input. The inputs are {list(self.inputs)}")
        if any(size < 0 for size in shape):
            raise ValueError(f"{list(shape)} is not a shape for input {index}")
        if strict and not _admits(spec.free_shape if None in spec.free_shape else self._shapes[index], shape):
            signature = self.details(index)["shape_signature"].tolist()
            raise RuntimeError(
                f"Input {index} cannot be {list(shape)}: with strict, only a -1 of {signature} may change"
            )
        if shape != self._shapes[index]:
            self._shapes[index], self.is_allocated = shape, False

    def allocate(self, *, finds_shapes: bool = True) -> None:
        if self.is_allocated:
            return
        for index, shape in self._shapes.items():
            if index not in self._arrays or self._arrays[index].shape != shape:
                dtype = self._specs[index].dtype
                self._arrays[index] = np.full(shape, "" if dtype == OBJECT else 0, dtype)
        self.reset_variables()
        try:
            self._load()
            if finds_shapes:
                self._find_shapes()
        except FerruleError as error:
            raise RuntimeError(str(error)) from error
        self.is_allocated = True

    def invoke(self) -> None:
        if not self.is_allocated:
            raise RuntimeError("Invoke called on model that is not ready. Call allocate_tensors() first")
        try:
            self._variables.update(self._run())
        except FerruleError as error:
            raise RuntimeError(str(error)) from error

    def reset_variables(self) -> None:
        """As in LiteRT, this is the state of recurrent layers. Resource variables stay."""
        for key in self._keys.values():
            self._variables.pop(key, None)

    def set(self, index: int, value: Any) -> None:
        spec, array = self._spec(index), np.asarray(value)
        about = f"for input {index}, name: {spec.name}"
        if index not in self._shapes and index not in self._keys:
            raise ValueError(f"Cannot set tensor {index}: it is not an input. The inputs are {list(self.inputs)}")
        if spec.dtype == OBJECT and array.dtype.kind in "OSU":
            array = _as_text(array)
        if array.dtype.newbyteorder("=") != spec.dtype:
            given, expected = array.dtype.name.upper(), spec.dtype.name.upper()
            raise ValueError(f"Cannot set tensor: Got value of type {given} but expected type {expected} {about}")
        shape = self._shapes.get(index, spec.shape)
        if array.shape != shape:
            raise ValueError(f"Cannot set tensor: Dimension mismatch. Got {array.shape} but expected {shape} {about}")
        if index in self._keys:
            self._variables[self._keys[index]] = np.array(array, spec.dtype)
        elif index not in self._arrays or self._arrays[index].shape != shape:
            raise ValueError(f"Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first {about}")
        else:
            self._arrays[index][...] = array

    def get(self, index: int) -> np.ndarray:
        array = self._array(index)
        return _as_bytes(array) if array.dtype == OBJECT else array.copy()

    def view(self, index: int) -> np.ndarray:
        if self._spec(index).dtype == OBJECT:
            raise ValueError(f"Tensor {index} holds strings, which have no view. Use get_tensor and set_tensor")
        array = self._array(index)
        if index in self._keys:
            array = self._variables[self._keys[index]] = array.copy()
        self._viewed.add(index)
        return array.view()

    def _spec(self, index: int) -> TensorSpec:
        if not 0 <= index < len(self._specs):
            raise ValueError(f"Invalid tensor index {index} exceeds max tensor index {len(self._specs)}")
        return self._specs[index]

    def _array(self, index: int) -> np.ndarray:
        spec = self._spec(index)
        if index in self._keys:
            return self._variables.get(self._keys[index], spec.zeros())
        if index in self._arrays:
            return self._arrays[index]
        if spec.data is not None:
            return spec.data
        if index in self._results or index in self.inputs:
            raise ValueError("Tensor data is null. Run allocate_tensors() first")
        raise ValueError(
            f"Tensor data is null: {index} is an inner tensor. Pass experimental_preserve_all_tensors=True"
        )

    def _load(self) -> None:
        """A size that differs from the file's becomes free, so that a program which keeps resizing loads only once."""
        given = {name: self._shapes[index] for index, name in self._input_names.items()}
        declared = {name: self._specs[index].free_shape for index, name in self._input_names.items()}
        if self._session is not None:
            declared = {info.name: info.shape or () for info in self._session.inputs}
        fits = all(_admits(declared[name], shape) for name, shape in given.items())
        if fits and self._session is not None:
            return
        shapes = {name: _widened(declared[name], shape) for name, shape in given.items()}
        self._session = ferrule.load(
            self._file.source,
            signature=self._signature,
            outputs=[self._names[index] for index in self._results] or None,
            shapes=None if fits else shapes,
            **self._loading,
        )

    def _find_shapes(self) -> None:
        """By a run that leaves the variables alone. Indices and sizes that are not set yet may fail it."""
        try:
            self._run()
        except (InputError, ModelError):
            dtypes = [self._specs[index].dtype for index in self.inputs]
            if all(dtype.kind == "f" or dtype.itemsize == 1 for dtype in dtypes):
                raise
            self._arrays |= {index: self._specs[index].zeros() for index in self._results}

    def _run(self) -> Mapping[str, np.ndarray]:
        """Gives the next values of the variables."""
        session = self._session
        assert session is not None
        first_values = session._face.state
        session._state = [self._variables.get(key, first) for key, first in first_values.items()]
        results = session.run({name: self._arrays[index] for index, name in self._input_names.items()})
        for index in self._results:
            result = results[self._names[index]]
            if index in self._viewed and index in self._arrays and self._arrays[index].shape == result.shape:
                self._arrays[index][...] = result
            else:
                self._arrays[index] = result
        return dict(zip(first_values, session._state))


def _admits(declared: Sequence[int | None], shape: Sequence[int]) -> bool:
    return len(declared) == len(shape) and all(old in (None, new) for old, new in zip(declared, shape))


def _widened(declared: Sequence[int | None], shape: Sequence[int]) -> tuple[int | None, ...]:
    if len(declared) != len(shape):
        return tuple(shape)
    return tuple(old if old == new else None for old, new in zip(declared, shape))
