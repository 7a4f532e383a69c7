"""Every object other than a numpy array that a run of this backend takes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.plugin import InputError, TensorInfo
from ferrule_opencl.driver.binding import fork_guard

if TYPE_CHECKING:
    from ferrule_opencl.interop.exchange import Exchange


def is_from(package: str, given: Any) -> bool:
    """Told by name, so that a session with neither pyopencl nor textures imports nothing for them."""
    return any(base.__module__.partition(".")[0] == package for base in type(given).__mro__)


class DeviceObjects:
    """`exchange` is None unless the session is in the caller's context."""

    def __init__(self, exchange: Exchange | None) -> None:
        self.exchange = exchange

    def describe(self, given: Any, declared: TensorInfo) -> tuple[np.dtype, tuple[int, ...]] | None:
        fork_guard.check()
        if self.exchange and self.exchange.known.get(given):
            return given.dtype, given.shape
        if is_from("ferrule_opencl", given):
            from ferrule_opencl.interop import texture

            found = texture.describe(given, declared)
            if self.exchange is None:
                given.shared, given.reason = False, 'the session was given no context or queue in config["opencl"]'
            else:
                self.exchange.can_share(given)
            return found
        if not is_from("pyopencl", given):
            return None
        if self.exchange is None:
            raise InputError(
                f"The device memory given for {declared.name!r} belongs to another OpenCL context than the session's. "
                'Load the model in yours: config={"opencl": {"queue": queue}}'
            )
        return self.exchange.describe(given, declared)

    def note_as_output(self, given: Any) -> None:
        """A texture that the driver shares only for reading goes by the host after all."""
        if getattr(given, "shared", None) and given._why_unwritable:
            given.shared, given.reason = False, given._why_unwritable

    def goes_by_host(self, given: Any) -> bool:
        """Whether it is a texture that the driver does not share."""
        return getattr(given, "shared", None) is False

    def copy_with_host(self, given: Any, array: np.ndarray, inward: bool) -> None:
        """`inward` fills the array."""
        if not inward:
            self.note_as_output(given)
        if self.exchange is not None and not self.goes_by_host(given):
            return self.exchange.copy_with_host(given, array, inward)
        from ferrule_opencl.interop import texture

        if inward:
            texture.read(given, array)
        else:
            texture.write(array, given)
