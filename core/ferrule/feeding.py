"""Checks what a caller passes to a run, and turns it into arrays that backends can trust."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.errors import InputError
from ferrule.graph.dtypes import is_float
from ferrule.records import TensorInfo
from ferrule.runtime.arrays import OnDevice, for_kernels, on_host
from ferrule.runtime.devices import Devices


def describe(info: TensorInfo) -> str:
    sizes = ["..."] if info.shape is None else ["?" if size is None else repr(size) for size in info.shape]
    return f"{info.name!r} ({info.dtype} [{', '.join(sizes)}])"


def check_names(given: Collection[Any], inputs: Sequence[TensorInfo]) -> None:
    names = [info.name for info in inputs]
    problems = [f"there is no input {name!r}" for name in given if name not in names]
    problems += [f"input {name!r} is missing" for name in names if name not in given]
    if problems:
        raise InputError(f"Wrong inputs: {'; '.join(problems)}. The model takes {', '.join(map(describe, inputs))}")


def check_shape(info: TensorInfo, shape: tuple[int, ...]) -> None:
    if info.shape is None or shape == info.shape:
        return
    if len(shape) != len(info.shape):
        raise InputError(f"Input {describe(info)} has rank {len(info.shape)}, but got rank {len(shape)}: shape {shape}")
    for axis, (expected, size) in enumerate(zip(info.shape, shape)):
        if isinstance(expected, int) and expected != size:
            raise InputError(
                f"Input {describe(info)} has size {expected} on axis {axis}, but got {size}: shape {shape}"
            )


def _on_device(given: Any, info: TensorInfo, devices: Devices) -> OnDevice | None:
    for device in devices.opened.values():
        if found := device.describe(given, info):
            return OnDevice(np.dtype(found[0]), tuple(found[1]), given, device)
    return None


def _from_python(given: Any, dtype: np.dtype) -> np.ndarray:
    """Python's numbers have no width, so they take the input's, unless that would change a whole number."""
    array = np.asarray(given)
    if array.dtype.kind not in "biuf" or dtype.hasobject:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    return converted if is_float(dtype) or np.array_equal(converted, array) else array


def _to_numpy(given: Any, info: TensorInfo) -> np.ndarray:
    try:
        if isinstance(given, np.ndarray | np.generic):
            return np.asarray(given)
        if isinstance(given, list | tuple | int | float):
            return _from_python(given, info.dtype)
        if type(given).__module__.startswith("pyopencl"):
            raise TypeError("it is on an OpenCL device, and the session is not on the opencl backend")
        return np.from_dlpack(given) if hasattr(given, "__dlpack__") else np.asarray(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"Input {describe(info)} got a {type(given).__name__} that is not a host array: {error}"
        ) from error


def checked_input(given: Any, info: TensorInfo, devices: Devices) -> Any:
    array: Any = given
    if type(given) is not np.ndarray:
        array = _on_device(given, info, devices) or _to_numpy(given, info)
    if array.dtype != info.dtype:
        is_text = info.dtype.hasobject and array.dtype.kind in "UST"
        if isinstance(array, OnDevice) or not (is_text or array.dtype == info.dtype.newbyteorder()):
            got = array.dtype if not array.dtype.hasobject or array is given else f"a {type(given).__name__}"
            raise InputError(f"Input {describe(info)} must be {info.dtype}, but got {got}. Convert it with astype()")
        array = array.astype(info.dtype)
    check_shape(info, array.shape)
    return array if type(array) is OnDevice else for_kernels(array)


def checked_targets(out: Any, outputs: Sequence[TensorInfo], devices: Devices) -> dict[int, Any]:
    """The arrays to fill, by the position of their output."""
    positions = {info.name: position for position, info in enumerate(outputs)}
    if not isinstance(out, Mapping):
        raise InputError(f"`out` maps output names to arrays, but got a {type(out).__name__}")
    targets = {}
    for name, given in out.items():
        if name not in positions:
            raise InputError(f"There is no output {name!r}. The session gives {', '.join(map(describe, outputs))}")
        target = given if isinstance(given, np.ndarray) else _on_device(given, outputs[positions[name]], devices)
        if target is None:
            raise InputError(f"out[{name!r}] must be a numpy array or live on the session's device, not {type(given)}")
        if isinstance(target, np.ndarray) and not target.flags.writeable:
            raise InputError(f"out[{name!r}] is read-only. Pass a writeable array")
        targets[positions[name]] = target
    return targets


def directly_writable(targets: Mapping[int, Any], inputs: Sequence[Any]) -> dict[int, Any]:
    """The targets that a backend can write itself. The others are filled from a copy."""

    def is_direct(position: int, target: Any) -> bool:
        if isinstance(target, OnDevice):
            return True
        others = [*inputs, *(other for at, other in targets.items() if at != position)]
        overlaps = any(isinstance(other, np.ndarray) and np.may_share_memory(target, other) for other in others)
        return type(target) is np.ndarray and target.flags.c_contiguous and target.flags.aligned and not overlaps

    return {position: target for position, target in targets.items() if is_direct(position, target)}


def fill(targets: Mapping[int, Any], results: list[Any], outputs: Sequence[TensorInfo]) -> None:
    """Put the caller's own objects in `results`, filled."""
    for position, target in targets.items():
        result = results[position]
        if (target.dtype, target.shape) != (result.dtype, result.shape):
            raise InputError(
                f"out[{outputs[position].name!r}] must be {result.dtype} of shape {result.shape}, "
                f"but got {target.dtype} of shape {target.shape}"
            )
    for position, result in enumerate(results):
        target = targets.get(position)
        if target is None:
            results[position] = on_host(result)
            continue
        if isinstance(target, OnDevice) and result is not target:
            target.device.upload(on_host(result), target.handle)
        elif result is not target:
            np.copyto(target, on_host(result))
        results[position] = target.handle if isinstance(target, OnDevice) else target
