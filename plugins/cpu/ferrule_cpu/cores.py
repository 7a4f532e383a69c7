"""How work is cut up for cores of unequal speed, such as big.LITTLE's. csrc/runtime/pool.c hands it out."""

from __future__ import annotations

import os

_CAPACITY = "/sys/devices/system/cpu/cpu{}/cpu_capacity"
#: A core with this much of another's capacity is its equal, here and in the pool.
_NEARLY = 3 / 4
_MOST_SHARES_EACH = 4


def capacities() -> dict[int, int]:
    """The speed that Linux gives each core on which this process may run. Empty where it does not say."""
    if not hasattr(os, "sched_getaffinity"):
        return {}
    found = {}
    for core in os.sched_getaffinity(0):
        try:
            with open(_CAPACITY.format(core), "rb", buffering=0) as file:
                found[core] = max(1, int(file.read(16)))
        except (OSError, ValueError):
            return {}
    return found


def count_shares(threads: int, speeds: dict[int, int]) -> int:
    """Into how many equal shares to cut a step, so that the slowest of the best `threads` cores has time for one."""
    team = sorted(speeds.values(), reverse=True)[:threads]
    if not team or team[-1] >= team[0] * _NEARLY:
        return threads
    return max(threads, min(round(sum(team) / team[-1]), _MOST_SHARES_EACH * threads))
