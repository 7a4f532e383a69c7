"""The `out` of a run: checks the caller's arrays, finds those that a backend may write itself, and fills the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.compiler.arrays import OnDevice, on_host
from ferrule.errors import InputError
from ferrule.records import TensorInfo
from ferrule.registry.devices import Devices
from ferrule.runtime.feeding import describe, on_device


def checked_targets(out: Any, outputs: Sequence[TensorInfo], devices: Devices) -> dict[int, Any]:
    """The arrays to fill, by the position of their output."""
    positions = {info.name: position for position, info in enumerate(outputs)}
    if not isinstance(out, Mapping):
        raise InputError(f"`out` maps output names to arrays, but got a {type(out).__name__}")
    targets = {}
    for name, given in out.items():
        if name not in positions:
            raise InputError(f"There is no output {name!r}. The session gives {', '.join(map(describe, outputs))}")
        target = given if isinstance(given, np.ndarray) else on_device(given, outputs[positions[name]], devices)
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
