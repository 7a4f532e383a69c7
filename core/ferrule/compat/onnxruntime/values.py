"""OrtValue and IOBinding, for host memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.compat.onnxruntime.errors import also
from ferrule.errors import ConfigError, InputError
from ferrule.readers.dtypes import narrow_dtype

if TYPE_CHECKING:
    from ferrule.compat.onnxruntime.session import InferenceSession

_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}
#: By ONNX's numbers.
ELEMENT_TYPES = {
    **dict(enumerate(["float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool"], 1)),
    **dict(enumerate(["float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"], 10)),
    **dict(enumerate(["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"], 17)),
}
_HOST_ONLY = "Only the CPU's memory can be bound here. For a device's, give pyopencl arrays to ferrule.load's session."


def tensor_type_name(dtype_name: str) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype_name, dtype_name.replace('_', ''))})"


def type_name(dtype: np.dtype) -> str:
    return tensor_type_name("object" if dtype.kind in "SU" else dtype.name)


def _misuse(message: str, theirs: type[Exception] = RuntimeError) -> Exception:
    return also(InputError(message), theirs)


def _require_host(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise also(ConfigError(_HOST_ONLY), RuntimeError)


def dtype_named(text: str) -> str:
    """numpy's name for what `type_name` gives."""
    return next((name for name in ELEMENT_TYPES.values() if tensor_type_name(name) == text), text)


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
        raise _misuse(f"Element type {element_type} cannot be bound here. Give a numpy type.")
    name = ELEMENT_TYPES[element_type]
    return narrow_dtype(name) if name.startswith(("bfloat", "float8")) else np.dtype(name)


def _array_at(address: int | None, element_type: Any, shape: Sequence[int] | None) -> np.ndarray:
    """The caller's memory, which the caller keeps alive."""
    if element_type is None or shape is None or any(size < 0 for size in shape):
        raise _misuse("A pointer needs an element_type and a shape with no free size.", ValueError)
    dtype, count = _dtype(element_type), math.prod(shape)
    if not count:
        return np.empty(shape, dtype)
    if not address or dtype.hasobject:
        raise _misuse("A pointer must not be null, nor point to strings.")
    memory = (ctypes.c_ubyte * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _from_dlpack(data: Any) -> np.ndarray:
    """From a tensor or its bare capsule. It can be written, since it may be bound as an output."""
    if isinstance(data, np.ndarray):
        return data
    if not hasattr(data, "__dlpack__"):
        capsule = data
        data = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))
    array = np.from_dlpack(data)
    if array.flags.writeable:
        return array
    # DLPack before 1.0 cannot say whether memory may be written, so numpy takes it that it may not.
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


class OrtValue:
    """A numpy array, which it shares with its maker, or the list or the dict that a run gave."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _require_host(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise _misuse(f"An OrtValue is made from a numpy array, not a {type(numpy_obj).__name__}.")
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> OrtValue:
        """The same bits as another type, such as bfloat16 from uint16."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize or dtype.hasobject or data.dtype.hasobject:
            raise _misuse(f"The bits of {data.dtype} cannot be read as {dtype}. Give numbers of the same width.")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> OrtValue:
        device = device_type if memory_info is None else memory_info.name
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        try:
            return cls(_from_dlpack(data))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            theirs = RuntimeError if hasattr(data, "__dlpack__") else TypeError
            raise _misuse(f"A {type(data).__name__} gives no DLPack tensor on the CPU: {error}", theirs) from error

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
        if self.is_tensor_sequence() and self._array:
            return f"seq({OrtValue(self._array[0]).data_type()})"
        return type_name(self._array.dtype)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, np_arr: np.ndarray | OrtValue) -> None:
        if not isinstance(np_arr, np.ndarray | OrtValue):
            raise _misuse(f"An OrtValue is updated from an array, not a {type(np_arr).__name__}.", TypeError)
        source, target = np.asarray(np_arr), self._array
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise _misuse(f"An OrtValue of {_in_words(target)} cannot be updated from {_in_words(source)}.")
        target[...] = source.reshape(target.shape)


def _in_words(array: np.ndarray) -> str:
    return f"{array.dtype} {list(array.shape)}"


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: Any = None) -> None:
    if len(src) != len(dst):
        raise _misuse(f"There are {len(src)} sources for {len(dst)} destinations.")
    for source, target in zip(src, dst):
        target.update_inplace(source)


class IOBinding:
    """Inputs and outputs that stay from one `run_with_iobinding` to the next."""

    def __init__(self, session: InferenceSession) -> None:
        self._input_names = [arg.name for arg in (*session.get_inputs(), *session.get_overridable_initializers())]
        self._inputs: dict[str, np.ndarray] = {}
        self._outputs: dict[str, np.ndarray | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        if name not in self._input_names:
            raise _misuse(f"The model has no input {name!r}. Its inputs are {self._input_names}.")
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
        self._outputs[name] = None if buffer_ptr is None else _array_at(buffer_ptr, element_type, shape)
        self._results[name] = OrtValue(self._outputs[name])

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name], self._results[name] = ortvalue.numpy(), ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Before a run, one that was bound with no memory has no value."""
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        if not all(value.has_value() for value in self.get_outputs()):
            raise _misuse("There are no outputs before run_with_iobinding.")
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Host memory is always up to date."""

    synchronize_outputs = synchronize_inputs

    def _receive(self, arrays: Sequence[np.ndarray]) -> None:
        """Take a run's results, in the order in which the outputs were bound."""
        for (name, target), array in zip(self._outputs.items(), arrays):
            if target is not None:
                if (target.dtype, target.shape) != (array.dtype, array.shape):
                    given, needed = _in_words(target), _in_words(array)
                    raise InputError(f"The value bound to {name!r} is {given}, but the output is {needed}.")
                target[...] = array
            self._results[name] = OrtValue(array if target is None else target)
