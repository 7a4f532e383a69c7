"""Figures for Arm processors from a machine that has none: modelled cycles, and counted instructions."""
