"""What has been found out about the caller's device arrays. Asking again would take a fifth of a small model's run."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, NamedTuple

import pyopencl
import pyopencl.array

from ferrule_opencl.driver.binding import Handle
from ferrule_opencl.interop import checks
from ferrule_opencl.interop.borrowed import handle_of


class KnownArray(NamedTuple):
    """It passed the checks while it had this `memory`, at this place in it."""

    array: weakref.ref[Any]
    memory: Any
    place: tuple[Any, ...]
    is_valid: ctypes.c_uint8
    #: See `buffer_in_place`.
    as_input: Handle | None
    as_output: Handle | None


class KnownArrays:
    def __init__(self) -> None:
        self._by_id: dict[int, KnownArray] = {}

    def get(self, given: Any) -> KnownArray | None:
        known = self._by_id.get(id(given))
        if known and given.base_data is known.memory and known.is_valid.value and _place_of(given) == known.place:
            return known
        return None

    def add(self, given: Any) -> None:
        """An object that has just passed the checks. It is forgotten when the caller lets it go."""
        flag = checks.validity_flag(given.base_data) if isinstance(given, pyopencl.array.Array) else None
        if flag is not None:
            by_id, key = self._by_id, id(given)
            array = weakref.ref(given, lambda _: by_id.pop(key, None))
            handles = (buffer_in_place(given, inward) for inward in (True, False))
            by_id[key] = KnownArray(array, given.base_data, _place_of(given), flag, *handles)


def _place_of(array: Any) -> tuple[Any, ...]:
    return array.offset, array.dtype, array.shape, array.strides


def buffer_in_place(given: Any, inward: bool) -> Handle | None:
    """Its buffer, if kernels can take that: they need it aligned, and may read an output as well as write it."""
    if isinstance(given, pyopencl.array.Array):
        given = None if given.offset else given.base_data
    if not isinstance(given, pyopencl.MemoryObjectHolder) or isinstance(given, pyopencl.Image):
        return None
    flags = pyopencl.mem_flags
    unsuited = flags.USE_HOST_PTR | flags.WRITE_ONLY | (0 if inward else flags.READ_ONLY)
    if given.flags & unsuited:
        return None
    # A sub-buffer may overlap another of the run's.
    return None if given.get_info(pyopencl.mem_info.ASSOCIATED_MEMOBJECT) else handle_of(given)
