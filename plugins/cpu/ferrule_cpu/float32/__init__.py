"""Tuned float32 kernels, and the fusions between them."""

from ferrule_cpu.float32 import caches, fusion, rows

__all__ = ["caches", "fusion", "rows"]
