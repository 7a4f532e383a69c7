"""Turns a shared library that implements ferrule.h into a backend."""

import os


def get_include() -> str:
    """The folder of ferrule.h."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
