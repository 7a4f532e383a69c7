"""How many threads this process should compute on."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path

# A thread's work is cut into about four tasks. A core with less than this share of the best one's capacity would not
# finish one of them before the best had finished all four.
_LEAST_SHARE = 0.25


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in the affinity mask, without the weakest, capped by the cgroup quota. `root` holds /sys."""
    if not hasattr(os, "sched_getaffinity"):
        return _allowed_on_windows() or _performance_cores_on_macos() or os.cpu_count() or 1
    count = len(_helpful_cores(os.sched_getaffinity(0), root))
    return max(1, min([count, *map(math.ceil, _quotas(root))]))


def _allowed_on_windows() -> int:
    """The mask covers one group of up to 64 cores, and a process's threads stay in their group before Windows 11."""
    if sys.platform != "win32":
        return 0
    import ctypes

    own, all_cores, this_process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
    ctypes.windll.kernel32.GetProcessAffinityMask(this_process, ctypes.byref(own), ctypes.byref(all_cores))
    return own.value.bit_count()


def _performance_cores_on_macos() -> int:
    """macOS gives no core's speed, so the pool could not keep the others from holding up a step."""
    if sys.platform != "darwin":
        return 0
    import ctypes

    count, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    answer = (ctypes.byref(count), ctypes.byref(size))
    ctypes.CDLL(None).sysctlbyname(b"hw.perflevel0.logicalcpu", *answer, None, ctypes.c_size_t(0))
    return count.value


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _helpful_cores(allowed: set[int], root: Path) -> set[int]:
    capacities = {}
    for core in allowed:
        text = _read(root / f"sys/devices/system/cpu/cpu{core}/cpu_capacity").strip()
        if not text.isdigit():
            return allowed
        capacities[core] = int(text)
    best = max(capacities.values())
    return {core for core, capacity in capacities.items() if capacity >= best * _LEAST_SHARE}


def _quotas(root: Path) -> list[float]:
    """The CPU quota, in cores, of this process's cgroup and of each one above it."""
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        inner = Path(group.lstrip("/"))
        for level in (inner, *inner.parents):
            if controllers:
                folder = root / "sys/fs/cgroup/cpu" / level
                fields = [_read(folder / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
            else:
                fields = _read(root / "sys/fs/cgroup" / level / "cpu.max").split()
            # No limit is spelled "max" or "-1".
            if len(fields) == 2 and all(field.isdigit() for field in fields):
                quotas.append(int(fields[0]) / int(fields[1]))
    return quotas
