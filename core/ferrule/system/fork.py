"""What a forked child must renew, and the drivers that it must not use."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from types import MethodType

from ferrule.errors import DeviceError

_renewals: set[weakref.ref[Callable[[], None]]] = set()


def call_after_fork(renew: Callable[[], None]) -> None:
    """In each child, where the other threads and their hold on locks are gone. A method keeps no object alive."""
    refer = weakref.WeakMethod if isinstance(renew, MethodType) else weakref.ref
    _renewals.add(refer(renew, _renewals.discard))


def _renew_all() -> None:
    for reference in _renewals.copy():
        if renew := reference():
            renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)


class ForkGuard:
    """Drivers hang or abort in a process that was forked after they started, so this makes that an error.

    A backend keeps one for each driver, in a global.
    """

    def __init__(self, driver: str) -> None:
        self._driver = driver
        self._owner: int | None = None

    @property
    def inherited(self) -> bool:
        """Whether this process holds a copy of a driver that its parent started. It must then release nothing."""
        return self._owner is not None and self._owner != os.getpid()

    def check(self) -> None:
        """Call this before anything that reaches the driver."""
        if self.inherited:
            raise DeviceError(
                f"This process was forked after its parent used {self._driver}, and drivers do not survive a fork. "
                'Start workers with multiprocessing.get_context("spawn"), or use the cpu backend in them.'
            )

    def claim(self) -> None:
        """As `check`, and from now on the driver counts as started."""
        self.check()
        self._owner = os.getpid()
