"""Drivers hang in a process that was forked after they started, so that is an error here."""

from __future__ import annotations

import os

from ferrule.plugin import DeviceError

_driver_started = False
_inherited = False


def _after_fork() -> None:
    global _inherited
    _inherited = _driver_started


os.register_at_fork(after_in_child=_after_fork)


def driver_started() -> None:
    global _driver_started
    _driver_started = True


def inherited() -> bool:
    """Whether this process holds a copy of a driver that its parent started."""
    return _inherited


def check() -> None:
    if _inherited:
        raise DeviceError(
            "This process was forked after its parent used OpenCL, and drivers do not survive a fork. "
            'Start workers with multiprocessing.get_context("spawn"), or use the cpu backend in them.'
        )
