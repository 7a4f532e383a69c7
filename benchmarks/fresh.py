"""A user's script: it imports one engine, loads a model, gets a result and ends. It imports nothing else of weight."""

from __future__ import annotations

import atexit
import pickle
import sys
import time


def memory_bytes(field: str = "VmHWM") -> int:
    """The peak, or with "VmRSS" the present size. Not `ru_maxrss`, which starts from the parent's size."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024


def _answer(file: str, found: dict) -> None:
    with open(file, "wb") as answer:
        pickle.dump({**found, "peak_bytes": memory_bytes()}, answer)


if __name__ == "__main__":
    found: dict = {}
    # Registered first, it runs last, so the peak includes whatever an engine does at exit.
    atexit.register(_answer, sys.argv[2], found)
    with open(sys.argv[1], "rb") as job:
        setup, inputs, more_runs, idle_seconds, cpuid_mask = pickle.load(job)
    if cpuid_mask:
        import ctypes

        ctypes.CDLL(str(cpuid_mask))
    run = setup.load()
    found["outputs"] = run(inputs)
    found["first_result_at"] = time.monotonic()
    for _ in range(more_runs):
        run(inputs)
    busy = time.process_time()
    time.sleep(idle_seconds)
    found["idle_cpu_seconds"] = time.process_time() - busy
