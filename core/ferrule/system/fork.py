"""Drivers hang or abort in a process that was forked after they started, so that is made an error."""

from __future__ import annotations

import os

from ferrule.errors import DeviceError


class ForkGuard:
    """Knows which process started a driver. A backend keeps one for each, in a global."""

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
