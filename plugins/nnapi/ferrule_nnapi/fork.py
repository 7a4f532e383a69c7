"""A forked child shares its parent's buffers, and Android aborts one that uses the parent's link to the drivers."""

from __future__ import annotations

import os

from ferrule.plugin import DeviceError

_user: int | None = None


def inherited() -> bool:
    """Whether this process was forked from one that had used NNAPI."""
    return _user not in (None, os.getpid())


def check() -> None:
    """Call this before anything that reaches the runtime."""
    global _user
    if inherited():
        raise DeviceError(
            "NNAPI cannot be used in a process that was forked after its parent used it. "
            "Start the process with multiprocessing's 'spawn' method."
        )
    _user = os.getpid()
