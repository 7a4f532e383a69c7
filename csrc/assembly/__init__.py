"""Writes the innermost loops for aarch64. The build runs `python -m assembly FILE.S` in csrc.

Compilers move loads next to their uses, which stops an in-order core, and spill sums when registers are this full.
Each routine takes one struct of csrc/kernels/arm/jobs.h, which says what it computes.
"""
