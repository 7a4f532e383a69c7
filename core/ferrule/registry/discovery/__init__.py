"""Finds the installed backends, gives them their settings and opens them."""

from ferrule.registry.discovery.finding import all_backends
from ferrule.registry.discovery.opening import backends, describe_backends, open_backend, open_preferred
from ferrule.registry.discovery.sections import given_objects, with_all_sections, with_sections

__all__ = [
    "all_backends",
    "backends",
    "describe_backends",
    "given_objects",
    "open_backend",
    "open_preferred",
    "with_all_sections",
    "with_sections",
]
