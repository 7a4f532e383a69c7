"""The kernels and the threads that run them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule_cpu import cores
from ferrule_cpu.native import Kernels, best_kernels, ffi, runtime, supports

#: How long an idle worker waits for the next step before it sleeps, by the `power` setting.
SPIN_MICROSECONDS = {"low": 0, "normal": 500, "high": 20_000}
#: See `struct sharing`.
SHARING = {"task_work": 16384, "piece_work": 65536, "round_work": 2**28}


def _with_addresses(item: Any) -> Any:
    if isinstance(item, dict):
        return {name: _with_addresses(member) for name, member in item.items()}
    return ffi.cast("void *", item.__array_interface__["data"][0]) if isinstance(item, np.ndarray) else item


def _has_arithmetic(kernels: Kernels, precision: str) -> bool:
    if precision == "bf16":
        return supports("avx512bf16" if kernels.has("pack_bfloats") else "bfmmla")
    return precision == "fp16" and supports("asimdhp")


class Processor:
    def __init__(self, threads: int, power: str, precision: str = "fp32") -> None:
        self.kernels = best_kernels()
        #: That of products: as asked, if this processor has such arithmetic.
        self.precision = precision if _has_arithmetic(self.kernels, precision) else "fp32"
        self.has_bfloat_tiles = self.precision == "bf16" and supports("amx_bf16") and supports("amx")
        self.threads = threads
        speeds = cores.capacities() if threads > 1 else {}
        #: The threads that steps are cut up for. A fast core counts as several slow ones.
        self.shares = cores.count_shares(threads, speeds)
        self._speeds = [speeds.get(core, 0) for core in range(max(speeds, default=0) + 1)]
        self.sharing = ffi.new("struct sharing *", {"threads": self.shares, **SHARING})
        self._spin = SPIN_MICROSECONDS[power]
        self._opened: list[Any] = []
        self.use_pools(1)

    def use_pools(self, count: int) -> None:
        """Each keeps `threads` threads busy. One that goes out of use stays open, since a run may be on it."""
        while len(self._opened) < count:
            pool = runtime().ferrule_pool_open(self.threads, self._spin)
            if not pool:
                raise MemoryError(f"No memory for a pool of {self.threads} threads.")
            if self.shares > self.threads:
                runtime().ferrule_pool_weigh(pool, self._speeds, len(self._speeds))
            self._opened.append(ffi.gc(pool, runtime().ferrule_pool_close))
        self.pools = self._opened[:count]

    def _arguments(self, kernel: str, members: dict[str, Any]) -> Any:
        return ffi.new(f"{self.kernels.struct_of(kernel)} *", _with_addresses(members))

    def call(self, kernel: str, **members: Any) -> None:
        """Run a kernel now. An array stands for the address of its first element."""
        arguments = self._arguments(kernel, members)
        runtime().ferrule_call(self.pools[0], self.kernels[kernel], arguments, self.sharing)

    def scratch_bytes(self, kernel: str, **members: Any) -> int:
        """What a step with these sizes would need on each thread."""
        schedule = ffi.new("struct schedule *")
        self.kernels[kernel].schedule(self._arguments(kernel, members), self.sharing, schedule)
        return int(schedule.scratch)

    def close(self) -> None:
        for pool in self._opened:
            ffi.release(pool)
