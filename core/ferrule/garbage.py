"""Keeps Python's collector of cycles from going through all that an import or a compilation makes, again and again."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

#: New objects between two collections. Python's own is 700, or 2,000 since 3.13.
_RARELY = 200_003


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """For work that makes many objects and keeps most. A threshold that the program sets meanwhile is kept."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _RARELY:
        yield
        return
    try:
        gc.set_threshold(_RARELY)
        yield
    finally:
        if gc.get_threshold()[0] == _RARELY:
            gc.set_threshold(usual)
