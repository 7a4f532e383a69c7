"""The processor as a device: a kernel library, a thread pool, packed weights and an arena for each run in progress."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from ferrule.plugin import Device, DeviceInfo, Graph, Node, Symbols, decline_each
from ferrule_cpu.listing import Listing
from ferrule_cpu.memory import Arenas, PackedWeights
from ferrule_cpu.native import enum, supports
from ferrule_cpu.processor import Processor
from ferrule_cpu.program import CpuProgram, CpuRange

#: Beside the instruction set, these decide which kernels a program uses.
_FEATURES = ("adders", "amx_tiles", "avx512vnni", "avxvnni", "dotprod", "i8mm")


class CpuDevice(Device):
    """The lowerings are imported when a graph first needs them, so that a warm start does without."""

    has_lanes = True
    takes_sizes = True
    takes_narrow_constants = True
    keeps_state = True

    def __init__(self, threads: int, memory: str = "normal", power: str = "normal", precision: str = "fp32") -> None:
        self.processor = Processor(threads, power, precision)
        self.kernels = kernels = self.processor.kernels
        self.info = DeviceInfo(f"{_machine()} ({kernels.isa})", "cpu")
        self.memory = memory
        self.weights = PackedWeights()
        self.arenas = Arenas()
        arithmetic = (self.processor.precision, self.processor.has_bfloat_tiles)
        machine = (self.info.name, kernels.cache_bytes, *arithmetic, *filter(supports, _FEATURES))
        self.saved_format = " ".join(map(str, (enum("FINGERPRINT"), *machine, self.processor.shares, memory)))

    def declines(self, graph: Graph) -> Mapping[int, str]:
        from ferrule_cpu.lowering import missing_kernel

        return decline_each(graph, missing_kernel)

    def precision(self, node: Node) -> str:
        if self.processor.precision == "fp32":
            return "fp32"
        from ferrule_cpu.float32.narrowed import gains_by_narrowing

        return self.processor.precision if gains_by_narrowing(node, self.kernels) else "fp32"

    def compile(self, graph: Graph) -> CpuProgram:
        return _only_program(self.compile_range(graph, Symbols()))

    def compile_range(self, graph: Graph, symbols: Symbols) -> CpuRange:
        from ferrule_cpu.lowering import lower_graph

        return self._load(lower_graph(graph, symbols, self.processor, self.weights, self.memory))

    def restore(self, saved: Any) -> CpuProgram | CpuRange:
        listing, is_range = saved
        listing.check(self.kernels)
        self.weights.adopt(listing.forms)
        loaded = self._load(listing)
        return loaded if is_range else _only_program(loaded)

    def _load(self, listing: Listing) -> CpuRange:
        return CpuRange(listing, self.processor, self.arenas)

    def allow_threads(self, total: int) -> None:
        self.processor.use_pools(total // self.processor.threads)

    def stats(self) -> Mapping[str, int]:
        return {"memory_bytes": self.weights.nbytes + self.arenas.nbytes}

    def close(self) -> None:
        self.processor.close()
        self.arenas.release()
        self.weights = PackedWeights()


def _machine() -> str:
    # On Windows `platform.machine` starts another program.
    return os.environ.get("PROCESSOR_ARCHITECTURE", "") if sys.platform == "win32" else os.uname().machine


def _only_program(loaded: CpuRange) -> CpuProgram:
    program = loaded.bind(())
    assert program, "a graph with no free sizes has no guard to fail"
    return program
