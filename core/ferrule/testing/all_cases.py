"""Every conformance case. Importing a module of cases is what adds them."""

from __future__ import annotations

from ferrule.testing import (  # noqa: F401
    block_cases,
    cache_cases,
    graph_cases,
    layer_cases,
    map_cases,
    movement_cases,
    narrow_cases,
    quantized_cases,
    special_cases,
)
from ferrule.testing.case import CASES

__all__ = ["CASES"]
