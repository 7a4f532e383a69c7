"""Tuned float32 kernels, and the fusions between them."""
