"""Weighs a kernel's cycles by its work.

Mesa counts each instruction once, so a kernel that does little at a time looks cheap. On the Mali-G610 it counts a
cycle for each load or store, and those bound these kernels. So the further trips of a loop add one for each of theirs.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

_LOOP = re.compile(r"for \(int \w+ = (.+); \w+ < (\w+); \w+ \+= (\d+)\) \{")
_ACCESS = re.compile(r"\*\(__global|\bvloada?_half|\bvstorea?_half|\b(?:read|write)_image|\bshared\d+\[")


@dataclass
class _SourceLoop:
    trips: float
    #: How many trips its code holds.
    copies: float
    has_fixed_end: bool


def further_accesses(source: str, arguments: Mapping[str, int], kept_loops: int) -> float:
    """The loads and stores that a work-item makes beyond those that its code holds.

    The compiler has kept `kept_loops` of the loops. The others, which are the shortest, it has written out.
    """
    loops, accesses = _read(source, arguments)
    rolled = [loop for loop in loops if loop.copies < loop.trips]
    for loop in sorted(rolled, key=lambda loop: (loop.has_fixed_end, -loop.trips))[kept_loops:]:
        loop.copies = loop.trips
    return sum(
        count * (math.prod(loop.trips for loop in around) - math.prod(loop.copies for loop in around))
        for count, around in accesses
    )


def _read(source: str, arguments: Mapping[str, int]) -> tuple[list[_SourceLoop], list[tuple[int, list[_SourceLoop]]]]:
    """The loops, and for each line its accesses and the loops around it."""
    loops, accesses, unroll = [], [], 1
    blocks: list[_SourceLoop | None] = []
    for line in map(str.strip, source[source.index("__kernel") :].splitlines()):
        if line.startswith("#pragma unroll"):
            unroll = int(line.split()[-1])
        elif header := _LOOP.fullmatch(line):
            start, end, step = header[1], header[2], int(header[3])
            stop = int(end) if end.isdigit() else arguments[end]
            # Where work-items start at different places, they share the trips.
            trips = math.ceil((stop - int(start)) / step) if start.isdigit() else max(stop / step, 1)
            loops.append(_SourceLoop(trips, min(unroll, trips), end.isdigit() and start.isdigit()))
            blocks.append(loops[-1])
            unroll = 1
        elif line.endswith("{"):
            blocks.append(None)
        elif line == "}":
            blocks.pop()
        else:
            accesses.append((len(_ACCESS.findall(line)), [*filter(None, blocks)]))
    return loops, accesses
