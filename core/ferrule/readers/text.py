"""The one way in which a model's bytes become text."""

from __future__ import annotations


def text_of(raw: bytes) -> str:
    """UTF-8. Any other byte becomes a lone surrogate, as in a file's name, so strings that differ stay different."""
    return raw.decode("utf-8", "surrogateescape")
