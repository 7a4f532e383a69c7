"""Weights that stay in a few bits, or in half precision: their packed form, and rows gathered from them."""

from ferrule_cpu.blocks import gather

__all__ = ["gather"]
