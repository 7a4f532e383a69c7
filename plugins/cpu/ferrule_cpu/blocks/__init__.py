"""Products and gathers with weights that stay in a few bits, or in half precision."""

from ferrule_cpu.blocks import gather

__all__ = ["gather"]
