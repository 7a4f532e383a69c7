"""Two ways to keep an in-order core from waiting. An out-of-order core loses nothing by either."""

from __future__ import annotations

import itertools
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence


def with_early_loads(uses: Sequence[str], addresses: Mapping[str, str], registers: Iterable[int]) -> list[str]:
    """`uses` name vectors as `{name}`. Each is loaded from its address as soon as a register is free for it.

    An address may be preceded by instructions that make it, each ended by a semicolon.
    """
    named = [re.findall(r"{(\w+)}", use) for use in uses]
    last_use = {name: place for place, names in enumerate(named) for name in names}
    waiting, free = deque(dict.fromkeys(itertools.chain(*named))), deque(registers)
    held: dict[str, int] = {}
    code = []
    for place, use in enumerate(uses):
        while waiting and free:
            name = waiting.popleft()
            held[name] = free.popleft()
            *before, address = addresses[name].split("; ")
            code += [*before, f"ldr q{held[name]}, {address}"]
        code.append(use.format(**held))
        free += (held.pop(name) for name in dict.fromkeys(named[place]) if last_use[name] == place)
    return code


def interleaved(streams: Iterable[Sequence[str]]) -> list[str]:
    """Independent sequences of one length, an instruction of each in turn."""
    return list(itertools.chain(*zip(*streams, strict=True)))
