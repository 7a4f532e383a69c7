"""A progress bar for work that takes seconds."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def with_bar(items: Sequence[T], description: str) -> Iterable[T]:
    """It shows only on a terminal's standard error, and leaves nothing there."""
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, console=Console(stderr=True), transient=True, auto_refresh=False)
