"""Lowerings for quantised tensors. Importing a module registers its rules."""

from ferrule_cpu.integer import elementwise, layers, pooling  # noqa: F401
