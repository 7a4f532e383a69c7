"""Measuring in a process of its own."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from ferrule.errors import DeviceError

Result = TypeVar("Result")


def in_new_process(measure: Callable[..., Result], model: str, backend: list[str], *arguments: Any) -> Result:
    """Otherwise the first backend would pay for the imports, and the last for everyone's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(measure, model, backend, *arguments).result()
        except BrokenProcessPool:
            raise DeviceError(f"The process that timed {','.join(backend)} crashed or ran out of memory.") from None


def peak_bytes() -> int:
    if sys.platform == "win32":
        from ferrule.system.windows.processes import peak_working_set

        return peak_working_set()
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
