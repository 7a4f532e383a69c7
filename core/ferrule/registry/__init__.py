"""Finds backends and opens their devices."""
