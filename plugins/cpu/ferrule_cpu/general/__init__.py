"""Lowerings for every kind and dtype that has no tuned kernel. Importing a module registers its rules."""

from ferrule_cpu.general import (  # noqa: F401
    casts,
    copies,
    elementwise,
    forest,
    fourier,
    indexing,
    pooling,
    products,
    reductions,
    resizing,
    vision,
)
