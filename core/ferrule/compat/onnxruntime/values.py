"""OrtValue and IOBinding, for host memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.errors import ConfigError, InputError
from ferrule.readers.dtypes import narrow_dtype

if TYPE_CHECKING:
    from ferrule.compat.onnxruntime.session import InferenceSession

_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}
#: By ONNX's numbers.
ELEMENT_TYPES = {
    **dict(enumerate(["float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool"], 1)),
    **dict(enumerate(["float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"], 10)),
}
_HOST_ONLY = "Only the CPU's memory can be bound here. For a device's, give pyopencl arrays to ferrule.load's session."


def type_name(dtype: np.dtype) -> str:
    return f"tensor({'string' if dtype.kind in 'SU' else _TYPE_NAMES.get(dtype.name, dtype.name)})"


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise ConfigError(_HOST_ONLY)


def dtype_named(text: str) -> str:
    """numpy's name for what `type_name` gives."""
    name = text.removeprefix("tensor(").removesuffix(")")
    return next((ours for ours, theirs in _TYPE_NAMES.items() if theirs == name), name)


def element_type_of(name: str) -> int:
    for number, known in ELEMENT_TYPES.items():
        if known == name:
            return number
    raise ValueError(f"ONNX has no type {name} that can be bound here")


def _dtype(element_type: Any) -> np.dtype:
    """From one of numpy's types, or ONNX's number for one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in ELEMENT_TYPES:
        raise InputError(f"Element type {element_type} cannot be bound here. Give a numpy type.")
    name = ELEMENT_TYPES[element_type]
    return narrow_dtype(name) if name == "bfloat16" else np.dtype(name)


def _array_at(address: int | None, element_type: Any, shape: Sequence[int] | None) -> np.ndarray:
    """The caller's memory, which the caller keeps alive."""
    if element_type is None or shape is None or any(size < 0 for size in shape):
        raise InputError("A pointer needs an element_type and a shape with no free size.")
    dtype, count = _dtype(element_type), math.prod(shape)
    if not count:
        return np.empty(shape, dtype)
    if not address or dtype.hasobject:
        raise InputError("A pointer must not be null, nor point to strings.")
    memory = (ctypes.c_ubyte * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """A numpy array, which it shares with its maker."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _require_host(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        try:
            return cls(np.from_dlpack(data))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise InputError(f"A {type(data).__name__} gives no DLPack tensor on the CPU: {error}") from error

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def data_ptr(self) -> int:
        """Whoever reads there expects the elements in order, so an array with gaps gives way to a copy."""
        if not self._array.flags.c_contiguous:
            self._array = self._array.copy()
        return self._array.ctypes.data

    def element_type(self) -> int:
        return element_type_of(dtype_named(self.data_type()))

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return self._array is not None

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._array, list)

    def numpy(self) -> np.ndarray:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, np_arr: np.ndarray | OrtValue) -> None:
        np.copyto(self._array, np.asarray(np_arr).reshape(self._array.shape), casting="no")


class IOBinding:
    """Inputs and outputs that stay from one `run_with_iobinding` to the next."""

    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, np.ndarray] = {}
        self._outputs: dict[str, np.ndarray | None] = {}
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_host(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        self._outputs[name] = _array_at(buffer_ptr, element_type, shape) if buffer_ptr else None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        if self._results is None:
            raise InputError("There are no outputs before run_with_iobinding.")
        return self._results

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """Host memory is always up to date."""

    synchronize_outputs = synchronize_inputs

    def _receive(self, arrays: Sequence[np.ndarray]) -> None:
        """Take a run's results, in the order in which the outputs were bound."""
        results = []
        for (name, target), array in zip(self._outputs.items(), arrays):
            if target is not None:
                if (target.dtype, target.shape) != (array.dtype, array.shape):
                    given, needed = (f"{one.dtype} {list(one.shape)}" for one in (target, array))
                    raise InputError(f"The value bound to {name!r} is {given}, but the output is {needed}.")
                target[...] = array
            results.append(OrtValue(array if target is None else target))
        self._results = results
