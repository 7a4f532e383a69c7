"""Measures one engine in a process that has done nothing else. It imports as little as a user's script would."""

from __future__ import annotations

import pickle
import sys
import time
from pathlib import Path


def peak_bytes() -> int:
    """Not `ru_maxrss`, which starts from the parent's size."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024


def main(job: Path, answer: Path) -> None:
    setup, inputs, more_runs, idle_seconds, cpuid_mask = pickle.loads(job.read_bytes())
    if cpuid_mask:
        import ctypes

        ctypes.CDLL(str(cpuid_mask))
    run = setup.load()
    outputs = run(inputs)
    first_result_at = time.monotonic()
    for _ in range(more_runs):
        run(inputs)
    busy = time.process_time()
    time.sleep(idle_seconds)
    idle = time.process_time() - busy
    answer.write_bytes(pickle.dumps((first_result_at, peak_bytes(), idle, outputs)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
