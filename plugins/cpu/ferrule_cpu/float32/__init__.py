"""Tuned float32 kernels, and the fusions between them."""

from ferrule_cpu.float32 import caches, fusion, recurrent, rows

__all__ = ["caches", "fusion", "recurrent", "rows"]
