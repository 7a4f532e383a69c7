"""The bounds on a model, which the settings give and the builder keeps."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """What a model may ask for before it is refused."""

    tensor_bytes: int = 16 * 2**30
    nodes: int = 1_000_000
    nesting: int = 64
    loop_trips: int = 1_000_000
    barriers: int = 2000


#: For a builder that only rearranges or evaluates a graph that was within its limits.
UNLIMITED = Limits(tensor_bytes=2**64, nodes=2**64)
