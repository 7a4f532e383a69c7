"""Checks what a caller passes to a run, and turns it into arrays that backends can trust."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ferrule.compiler.arrays import OnDevice, for_kernels
from ferrule.errors import InputError
from ferrule.first_party import FIRST_PARTY
from ferrule.graph.dtypes import is_float
from ferrule.records import Quantization, TensorInfo
from ferrule.registry.devices import Devices


@dataclass(eq=False, repr=False)
class Face:
    """What a run needs to know of a model. The fields are those of `readers.model.Model`."""

    inputs: list[TensorInfo]
    accepted_inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    boxed: frozenset[str]
    state: dict[str, np.ndarray]
    draws_random: bool
    defaults: tuple[TensorInfo, ...] = field(default=(), kw_only=True)
    is_annotated: bool = field(default=False, kw_only=True)


def describe(info: TensorInfo) -> str:
    sizes = ["..."] if info.shape is None else ["?" if size is None else repr(size) for size in info.shape]
    return f"{info.name!r} ({info.dtype} [{', '.join(sizes)}])"


def is_fixed(info: TensorInfo) -> bool:
    return info.shape is not None and all(isinstance(size, int) for size in info.shape)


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
                f"Input {describe(info)} has size {expected} on axis {axis}, but got {size}: shape {shape}. "
                "If the model fits other sizes, declare them with `shapes=` when you load it"
            )


def on_device(given: Any, info: TensorInfo, devices: Devices) -> OnDevice | None:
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
        for backend, facts in FIRST_PARTY.items():
            if facts.arrays == type(given).__module__.partition(".")[0]:
                raise TypeError(f"it is on a device, and the session is not on the {backend} backend")
        return np.from_dlpack(given) if hasattr(given, "__dlpack__") else np.asarray(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"Input {describe(info)} got a {type(given).__name__} that is not a host array: {error}"
        ) from error


def _quantising_advice(info: TensorInfo, steps: Quantization) -> str:
    limits = np.iinfo(info.dtype)
    if steps.axis is None:
        rounded, source = f"np.round(x / {steps.scale:.9g}) + {steps.zero_point}", "Its"
    else:
        rounded, source = "np.round(x / scale) + zero_point", f"Along axis {steps.axis}, its"
    return (
        f"The input is quantised, so a plain cast would ruin it. {source} `quantization` turns real values x into "
        f"np.{info.dtype}(np.clip({rounded}, {limits.min}, {limits.max}))"
    )


def _mistake(given: Any, dtype: np.dtype, info: TensorInfo) -> str:
    if isinstance(given, str | os.PathLike):
        return f"a {type(given).__name__}. If it names a file, read that into an array first"
    if dtype.hasobject and not isinstance(given, np.ndarray):
        return f"a {type(given).__name__}. Pass an array"
    if info.quantization and info.dtype.kind in "iu":
        return f"{dtype}. {_quantising_advice(info, info.quantization)}"
    return f"{dtype}. Convert it with astype()"


def checked_input(given: Any, info: TensorInfo, devices: Devices) -> Any:
    array: Any = given
    if type(given) is not np.ndarray:
        array = on_device(given, info, devices) or _to_numpy(given, info)
    if array.dtype != info.dtype:
        is_text = info.dtype.hasobject and array.dtype.kind in "UST"
        if isinstance(array, OnDevice) or not (is_text or array.dtype == info.dtype.newbyteorder()):
            mistake = _mistake(given, array.dtype, info)
            raise InputError(f"Input {describe(info)} must be {info.dtype}, but got {mistake}")
        array = array.astype(info.dtype)
    check_shape(info, array.shape)
    return array if type(array) is OnDevice else for_kernels(array)


def _boxed(given: Any) -> np.ndarray:
    from ferrule.ops import box  # a warm start does without the op library

    return box(given)


def checked_inputs(inputs: Any, model: Face, devices: Devices) -> list[Any]:
    """An array for each of the model's inputs, from a dict of them or from the only one."""
    if type(inputs) is not dict and not isinstance(inputs, Mapping):
        if len(model.inputs) != 1:
            taken = ", ".join(map(describe, model.inputs)) or "no inputs"
            raise InputError(f"Pass a dict of arrays by name, not a {type(inputs).__name__}: the model takes {taken}")
        inputs = {model.inputs[0].name: inputs}
    if len(inputs) != len(model.inputs):
        check_names(inputs, model.inputs)
    arrays = []
    for info in model.accepted_inputs:
        if info.name not in inputs:
            check_names(inputs, model.inputs)
        given = inputs[info.name]
        arrays.append(_boxed(given) if info.name in model.boxed else checked_input(given, info, devices))
    return arrays


def zeros_for(shapes: Mapping[str, Sequence[int]] | None, model: Face) -> list[np.ndarray]:
    """Inputs of the given shapes that take no memory, for a plan that no run has made."""
    if not isinstance(shapes, Mapping | None):
        raise InputError(f"`shapes` maps input names to shapes, but got a {type(shapes).__name__}")
    given: dict[str, Any] = {**{info.name: info.shape for info in model.inputs if is_fixed(info)}, **(shapes or {})}
    inputs = model.accepted_inputs
    for info in inputs:
        if info.name not in given:
            raise InputError(f"Input {describe(info)} has free dimensions. Give its shape, or run first")
    check_names(given, inputs)
    arrays = []
    for info in inputs:
        try:
            arrays.append(np.broadcast_to(np.zeros((), info.dtype), given[info.name]))
        except (TypeError, ValueError):
            raise InputError(f"{given[info.name]!r} is not a shape for input {info.name!r}") from None
        check_shape(info, arrays[-1].shape)
    return arrays
