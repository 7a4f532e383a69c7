"""What stands in for a numpy array in a run: one on a device, or one whose contents are not known yet."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.frozen import frozen
from ferrule.plugin.contract import Device


class NeedsData(Exception):
    """A plan cannot be made from shapes alone."""


@frozen
class Unknown:
    dtype: np.dtype
    shape: tuple[int, ...]


@dataclass(eq=False, repr=False)
class OnDevice:
    """The caller's object, with the device that accepted it."""

    dtype: np.dtype
    shape: tuple[int, ...]
    handle: Any
    device: Device


class Held(OnDevice):
    """A cache that a device keeps between runs. The device gets it only to write it in place."""


def on_host(array: Any) -> np.ndarray:
    if isinstance(array, Unknown):
        raise NeedsData
    if isinstance(array, OnDevice):
        if type(array) is Held and isinstance(array.handle, np.ndarray):
            return array.handle
        copy = np.empty(array.shape, array.dtype)
        array.device.download(array.handle, copy)
        return copy
    return array


def for_kernels(array: np.ndarray) -> np.ndarray:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy(order="C")
