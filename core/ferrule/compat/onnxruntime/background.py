"""The few threads that `run_async` shares, so that a burst of calls makes a queue. They finish before Python exits."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def _pool_of(process_id: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="ferrule-run")


def submit(work: Callable[[], None]) -> None:
    def reporting() -> None:
        try:
            work()
        except Exception as error:  # the caller's callback raised, and nobody reads the future
            sys.excepthook(type(error), error, error.__traceback__)

    _pool_of(os.getpid()).submit(reporting)
