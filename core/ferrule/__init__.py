"""Ferrule."""
